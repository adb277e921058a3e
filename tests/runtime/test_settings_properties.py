"""Whatever is typed into a setting, an env file or a policy file gives settings or one line of refusal."""

import json
import string
from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from n8n_vitals.settings import SettingsError, load_data_dir, load_serving, load_settings, read_environment
from n8n_vitals.settings.env_file import read_env_file
from n8n_vitals.settings.variables import N8nVariables, VitalsVariables

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

WORKER = {"DB_TYPE": "postgresdb", "EXECUTIONS_MODE": "queue"}
NAMES = sorted(name.upper() for name in (*N8nVariables.model_fields, *VitalsVariables.model_fields))
URL_NAMES = [name for name in NAMES if "URL" in name or name.endswith(("_HOST", "_NODES", "_LISTEN"))]
PIECES = [
    *("postgresql://", "redis://", "rediss://", "unix://", "http://", "host", "[::1]", "user:pw@", ":5432"),
    *("?db=", "?sslmode=", "&port=", "%00", "%ff", "%", "~nosuchuser", "0", "-1", "1e999", "nan", "9" * 400),
    *("true", "GB", "٣", "²", "é", "℀", "\udcff", "\0", "${", "$A", ":-", *"}$\\'\"#=@:/?,.[] \t\n\r"),
]
typed = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
passwords = st.text(string.punctuation + "aZ09äß٣😀", min_size=1, max_size=20)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("settings") / "file"


def load_all(environment):
    for load in (load_settings, load_serving, load_data_dir):
        try:
            load(environment)
        except SettingsError as refusal:
            assert str(refusal)


@settings(seeded, max_examples=400)
@given(name=st.sampled_from(NAMES) | st.sampled_from(URL_NAMES), value=typed, on_sqlite=st.booleans())
def test_any_value_of_any_variable_is_read_or_refused(name, value, on_sqlite):
    load_all(({"DB_TYPE": "sqlite"} if on_sqlite else WORKER) | {name: value})


@seeded
@given(password=passwords)
def test_a_password_in_a_url_arrives_as_it_is_and_is_in_no_refusal(password):
    encoded = quote(f"s3cr3t{password}", safe="")
    urls = {
        "VITALS_POSTGRES_URL": f"postgresql://u:{encoded}@db/n8n",
        "VITALS_REDIS_URL": f"redis://:{encoded}@r",
    }
    read = load_settings(urls)
    assert read.postgres.parameters["password"] == read.redis.password == f"s3cr3t{password}"

    for name, url in urls.items():
        try:
            unencoded = load_settings(WORKER | {name: url.replace(encoded, f"s3cr3t{password}s3cr3t")})
        except SettingsError as refusal:
            assert "s3cr3t" not in str(refusal)
        else:
            assert "s3cr3t" not in repr(unencoded) + unencoded.postgres.address + unencoded.redis.address


@seeded
@given(password=passwords, before=st.sampled_from(["", "# it's = 'a'\n", "A='x'\n\n", "export "]))
@example(password="${A}$B", before="# a=b\n")
def test_a_value_in_single_quotes_is_kept_as_it_is(file, password, before):
    escaped = password.replace("\\", "\\\\").replace("'", "\\'")
    file.write_text(f"{before}VITALS_PASSWORD='{escaped}'\n", "utf-8")
    assert read_env_file(file)["VITALS_PASSWORD"] == password


@seeded
@given(lines=st.lists(st.tuples(st.sampled_from([*NAMES[:8], "A", "", "#"]), typed), max_size=5))
def test_any_env_file_is_read_or_refused(file, lines):
    file.write_text("".join(f"{name}={value}\n" for name, value in lines), "utf-8", "surrogateescape")
    with suppress(SettingsError):
        load_all(WORKER | read_env_file(file))


toml_values = st.sampled_from(
    [
        *(
            "0",
            "-1",
            "1.5",
            "inf",
            "nan",
            "9" * 5000,
            "1e400",
            "true",
            "[]",
            "{}",
            "[[]]",
            '["mon"]',
            "{a = 1}",
        ),
        *("0001-01-01", "9999-12-31T23:59:59-23:59", "2027-02-03", "23:30:00", '"24:00"', '"no_workers"'),
    ]
) | typed.map(lambda text: json.dumps(text.replace("\udcff", "")))
toml_tables = {
    "[[mute]]\nfinding = 'no_workers'": ["subject", "reason", "until"],
    "[[expected_backlog]]\nstart = '01:00'\nend = '02:00'": ["days", "timezone", "workflows"],
    "[[expected_backlog]]": ["start", "end"],
    "[host_limits.'a.example.com']": ["concurrent_calls", "calls_per_second", "other"],
    "[max_wait_seconds]": ["a", "a.b", "''"],
    "[pool_size]": ["main", "editor"],
    "": ["mute", "expected_backlog", "pool_size", "host_limits", "max_wait_seconds", "'[key]'"],
}
toml_entries = st.sampled_from([f"{table}\n{key} = " for table, keys in toml_tables.items() for key in keys])


@settings(seeded, max_examples=400)
@given(entry=toml_entries, value=toml_values)
def test_any_value_in_a_policy_file_is_read_or_refused(file, entry, value):
    file.write_text(entry + value, "utf-8")
    load_all(WORKER | {"VITALS_CONFIG": str(file)})


@pytest.mark.parametrize("content", ["", "\n", "\ufeff\r\n", '""'])
def test_an_empty_password_file_is_refused_even_where_no_password_is_needed(file, content):
    file.write_text(content, "utf-8")
    with pytest.raises(SettingsError, match="VITALS_PASSWORD_FILE names an empty file"):
        load_serving({"VITALS_PASSWORD_FILE": str(file), "VITALS_ALLOW_ANONYMOUS": "true"})


@pytest.mark.parametrize(
    "name", ["VITALS_CONFIG", "VITALS_PASSWORD_FILE", "VITALS_DATA_DIR", "VITALS_SQLITE_PATH", "--env-file"]
)
def test_the_home_of_a_user_that_does_not_exist_is_refused_by_name(name):
    path = "~nosuchuser/file"
    with pytest.raises(SettingsError, match=f"^{name}: .* a user that does not exist"):
        environment = read_environment(path) if name == "--env-file" else {"DB_TYPE": "sqlite", name: path}
        load_settings(environment), load_data_dir(environment)
