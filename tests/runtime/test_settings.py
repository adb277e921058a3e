"""Settings mean what they mean to n8n, and a mistake gets one line that names it."""

from pathlib import Path

import pytest

from n8n_vitals.model.deployment import BacklogWindow, Figure, HostLimit, Mute
from n8n_vitals.settings import (
    SettingsError,
    load_data_dir,
    load_serving,
    load_settings,
    read_environment,
    unknown_variables,
)

SECRET = "s3cr3t"
WORKER = {
    "DB_TYPE": "postgresdb",
    "DB_POSTGRESDB_HOST": "db",
    "DB_POSTGRESDB_USER": "n8n",
    "DB_POSTGRESDB_PASSWORD": SECRET,
    "EXECUTIONS_MODE": "queue",
    "QUEUE_BULL_REDIS_HOST": "cache",
    "QUEUE_BULL_REDIS_PASSWORD": SECRET,
}


def worker(**variables):
    return load_settings(WORKER | variables)


def refusal(call, *arguments, **variables):
    with pytest.raises(SettingsError) as caught:
        call(*arguments, **variables)
    message = str(caught.value)
    assert "\n" not in message
    assert SECRET not in message
    return message


def test_a_workers_environment_is_enough():
    settings = worker()
    assert settings.postgres.parameters == {
        "host": "db",
        "port": "5432",
        "dbname": "n8n",
        "user": "n8n",
        "password": SECRET,
        "sslmode": "prefer",
    }
    assert (settings.redis.address, settings.redis.db, settings.redis.password) == ("cache:6379", 0, SECRET)
    assert settings.deployment.sources == ("redis", "postgres")
    assert (settings.deployment.pool_size, settings.deployment.concurrency) == (Figure(2), Figure(10))
    assert SECRET not in repr(settings)


def test_our_urls_win_and_inherit_what_they_leave_out():
    settings = worker(
        VITALS_POSTGRES_URL="postgresql://vitals:p@ss#1%@db",
        VITALS_REDIS_URL="rediss://vitals:a%2Fb@other",
        DB_POSTGRESDB_PORT="6543",
        DB_POSTGRESDB_DATABASE="flows",
        QUEUE_BULL_REDIS_DB="3",
    )
    postgres, redis = settings.postgres, settings.redis
    assert (postgres.address, postgres.parameters["dbname"], postgres.n8n_user) == ("db:6543", "flows", "n8n")
    assert (postgres.parameters["user"], postgres.parameters["password"]) == ("vitals", "p@ss#1%")
    assert (postgres.names.credentials, postgres.names.database) == (
        "VITALS_POSTGRES_URL",
        "DB_POSTGRESDB_DATABASE",
    )
    assert (redis.address, redis.db, redis.password, redis.tls) == ("other:6379", 3, "a/b", True)


@pytest.mark.parametrize(
    ("environment", "mode"),
    [
        ({"VITALS_POSTGRES_URL": "postgres://v@db/n8n", "VITALS_REDIS_URL": "redis://cache"}, "queue"),
        ({"DB_POSTGRESDB_HOST": "db", "QUEUE_BULL_REDIS_HOST": "cache"}, "queue"),
        ({"VITALS_POSTGRES_URL": "postgres://v@db/n8n"}, "regular"),
        (WORKER | {"EXECUTIONS_MODE": "regular"}, "regular"),
    ],
)
def test_the_mode_follows_from_the_settings_that_are_given(environment, mode):
    settings = load_settings(environment)
    assert settings.deployment.mode == mode
    assert (settings.redis is None) == (mode == "regular")


def test_values_are_read_as_n8n_reads_them(tmp_path):
    file = tmp_path / "secret"
    file.write_text("from file\n")
    no_password = {name: value for name, value in WORKER.items() if "PASSWORD" not in name}
    settings = load_settings(
        no_password
        | {
            "DB_POSTGRESDB_PASSWORD_FILE": str(file),
            "DB_POSTGRESDB_SCHEMA": ' "flows" ',
            "DB_POSTGRESDB_PORT": "",
        }
        | {
            "QUEUE_BULL_REDIS_PASSWORD": "",
            "QUEUE_BULL_REDIS_PASSWORD_FILE": str(file),
            "QUEUE_BULL_REDIS_TLS": "TRUE",
        }
    )
    assert (settings.postgres.parameters["password"], settings.postgres.schema) == ("from file", "flows")
    assert (settings.postgres.address, settings.redis.password, settings.redis.tls) == ("db:5432", None, True)
    assert load_serving({"VITALS_PASSWORD": "", "VITALS_PASSWORD_FILE": str(file)}).password == "from file"


