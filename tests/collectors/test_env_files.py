"""Env files as people write them, beside n8n's own reading of them and against real logins."""

import json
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
    *("{}=p@ss:w/rd%41?", "{}=a$b", "{}=$$", "{}='${{HOME}}'", "{}=a\\b", "{}='a\\nb'", '{}="a\\nb"'),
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


EARLIER = "SHARED=shared\nEMPTY=\nBOTH=file\n"
AS_IN_COMPOSE = [
    *("a#b", "$SHARED", "${SHARED}", '"${SHARED}"', "'${SHARED}'", "'$SHARED'", "a${SHARED}b", "a$SHARED-b"),
    *("${NONE:-default}", "${EMPTY:-default}", "${SHARED:-default}", "${NONE:-}", "${EMPTY}", "${BOTH}"),
    *("${SHARED:?set it}", "$SHARED$SHARED", "5$", "a$1", "$ a", "${NONE:-a b}", "${SHARED} # $NONE"),
]


@pytest.mark.servers
def test_variables_mean_what_compose_makes_of_them(tmp_path):
    (tmp_path / "n8n.env").write_text(EARLIER + "".join(f"V{n}={v}\n" for n, v in enumerate(AS_IN_COMPOSE)))
    (tmp_path / "compose.yaml").write_text("services: {n8n: {image: n8n, env_file: n8n.env}}")
    command = [install.conda("docker-compose") / "docker-compose", "config", "--format", "json"]
    compose = subprocess.run(command, cwd=tmp_path, env={"BOTH": "shell"}, capture_output=True, check=True)

    expected = json.loads(compose.stdout.replace(b"$$", b"$"))["services"]["n8n"]["environment"]
    assert read_env_file(tmp_path / "n8n.env", {"BOTH": "shell"}) == expected


@pytest.mark.parametrize(
    "value",
    ["${NONE}", "$NONE", "a$NONE", '"$LATER"', "$BROKEN", "${NONE-a}", "${NONE:-$SHARED}", "${NONE", "$${A}"],
)
def test_a_variable_that_cannot_be_filled_in_is_refused_with_its_line(tmp_path, value):
    (tmp_path / ".env").write_text(f"{EARLIER}BROKEN=${{NONE}}\n\n{NAME}={value}\nLATER=1\n")

    with pytest.raises(SettingsError, match=f"^{NAME} on line 6 of .* single quotes$") as refusal:
        read_env_file(tmp_path / ".env")
    assert "NONE" not in str(refusal.value).replace(str(tmp_path), "")
    assert NAME not in read_env_file(tmp_path / ".env", {NAME: "from the environment"})


@pytest.mark.parametrize("value", ["pa$$word", "a$b", "$ecret", r'"a\$b"'])
def test_a_dollar_in_a_password_stays_as_for_n8n_and_gets_a_warning(tmp_path, caplog, value):
    (tmp_path / ".env").write_text(f"HASH=$2y$05$abc\n{NAME}={value}\n")

    assert password_in(tmp_path / ".env") == value.strip('"')
    assert [message.partition(" of ")[0] for message in caplog.messages] == [f"{NAME} on line 2"]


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
