"""A login with no rights is told all that it lacks at once, and the command that it is given is enough."""

import re
import socket
import ssl

import pytest

from lab.install import ROOT
from lab.processes import free_port
from lab.servers import Redis
from n8n_vitals.collectors.postgres.rights import NEEDED
from n8n_vitals.collectors.redis.rights import ON_A_KEY, WITHOUT_A_KEY
from tests.collectors.staging import Bull, grant

pytestmark = pytest.mark.servers

ROLE = "no'rights$$"


def complaints(watching, runner):
    samples = watching.samples(runner).values()
    return [s.failure.message for s in samples if s.failure], [gap.name for s in samples for gap in s.gaps]


@pytest.mark.parametrize(
    ("rules", "db", "lacking"),
    [
        ("", 0, "+llen"),
        ("", 2, "+select"),
        ("~*", 0, "+llen"),
        ("+@all", 0, "~bull:*"),
        ("~bull:* +exists", 0, "~n8n:{instance:}*"),
        ("~* +@all -llen -info", 0, "+llen +info"),
    ],
)
def test_one_command_gives_a_redis_user_all_that_it_lacks(redis_server, watch, rules, db, lacking):
    admin = redis_server.client(db)
    Bull(admin).add()
    admin.execute_command("ACL", "SETUSER", "bare", "on", ">pw", *rules.split())
    settings = {"DB_TYPE": "postgresdb", "VITALS_REDIS_URL": redis_server.url("bare", "pw", db)}

    failures, _ = complaints(watch(settings), "redis")
    command = re.search("ACL SETUSER .*", failures[0])[0]
    assert lacking in command and ("resetkeys" in command) == ("+" not in rules)
    admin.execute_command(*command.split())

    assert complaints(watch(settings), "redis") == ([], [])


@pytest.mark.parametrize("may_connect", [True, False])
def test_one_command_gives_a_role_all_that_it_lacks(n8n_postgres, watch, may_connect):
    server = n8n_postgres
    server.execute(f'DROP ROLE IF EXISTS "{ROLE}"; CREATE ROLE "{ROLE}" LOGIN PASSWORD \'pw\'')
    server.execute("REVOKE ALL ON SCHEMA public FROM PUBLIC")
    if not may_connect:
        server.execute("REVOKE CONNECT ON DATABASE n8n FROM PUBLIC")
    settings = server.env() | {"VITALS_POSTGRES_URL": server.url(ROLE, "pw")}

    def remedy(**more):
        failures, _ = complaints(watch(settings | more), "tables")
        return re.search("GRANT .*", next(message for message in failures if "GRANT" in message))[0]

    assert "execution_data" not in remedy(VITALS_READ_PAYLOADS="false")
    server.psql(remedy())

    watching = watch(settings)
    with server.connect(user="n8n"):
        assert complaints(watching, "tables") == complaints(watching, "server") == ([], [])
    may = "SELECT has_sequence_privilege(%(r)s, 'execution_entity_id_seq', 'SELECT'), "
    may += "has_table_privilege(%(r)s, 'credentials_entity', 'SELECT'), "
    may += "has_column_privilege(%(r)s, 'workflow_entity', 'pinData', 'SELECT')"
    assert server.execute(may, {"r": ROLE}) == [(True, False, False)]


@pytest.mark.parametrize("role", ["n8n", "postgres"])
def test_the_shipped_sql_does_not_make_a_working_role_read_only(n8n_postgres, role):
    with pytest.raises(RuntimeError, match="This role can write"):
        grant(n8n_postgres, f"role={role}")
    unchanged = "SELECT rolconnlimit, rolconfig FROM pg_roles WHERE rolname = %s"
    assert n8n_postgres.execute(unchanged, [role]) == [(-1, None)]


def test_the_commands_ask_for_what_the_shipped_files_grant():
    listed = re.findall(r"^ +\('(\w+)', (.*)\),?$", (ROOT / "deploy/grants.sql").read_text(), re.MULTILINE)
    commands = {command.split()[0].lower() for command in ON_A_KEY} | {
        *WITHOUT_A_KEY,
        "select",
        "cluster|slots",
    }

    assert {table: tuple(re.findall(r"'(\w+)'", columns)) for table, columns in listed} == NEEDED
    assert set(re.findall(r" \+(\S+)", (ROOT / "deploy/redis-acl.txt").read_text())) == commands


@pytest.mark.parametrize(("ca", "accepted"), [("ca", True), ("stranger", False)])
def test_a_redis_ca_without_key_usage_is_accepted_and_still_verified(
    certificates, watch, monkeypatch, ca, accepted
):
    def as_in_python_3_13():
        context = default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    default_context, port = ssl.create_default_context, free_port()
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    files = ["--tls-cert-file", certificates / "server.crt", "--tls-key-file", certificates / "server.key"]
    with Redis(["--tls-port", str(port), "--tls-auth-clients", "no", *map(str, files)]) as server:
        url = f"rediss://{server.host}:{port}?ssl_ca_certs={certificates / ca}.crt"
        failures, _ = complaints(watch({"DB_TYPE": "postgresdb", "VITALS_REDIS_URL": url}), "redis")

        assert [message[:3] for message in failures[:1]] == ([] if accepted else ["TLS"])
        strict = as_in_python_3_13()
        strict.load_verify_locations(certificates / "ca.crt")
        with (
            socket.create_connection((server.host, port)) as plain,
            pytest.raises(ssl.SSLError, match="usage"),
        ):
            strict.wrap_socket(plain, server_hostname=server.host)