@pytest.mark.parametrize(
    ("variables", "sslmode"),
    [
        ({"DB_POSTGRESDB_SSL_ENABLED": "true"}, "verify-full"),
        (
            {"DB_POSTGRESDB_SSL_CA": "-----BEGIN CERTIFICATE-----", "DB_POSTGRESDB_SSL_ENABLED": "false"},
            "verify-full",
        ),
        ({"DB_POSTGRESDB_SSL_REJECT_UNAUTHORIZED": "false"}, "require"),
        (
            {"DB_POSTGRESDB_SSL_ENABLED": "1", "VITALS_POSTGRES_URL": "postgres://v@db?sslmode=disable"},
            "disable",
        ),
    ],
)
def test_any_tls_setting_turns_tls_on(variables, sslmode):
    assert worker(**variables).postgres.parameters["sslmode"] == sslmode


def test_figures_say_where_they_come_from():
    deployment = worker(
        N8N_CONCURRENCY_PRODUCTION_LIMIT="20",
        DB_POSTGRESDB_POOL_SIZE="2",
        EXECUTIONS_DATA_MAX_AGE="48",
        VITALS_DISK_BYTES="1.5 GiB",
        N8N_EDITOR_BASE_URL=f"https://me:{SECRET}@n8n.example.com/",
    ).deployment
    assert (deployment.concurrency, deployment.concurrency_from_limit) == (Figure(20, "configured"), True)
    assert (deployment.pool_size.origin, deployment.retention.origin) == ("configured", "configured")
    assert (deployment.disk_bytes, deployment.editor_url) == (1.5 * 2**30, "https://n8n.example.com")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_POSTGRESDB_PORT", "tcp://10.0.0.1:5432"),
        ("DB_POSTGRESDB_PORT", "70000"),
        ("DB_POSTGRESDB_HOST", f"postgres://n8n:{SECRET}@db"),
        ("DB_POSTGRESDB_SSL_ENABLED", "yes"),
        ("DB_POSTGRESDB_SSL_CA", "/etc/ca.pem"),
        ("DB_POSTGRESDB_SSL_KEY_FILE", f"/nowhere/{SECRET}"),
        ("EXECUTIONS_MODE", "que"),
        ("QUEUE_BULL_REDIS_HOST", "cache:6379"),
        ("QUEUE_BULL_REDIS_CLUSTER_NODES", "a:1,b"),
        ("VITALS_POSTGRES_URL", f"mysql://v:{SECRET}@db"),
        ("VITALS_POSTGRES_URL", f"postgres://v:1/{SECRET}@db/n8n"),
        ("VITALS_POSTGRES_URL", f"postgres://v:{SECRET}@db/n8n?sslmode=on"),
        ("VITALS_REDIS_URL", f"redis://v:{SECRET}/x@cache"),
        ("VITALS_REDIS_URL", f"redis://v:1?{SECRET}@cache"),
        ("VITALS_REDIS_URL", "redis://cache/zero"),
        ("VITALS_PGBOUNCER_URL", "postgres:///pgbouncer"),
        ("VITALS_N8N_URLS", "http://main:5678, worker:5678"),
        ("VITALS_MAX_WAIT_SECONDS", "2m"),
        ("VITALS_MAX_WAIT_SECONDS", "inf"),
        ("VITALS_INTERVAL_SECONDS", "0"),
        ("VITALS_MAX_WORKERS", "0"),
        ("VITALS_DISK_BYTES", "50,000,000,000"),
        ("VITALS_DISK_BYTES", "50"),
        ("VITALS_CONFIG", "/nowhere.toml"),
    ],
)
def test_a_malformed_setting_is_named_and_not_quoted(name, value):
    assert name in refusal(worker, **{name: value})


