"""Env files as people write them, beside n8n's own reading of them and against real logins."""

import json
import subprocess

import pytest
from psycopg import sql

from lab import install
from lab.servers import Redis
from n8n_vitals.settings import load_settings
from n8n_vitals.settings.files import read_env_file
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
    *("{}=p@ss:w/rd%41?", "{}=a$b", "{}=$$", '{}="${{HOME}}"', "{}=a\\b", "{}='a\\nb'", '{}="a\\nb"'),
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


@pytest.mark.parametrize(
    ("value", "password"),
    [
        ("a#b", "a#b"),
        ("${POSTGRES_PASSWORD}", "shared"),
        ('"${POSTGRES_PASSWORD}"', "shared"),
        ("'${POSTGRES_PASSWORD}'", "${POSTGRES_PASSWORD}"),
        ("a${POSTGRES_PASSWORD}", "a${POSTGRES_PASSWORD}"),
        (r"'a\\b'", r"a\b"),
    ],
)
def test_where_n8n_and_compose_differ_it_is_as_documented(tmp_path, value, password):
    (tmp_path / ".env").write_text(f"POSTGRES_PASSWORD=shared\n{NAME}={value}\n")
    assert password_in(tmp_path / ".env") == password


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
            lines = [f"export {name}={value}  # note\n" for name, value in settings.items()]
            (tmp_path / ".env").write_text("".join(lines), "utf-8-sig", newline="\r\n")
            watching = watch(read_env_file(tmp_path / ".env"))
            assert (watching.queue().waiting, watching.sessions().database) == (1, "n8n")
