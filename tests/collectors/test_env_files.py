"""Env files as people write them, beside n8n's own reading of them and against real logins."""

import json
import random
import subprocess

import pytest
from psycopg import sql

from lab import install
from lab.servers import Redis
from n8n_vitals.settings import SettingsError, load_settings
from n8n_vitals.settings.env_file import read_env_file
from tests.collectors.staging import Bull

NAME = "DB_POSTGRESDB_PASSWORD"
SPELLINGS = [
    *(
        "{}=plain",
        "export {}=exported",
        "  {} = spaced  ",
        "{}=\ttabbed",
        "{}=a b",
        "{}=a=b==",
        "{}=pässwörd",
    ),
    *("{}=", '{}=""', "{}= # none", "# {}=commented out", "{0}=old\n{0}=new", "{}=last # comment"),
    *("{}='a#b'", '{}="a #b" # comment', "{}='a\"b'", '{}="it\'s"', "{}=it's", '{}=" padded "'),
    *("{}=p@ss:w/rd%41?", "{}='a$b'", "{}='$$'", "{}='${{HOME}}'", "{}=a\\b", "{}='a\\nb'", '{}="a\\nb"'),
    *('{}="two\nlines"', "{}=\"'nested'\""),
]
N8N_READS = """
const { Container } = require('@n8n/di');
const { DatabaseConfig } = require('@n8n/config');
const passwords = process.argv.slice(1).map((path) => {
  delete process.env.DB_POSTGRESDB_PASSWORD;
  require('dotenv').config({ path, quiet: true });
  Container.reset();
  return Container.get(DatabaseConfig).postgresdb.password;
});
console.log(JSON.stringify(passwords));
"""


def password_in(path):
    settings = load_settings({"DB_TYPE": "postgresdb"} | read_env_file(path))
    return settings.postgres.parameters.get("password", "")


@pytest.mark.servers
def test_each_spelling_means_what_n8ns_own_code_makes_of_it(tmp_path):
    files = {}
    for spelling in SPELLINGS:
        for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
            path = files[spelling, encoding] = tmp_path / f"{len(files)}.env"
            path.write_text(spelling.format(NAME) + "\nOTHER=1", encoding, newline=newline)
    command = [install.node(), "-e", N8N_READS, *files.values()]
    n8n = subprocess.run(command, cwd=install.n8n().parents[1], env={}, capture_output=True, check=True)
    expected = dict(zip(files, json.loads(n8n.stdout), strict=True))
    assert {case: password_in(path) for case, path in files.items()} == expected


EARLIER = "SHARED=shared\nEMPTY=\nBOTH=file\nlower=low\n"
AS_IN_COMPOSE = [
    *("a#b", "$SHARED", "${SHARED}", '"${SHARED}"', "'${SHARED}'", "'$SHARED'", "a${SHARED}b", "a$SHARED-b"),
    *("${NONE:-default}", "${EMPTY:-default}", "${SHARED:-default}", "${NONE:-}", "${EMPTY}", "${BOTH}"),
    *("${SHARED:?set it}", "$SHARED$SHARED", "5$", "a$1", "$ a", "${NONE:-a b}", "${SHARED} # $NONE"),
    *("pa$word", "pa$WORD", "$lower", "$LOWER", "$_", "$SHAREDé", "$é", "$2y$05$abc", "$(date)", "${EMPTY?}"),
    *("pa$$word", "$$$SHARED", "$${SHARED}", r"a\$SHARED", r'"a\$SHARED"', r'"a\\$SHARED"', r'"\${SHARED}"'),
    *("${NONE:-{a}}", "${SHARED:-{a}}", "${NONE:-a}b}", "${SHARED:-${NONE:?}}", "$V5", '"a\n$SHARED"'),
]


def both_readings(folder, values):
    """Ours and Compose's, by what is written."""
    lines = "".join(f"V{n}={value}\n" for n, value in enumerate(values))
    (folder / "n8n.env").write_text(EARLIER + lines, "utf-8")
    (folder / "compose.yaml").write_text("services: {n8n: {image: n8n, env_file: n8n.env}}")
    command = [install.conda("docker-compose") / "docker-compose", "config", "--format", "json"]
    compose = subprocess.run(command, cwd=folder, env={"BOTH": "shell"}, capture_output=True, check=True)
    composes = json.loads(compose.stdout.replace(b"$$", b"$"))["services"]["n8n"]["environment"]
    ours = read_env_file(folder / "n8n.env", {"BOTH": "shell"})
    return ({value: read[f"V{n}"] for n, value in enumerate(values)} for read in (ours, composes))


@pytest.mark.servers
def test_variables_mean_what_compose_makes_of_them(tmp_path):
    ours, composes = both_readings(tmp_path, AS_IN_COMPOSE)
    assert ours == composes