def test_a_misspelt_setting_of_ours_gets_a_suggestion():
    (warning,) = unknown_variables(
        {"VITALS_PASWORD": "x", "VITALS_PASSWORD_FILE": "x", "VITALS_SERVICE_HOST": "x"}
    )
    assert warning == "VITALS_PASWORD is not a setting and has no effect; did you mean VITALS_PASSWORD?"


def test_an_env_file_may_be_written_as_people_write_them(tmp_path, monkeypatch):
    lines = [
        "\ufeffDB_TYPE=postgresdb",
        "Our n8n, don't touch",
        "# DB_POSTGRESDB_HOST=old",
        "export DB_POSTGRESDB_HOST = db  # the primary",
        "DB_POSTGRESDB_PASSWORD='a #b ${HOME} @c'",
        "QUEUE_BULL_REDIS_PASSWORD=x#y$$z",
        "DB_POSTGRESDB_PORT=",
        'DB_POSTGRESDB_SSL_CA="-----BEGIN CERTIFICATE-----',
        'abc"',
        "DB_POSTGRESDB_USER=from-file",
        "PORT=5678",
    ]
    file = tmp_path / ".env"
    file.write_bytes("\r\n".join(lines).encode())
    monkeypatch.setattr("os.environ", {"DB_POSTGRESDB_USER": "from-environment"})

    environment = read_environment(file)
    settings = load_settings(environment)

    assert (settings.postgres.address, settings.postgres.n8n_user) == ("db:5432", "from-environment")
    assert settings.postgres.parameters["password"] == "a #b ${HOME} @c"
    assert settings.redis.password == "x#y$z"
    assert settings.postgres.ca_pem == "-----BEGIN CERTIFICATE-----\nabc\n"
    assert load_serving(environment).port == 10678


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f'A=1\n\nDB_POSTGRESDB_PASSWORD="{SECRET}\n'.encode(), "DB_POSTGRESDB_PASSWORD on line 3"),
        (b"DB_TYPE: postgresdb\n", "DB_TYPE on line 1"),
        ("DB_TYPE=postgresdb".encode("utf-16"), "save it as UTF-8"),
        (b"A=1\n" * 300_000, "larger than 1 MB"),
    ],
    ids=["open quote", "yaml", "utf-16", "huge"],
)
def test_an_unreadable_env_file_says_why(tmp_path, content, expected):
    (tmp_path / ".env").write_bytes(content)
    assert expected in refusal(read_environment, tmp_path / ".env")


def with_policy(tmp_path, text):
    (tmp_path / "vitals.toml").write_text(text)
    return worker(VITALS_CONFIG=str(tmp_path / "vitals.toml")).deployment


def test_the_heap_limit_and_the_time_zone_come_from_n8ns_variables():
    told = worker(
        NODE_OPTIONS="--enable-source-maps --max_old_space_size=1536", GENERIC_TIMEZONE="Asia/Tokyo"
    ).deployment
    assert told.heap_limit_by_role["worker"] == 1536 * 2**20
    assert (told.timezone, told.timezone_origin) == ("Asia/Tokyo", "configured")
    untold = worker(GENERIC_TIMEZONE="Mars/Olympus").deployment
    assert (untold.heap_limit_by_role, untold.timezone, untold.timezone_origin) == (
        {},
        "America/New_York",
        "assumed",
    )


