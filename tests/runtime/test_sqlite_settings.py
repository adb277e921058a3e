"""Which database the settings lead to, and where n8n's SQLite file is."""

import pytest

from n8n_vitals.settings import SettingsError, load_settings


@pytest.fixture
def home(tmp_path):
    (tmp_path / ".n8n").mkdir()
    (tmp_path / ".n8n" / "database.sqlite").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("environment", "path"),
    [
        ({}, "HOME/.n8n/database.sqlite"),
        ({"DB_TYPE": "sqlite", "DB_POSTGRESDB_HOST": "unused"}, "HOME/.n8n/database.sqlite"),
        ({"N8N_USER_FOLDER": "/srv/n8n"}, "/srv/n8n/.n8n/database.sqlite"),
        ({"DB_SQLITE_DATABASE": "flows.db"}, "HOME/.n8n/flows.db"),
        ({"DB_SQLITE_DATABASE": "/data/flows.db", "N8N_USER_FOLDER": "/srv"}, "/data/flows.db"),
        ({"VITALS_SQLITE_PATH": "/n8n/a.sqlite", "N8N_USER_FOLDER": "/srv"}, "/n8n/a.sqlite"),
        ({"VITALS_SQLITE_PATH": "HOME/.n8n"}, "HOME/.n8n/database.sqlite"),
        ({"VITALS_SQLITE_PATH": "/not/yet/", "QUEUE_BULL_REDIS_HOST": "unused"}, "/not/yet/database.sqlite"),
    ],
)
def test_the_file_is_found_as_n8n_finds_it(home, environment, path):
    environment = {name: value.replace("HOME", str(home)) for name, value in environment.items()}
    settings = load_settings(environment | {"HOME": str(home)})
    deployment = settings.deployment
    assert str(settings.sqlite.path) == deployment.database == path.replace("HOME", str(home))
    assert (deployment.database_type, deployment.sources, deployment.mode) == (
        "sqlite",
        ("sqlite",),
        "regular",
    )
    assert settings.postgres is None


@pytest.mark.parametrize(
    "environment",
    [
        {"DB_TYPE": "postgresdb"},
        {"DB_POSTGRESDB_HOST": "db"},
        {"QUEUE_BULL_REDIS_HOST": "redis"},
        {"DB_TYPE": "sqlite", "VITALS_POSTGRES_URL": "postgresql://db/n8n"},
    ],
)
def test_a_file_left_from_before_the_move_to_postgresql_is_ignored(home, environment):
    settings = load_settings(environment | {"HOME": str(home)})
    assert (settings.sqlite, settings.deployment.database_type) == (None, "postgres")


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({}, "Found no n8n to watch.*/.n8n/database.sqlite.*VITALS_SQLITE_PATH.*--env-file"),
        ({"DB_TYPE": "mysqldb"}, "postgresdb or sqlite"),
        ({"VITALS_SQLITE_PATH": "a", "VITALS_POSTGRES_URL": "postgresql://db/n8n"}, "not both"),
    ],
)
def test_settings_that_lead_to_no_one_database_are_refused(tmp_path, environment, words):
    with pytest.raises(SettingsError, match=words):
        load_settings(environment | {"HOME": str(tmp_path)})