@pytest.mark.servers
def test_seeded_values_mean_what_compose_makes_of_them(tmp_path):
    rng = random.Random(18)

    def value(depth=0):
        def piece():
            name = rng.choice(["SHARED", "EMPTY", "NONE", "lower", "none"])
            if depth < 2 and rng.random() < 0.3:
                return f"${{{name}{rng.choice([':-', '-', ':+', '+'])}{value(depth + 1)}}}"
            return rng.choice([f"${name}", f"${{{name}}}", "$$", "$1", "a", "-", ":", "/", "é", r"\$."])

        return "".join(piece() for _ in range(rng.randint(1, 3)))

    values = [rng.choice(["{}", '"{}"', "'{}'"]).format(value()) for _ in range(400)]
    ours, composes = both_readings(tmp_path, values)
    assert ours == composes


@pytest.mark.parametrize(
    "value",
    [
        "${NONE:?set it}",
        "${EMPTY:?}",
        "$BROKEN",
        "${BROKEN:-a}",
        "${NONE",
        "${NONE/a/b}",
        "${}",
        "${A:-" * 999,
    ],
    ids=lambda value: value[:20],
)
def test_what_compose_refuses_is_refused_with_its_line(tmp_path, value):
    (tmp_path / ".env").write_text(f"{EARLIER}BROKEN=${{NONE?}}\n\n{NAME}={value}\n")

    with pytest.raises(SettingsError, match=f"^{NAME} on line 7 of .* single quotes$") as refusal:
        read_env_file(tmp_path / ".env")
    assert "NONE" not in str(refusal.value).replace(str(tmp_path), "")
    assert NAME not in read_env_file(tmp_path / ".env", {NAME: "from the environment"})


UNSET = ["pa$word", "pa$WORD", "pa$Word9", "pa$_", '"pa${word}"', "pa$LATER", "pa$GAP", "pa${NONE:-$word}"]


@pytest.mark.parametrize("value", UNSET)
def test_an_unset_variable_is_empty_in_n8ns_setting_and_the_log_names_the_line(tmp_path, caplog, value):
    (tmp_path / ".env").write_text(f"GAP=$none\n{NAME}={value}\nLATER=1\n")

    assert password_in(tmp_path / ".env") == "pa"
    assert [message.partition(" of ")[0] for message in caplog.messages] == [f"{NAME} on line 2"]
    assert "word" not in caplog.text.replace(str(tmp_path), "")


@pytest.mark.parametrize("name", ["VITALS_PASSWORD", "VITALS_NOTIFY_URLS"])
@pytest.mark.parametrize("value", UNSET)
def test_an_unset_variable_in_our_own_setting_is_refused(tmp_path, name, value):
    (tmp_path / ".env").write_text(f"GAP=$none\n{name}={value}\nLATER=1\n")

    for environment in ({}, {name: ""}):
        with pytest.raises(SettingsError, match=f"^{name} on line 2 of .* single quotes$"):
            read_env_file(tmp_path / ".env", environment)


def test_a_gap_in_a_url_is_logged_whatever_its_variable_is_called(tmp_path, caplog):
    (tmp_path / ".env").write_text("HASH=$2y$05$abc\nSHOP_URLS=json://me:pa$word@127.0.0.1\n")
    read_env_file(tmp_path / ".env")
    assert [message.partition(" of ")[0] for message in caplog.messages] == ["SHOP_URLS on line 2"]


def test_a_later_line_mends_an_earlier_one(tmp_path, caplog):
    (tmp_path / ".env").write_text(f"{NAME}=${{\n{NAME}=$none\n{NAME}='pa$word'\n")
    assert (password_in(tmp_path / ".env"), caplog.messages) == ("pa$word", [])


def test_a_file_that_doubles_itself_on_every_line_is_refused(tmp_path):
    doubling = "".join(f"V{n + 1}=${{V{n}}}${{V{n}}}\n" for n in range(60))
    (tmp_path / ".env").write_text(f"V0=a\n{doubling}{NAME}=${{V60}}\n")
    with pytest.raises(SettingsError, match="on line 62"):
        read_env_file(tmp_path / ".env")


def test_inside_quotes_a_backslash_escapes_a_backslash(tmp_path):
    (tmp_path / ".env").write_text(rf"{NAME}='a\\b'")
    assert password_in(tmp_path / ".env") == r"a\b"


@pytest.mark.servers
@pytest.mark.parametrize("password", ["p@ss#w0rd$HOME", "50%:a=b&c+d", "pässwörd!"])
def test_awkward_passwords_log_in_as_variables_and_in_urls(postgres, watch, tmp_path, password):
    postgres.execute("DROP ROLE IF EXISTS awkward")
    postgres.execute(sql.SQL("CREATE ROLE awkward LOGIN PASSWORD {}").format(password))
    with Redis(password=password) as redis:
        Bull(redis.client()).add()
        variables = postgres.env() | redis.env() | {"DB_POSTGRESDB_USER": "awkward", NAME: password}
        urls = {
            "VITALS_POSTGRES_URL": f"postgresql://awkward:{password}@{postgres.host}:{postgres.port}/n8n",
            "VITALS_REDIS_URL": f"redis://:{password}@{redis.host}:{redis.port}",
        }
        for settings in (variables, urls):
            lines = [f"export {name}='{value}'  # note\n" for name, value in settings.items()]
            (tmp_path / ".env").write_text("".join(lines), "utf-8-sig", newline="\r\n")
            watching = watch(read_env_file(tmp_path / ".env"))
            assert (watching.queue().waiting, watching.sessions().database) == (1, "n8n")