def test_the_policy_file_reaches_the_deployment(tmp_path):
    deployment = with_policy(
        tmp_path,
        """\ufeff
        max_wait_seconds = { "Nightly export" = 3600 }
        pool_size = { main = 10 }
        host_limits."API.example.com" = { concurrent_calls = 4, calls_per_second = 2 }
        [[expected_backlog]]
        days = ["Mon", "friday"]
        start = "23:30"
        end = 01:00:00
        timezone = "Europe/Berlin"
        [[mute]]
        finding = "oversized_payloads"
        subject = "Nightly export"
        until = 2026-12-24
        """,
    )
    assert deployment.wait_limit_seconds("x", "Nightly export") == 3600
    assert (deployment.pool_size_by_role, deployment.pool_size.value) == ({"main": 10}, 2)
    assert deployment.host_limits == {"api.example.com": HostLimit(4, 2)}
    assert deployment.backlog_windows == (BacklogWindow((0, 4), 23 * 60 + 30, 60, "Europe/Berlin"),)
    assert deployment.mutes == (Mute("oversized_payloads", "Nightly export", "", 1_798_156_799),)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[[mutes]]", "mutes is not a known key; did you mean mute?"),
        (
            '[[mute]]\nfinding = "backlog"',
            "mute[1].finding is not the id of a finding; did you mean backlog_growing?",
        ),
        ('[[mute]]\nfinding = "main_down"\nuntil = "01/02/2027"', "mute[1].until must be a date"),
        ('[mute]\nfinding = "main_down"', "start each entry with [[mute]]"),
        (
            '[[expected_backlog]]\nstrat = "1:00"\nend = "2:00"',
            "expected_backlog[1].strat is not a known key; did",
        ),
        ('[[expected_backlog]]\nstart = "1 am"\nend = "2:00"', "expected_backlog[1].start must be a time"),
        (
            '[[expected_backlog]]\nstart = "1:00"\nend = "2:00"\ntimezone = "Europe"',
            "timezone must be a time zone",
        ),
        ('[max_wait_seconds]\nbatch = "1h"', "max_wait_seconds.batch must be a number"),
        ("[pool_size]\nworkers = 4", "pool_size.workers must be 'main', 'webhook' or 'worker'"),
        ("[host_limits.api.example.com]\nconcurrent_calls = 1", "put a name with dots in quotes"),
        ('[[deadline]]\nworkflow = "a"', "deadline[1] needs either by or every_minutes"),
        ('[[deadline]]\nworkflow = "a"\nevery_minutes = 5\nby = "6:00"', "deadline[1] cannot have by"),
        ("[memory_limit]\nworker = 2048", "memory_limit.worker must be a size"),
        ("a = ", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_policy_file_is_named_by_its_key(tmp_path, text, expected):
    assert expected in refusal(with_policy, tmp_path, text)


@pytest.mark.parametrize(
    ("environment", "flag", "address"),
    [
        ({}, None, ("127.0.0.1", 10678)),
        ({"PORT": "8080", "VITALS_PASSWORD": "x"}, None, ("", 8080)),
        ({"PORT": "8080", "VITALS_LISTEN": "[::1]:1"}, None, ("::1", 1)),
        ({"VITALS_LISTEN": "[::1]:1", "VITALS_ALLOW_ANONYMOUS": "true"}, "0.0.0.0:2", ("0.0.0.0", 2)),
    ],
)
def test_the_address_comes_from_the_flag_then_our_setting_then_the_platform(environment, flag, address):
    serving = load_serving(environment, flag)
    assert (serving.host, serving.port) == address


@pytest.mark.parametrize("listen", [":80", "0.0.0.0:80", "[::]:80", "192.0.2.1:80", "vitals.internal:80"])
def test_listening_beyond_loopback_needs_a_password_or_the_opt_out(listen):
    assert "VITALS_PASSWORD" in refusal(load_serving, {}, listen)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PORT", "http"),
        ("VITALS_LISTEN", "10678"),
        ("VITALS_USERNAME", "me"),
        ("VITALS_PATH_PREFIX", "https://example.com/vitals"),
        ("VITALS_PUBLIC_URL", "example.com"),
    ],
)
def test_a_malformed_serving_setting_is_named(name, value):
    assert refusal(load_serving, {name: value}).startswith(name)


def test_the_data_directory_comes_from_the_flag_then_our_setting_then_xdg():
    environment = {"XDG_STATE_HOME": "/state"}
    assert load_data_dir(environment) == Path("/state/n8n-vitals")
    assert load_data_dir(environment | {"VITALS_DATA_DIR": "/data"}) == Path("/data")
    assert load_data_dir(environment | {"VITALS_DATA_DIR": "/data"}, Path("here")) == Path("here")
