"""Where a password was meant, the login is on or the start is refused."""

import pytest

from n8n_vitals.settings import SettingsError, load_serving, load_settings, read_environment

EMPTY = ["", " ", '""', "''", "\r"]


@pytest.fixture
def given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret").write_text("s3cr3t\n")
    (tmp_path / "empty").write_text("\n")

    def read(environment, lines=""):
        (tmp_path / ".env").write_text(lines)
        monkeypatch.setattr("os.environ", environment)
        return read_environment(tmp_path / ".env")

    return read


@pytest.mark.parametrize("empty", EMPTY)
@pytest.mark.parametrize("line", ["VITALS_PASSWORD=s3cr3t", "VITALS_PASSWORD_FILE=secret"])
def test_an_empty_variable_does_not_hide_the_password_of_the_env_file(given, empty, line):
    environment = {"VITALS_PASSWORD": empty, "VITALS_PASSWORD_FILE": "", "VITALS_ALLOW_ANONYMOUS": "true"}
    assert load_serving(given(environment, line)).password == "s3cr3t"


@pytest.mark.parametrize("empty", EMPTY)
def test_an_empty_variable_does_not_hide_the_password_file(given, empty):
    environment = {"VITALS_PASSWORD": empty, "VITALS_PASSWORD_FILE": "secret"}
    assert load_serving(given(environment)).password == "s3cr3t"


def test_a_real_value_in_the_environment_still_wins(given):
    assert load_serving(given({"VITALS_PASSWORD": "new"}, "VITALS_PASSWORD=old")).password == "new"


def test_an_empty_variable_hides_no_other_setting_of_ours_but_one_of_n8ns_as_for_n8n(given):
    lines = "DB_TYPE=postgresdb\nDB_TABLE_PREFIX=old_\nVITALS_NOTIFY_URLS=json://127.0.0.1/hook"
    settings = load_settings(given({"VITALS_NOTIFY_URLS": "", "DB_TABLE_PREFIX": ""}, lines))
    assert (settings.notify_urls, settings.deployment.table_prefix) == ("json://127.0.0.1/hook", "")


@pytest.mark.parametrize(
    ("environment", "lines"),
    [
        *(({"VITALS_PASSWORD": empty}, "") for empty in EMPTY),
        ({"VITALS_PASSWORD_FILE": ""}, ""),
        ({"VITALS_PASSWORD_FILE": "empty"}, "VITALS_ALLOW_ANONYMOUS=true"),
        ({"VITALS_PASSWORD_FILE": "missing"}, ""),
        ({"VITALS_PASWORD": "s3cr3t"}, ""),
        ({"N8N_VITALS_PASSWORD": "s3cr3t"}, ""),
        ({"SECRET": ""}, "VITALS_PASSWORD=$SECRET"),
        ({}, "VITALS_PASSWORD="),
        ({}, "VITALS_PASSWORD"),
        ({}, "VITALS_PASSWORD=${SECRET:-}"),
        ({}, "VITALS_PASSWORD=$s3cr3t"),
        ({}, "VITALS_PASSWORD= #s3cr3t"),
        ({}, "VITALS_PASSWORD=s3cr3t\nVITALS_PASSWORD="),
        ({}, "VITALS_PASSWORD: s3cr3t"),
        ({}, "VITALS_PASSWORD:s3cr3t"),
        ({}, "vitals_password=s3cr3t"),
        ({}, "VITALS_PASS=s3cr3t"),
        ({}, "A=1\n\ufeffVITALS_PASSWORD=s3cr3t"),
        ({}, '$env:VITALS_PASSWORD="s3cr3t"'),
        ({}, "A=1 VITALS_PASSWORD=s3cr3t"),
        ({}, 'A="1\nVITALS_PASSWORD=s3cr3t\nB=2"'),
        ({}, "Environment=VITALS_PASSWORD=s3cr3t"),
    ],
)
def test_a_password_that_got_lost_stops_the_start_on_loopback_too(given, environment, lines):
    with pytest.raises(SettingsError, match="VITALS_PASSWORD") as refusal:
        load_serving(given(environment, lines))
    assert "s3cr3t" not in str(refusal.value)


@pytest.mark.parametrize(
    "lines",
    [
        "",
        "# VITALS_PASSWORD=s3cr3t",
        "VITALS_PATH_PREFIX=/vitals\nVITALS_DB_PASSWORD=s3cr3t",
        "VITALS_PASSWORD=${SECRET:-}\nVITALS_ALLOW_ANONYMOUS=true",
    ],
)
def test_no_login_is_still_a_choice(given, lines):
    assert load_serving(given({}, lines)).password is None
