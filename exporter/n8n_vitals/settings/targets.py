"""How to reach each source: n8n's variables and our URLs, resolved into one set of parameters."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict
from redis.connection import parse_url

from n8n_vitals.model.redis_server import RedisServer
from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.variables import N8nVariables, VitalsVariables


@dataclass(frozen=True, slots=True)
class Names:
    """The settings that an error message should tell the user to check."""

    address: str
    credentials: str
    database: str
    tls: str

    @classmethod
    def of_url(cls, setting: str) -> "Names":
        return cls(setting, setting, setting, setting)


@dataclass(frozen=True, slots=True)
class PostgresTarget:
    parameters: dict[str, str] = field(repr=False)
    """libpq keywords. Always host, port, dbname, user and sslmode; password and others where given."""
    names: Names
    ca_pem: str | None = field(default=None, repr=False)
    """With `verify-full`, and neither this nor `sslrootcert`, trust the system's CAs and `extra_ca_file`."""
    cert_pem: str | None = field(default=None, repr=False)
    key_pem: str | None = field(default=None, repr=False)
    extra_ca_file: str | None = None
    schema: str = "public"
    table_prefix: str = ""
    n8n_user: str | None = None
    """None when it was not given and we connect as someone else."""
    reads_payloads: bool = True

    @property
    def address(self) -> str:
        return _address(self.parameters["host"], self.parameters["port"])


@dataclass(frozen=True, slots=True)
class RedisTarget:
    names: Names
    host: str = "localhost"
    port: int = 6379
    socket_path: str | None = None
    cluster_nodes: tuple[tuple[str, int], ...] = ()
    """When there are any, they replace host, port and db."""
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    tls_verify: bool = True
    tls_server_name: str | None = None
    ca_file: str | None = None
    """Trusted besides the system's CAs."""
    cert_file: str | None = None
    key_file: str | None = None
    queue_prefix: str = "bull"
    """As given: without the braces that n8n adds in a cluster."""
    key_prefix: str = "n8n"

    @property
    def address(self) -> str:
        return self.socket_path or ",".join(
            _address(*node) for node in self.cluster_nodes or [(self.host, self.port)]
        )

    @property
    def server(self) -> RedisServer:
        host, port = self.cluster_nodes[0] if self.cluster_nodes else (self.host, self.port)
        return RedisServer(
            host=self.socket_path or host,
            port=None if self.socket_path else port,
            tls=self.tls,
            clustered=bool(self.cluster_nodes),
            db_in_url=self.names.database == "VITALS_REDIS_URL",
        )


def _address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def postgres_target(n8n: N8nVariables, vitals: VitalsVariables) -> PostgresTarget:
    url = vitals.vitals_postgres_url
    given = _libpq_parameters(url, "VITALS_POSTGRES_URL") if url else {}
    same_server = given.get("host", n8n.db_postgresdb_host) == n8n.db_postgresdb_host
    inherited = {
        "host": n8n.db_postgresdb_host,
        "port": str(n8n.db_postgresdb_port if same_server else 5432),
        "dbname": n8n.db_postgresdb_database,
        "sslmode": _sslmode(n8n),
    }
    if "host" not in given:
        _check_host(n8n.db_postgresdb_host, "DB_POSTGRESDB_HOST")
    if given.get("user", n8n.db_postgresdb_user) == n8n.db_postgresdb_user:
        inherited["user"] = n8n.db_postgresdb_user
        if n8n.db_postgresdb_password:
            inherited["password"] = n8n.db_postgresdb_password

    def cite(keyword: str, theirs: str) -> str:
        return "VITALS_POSTGRES_URL" if keyword in given else theirs

    return PostgresTarget(
        parameters=inherited | given,
        names=Names(
            address=cite("host", "DB_POSTGRESDB_HOST and DB_POSTGRESDB_PORT"),
            credentials=cite("user", "DB_POSTGRESDB_USER and DB_POSTGRESDB_PASSWORD"),
            database=cite("dbname", "DB_POSTGRESDB_DATABASE"),
            tls=cite("sslmode", "DB_POSTGRESDB_SSL_ENABLED, DB_POSTGRESDB_SSL_CA and DB_POSTGRESDB_SSL_CERT"),
        ),
        ca_pem=None if "sslrootcert" in given else _pem(n8n.db_postgresdb_ssl_ca, "DB_POSTGRESDB_SSL_CA"),
        cert_pem=None if "sslcert" in given else _pem(n8n.db_postgresdb_ssl_cert, "DB_POSTGRESDB_SSL_CERT"),
        key_pem=None if "sslkey" in given else _pem(n8n.db_postgresdb_ssl_key, "DB_POSTGRESDB_SSL_KEY"),
        extra_ca_file=_extra_ca_file(n8n),
        schema=n8n.db_postgresdb_schema,
        table_prefix=n8n.db_table_prefix,
        n8n_user=n8n.db_postgresdb_user if n8n.given("DB_POSTGRESDB_USER") or "user" not in given else None,
        reads_payloads=vitals.vitals_read_payloads,
    )


def pgbouncer_target(url: str) -> PostgresTarget:
    setting = "VITALS_PGBOUNCER_URL"
    given = _libpq_parameters(url, setting)
    if not {"host", "user"} <= given.keys():
        raise SettingsError(f"{setting} needs a user and a host: postgresql://user:password@host:6432")
    parameters = {"port": "6432", "sslmode": "prefer"} | given | {"dbname": "pgbouncer"}
    return PostgresTarget(parameters, Names.of_url(setting))


def _sslmode(n8n: N8nVariables) -> str:
    if not n8n.db_postgresdb_ssl_reject_unauthorized:
        return "require"
    has_pem = n8n.db_postgresdb_ssl_ca or n8n.db_postgresdb_ssl_cert or n8n.db_postgresdb_ssl_key
    return "verify-full" if n8n.db_postgresdb_ssl_enabled or has_pem else "prefer"


def _pem(text: str, setting: str) -> str | None:
    if text and "-----BEGIN" not in text:
        raise SettingsError(f"{setting} must be PEM text; to give a path, use {setting}_FILE")
    return text.replace("\\n", "\n") + "\n" if text else None


def _extra_ca_file(n8n: N8nVariables) -> str | None:
    """Node also goes on without it. The path is often one inside n8n's container."""
    return n8n.node_extra_ca_certs if os.access(n8n.node_extra_ca_certs, os.R_OK) else None


def _check_host(host: str, setting: str) -> None:
    """A URL in a host's place would put its password into every error message."""
    if "@" in host or "://" in host or (host.count(":") == 1 and not host.startswith("/")):
        raise SettingsError(f"{setting} must be a host name or address only, without a scheme, user or port")


def _with_password_encoded(url: str) -> str:
    """People paste passwords with `@`, `#` or `%` into URLs as they are."""
    return re.sub(
        r"^(\w+://[^:/?]*:)([^/?]*)@", lambda match: f"{match[1]}{quote(unquote(match[2]), safe='')}@", url
    )


def _malformed(setting: str, example: str) -> SettingsError:
    return SettingsError(f"{setting} must look like {example}, with / and ? in the password as %2F and %3F")


def _libpq_parameters(url: str, setting: str) -> dict[str, str]:
    malformed = _malformed(setting, "postgresql://user:password@host:5432/database?sslmode=require")
    if not url.startswith(("postgresql://", "postgres://")):
        raise malformed
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(_with_password_encoded(url)).items()}
    except (psycopg.Error, UnicodeError):
        raise malformed from None
    ports = parameters.get("port", "5432").split(",")
    if "@" in parameters.get("host", "") + parameters.get("dbname", "") or not all(map(_is_port, ports)):
        raise malformed
    modes = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
    if parameters.get("sslmode", "prefer") not in modes:
        raise SettingsError(f"{setting}: sslmode must be one of {', '.join(modes)}")
    return parameters


def _is_port(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,5}", text)) and 1 <= int(text) <= 65535


def redis_target(n8n: N8nVariables, url: str) -> RedisTarget:
    given = _redis_parameters(url) if url else {}
    nodes = _cluster_nodes(n8n.queue_bull_redis_cluster_nodes)
    has_address = "host" in given or "path" in given
    has_login = "username" in given or "password" in given
    if not has_address:
        _check_host(n8n.queue_bull_redis_host, "QUEUE_BULL_REDIS_HOST")

    def cite(from_url: bool, theirs: str) -> str:
        return "VITALS_REDIS_URL" if from_url else theirs

    address = cite(has_address, "QUEUE_BULL_REDIS_HOST and QUEUE_BULL_REDIS_PORT")
    host = given.get("host", n8n.queue_bull_redis_host)
    same_server = host == n8n.queue_bull_redis_host and "path" not in given
    inherits_login = not has_login and (same_server or bool(nodes))
    return RedisTarget(
        names=Names(
            address="QUEUE_BULL_REDIS_CLUSTER_NODES" if nodes else address,
            credentials=cite(not inherits_login, "QUEUE_BULL_REDIS_USERNAME and QUEUE_BULL_REDIS_PASSWORD"),
            database=cite("db" in given, "QUEUE_BULL_REDIS_DB"),
            tls=cite(bool(url), "QUEUE_BULL_REDIS_TLS and NODE_EXTRA_CA_CERTS"),
        ),
        host=host,
        port=int(given.get("port", n8n.queue_bull_redis_port if same_server else 6379)),
        socket_path=given.get("path"),
        cluster_nodes=nodes,
        db=int(given.get("db", n8n.queue_bull_redis_db)),
        username=(n8n.queue_bull_redis_username if inherits_login else given.get("username")) or None,
        password=(n8n.queue_bull_redis_password if inherits_login else given.get("password")) or None,
        tls=url.startswith("rediss://") or (n8n.queue_bull_redis_tls and not has_address),
        tls_verify=given.get("ssl_cert_reqs") != "none" and n8n.queue_bull_redis_tls_validate_certificate,
        tls_server_name=n8n.queue_bull_redis_tls_servername or None,
        ca_file=given.get("ssl_ca_certs") or _extra_ca_file(n8n),
        cert_file=given.get("ssl_certfile"),
        key_file=given.get("ssl_keyfile"),
        queue_prefix=n8n.queue_bull_prefix,
        key_prefix=n8n.n8n_redis_key_prefix,
    )


def _redis_parameters(url: str) -> dict[str, str]:
    malformed = _malformed("VITALS_REDIS_URL", "redis://user:password@host:6379/0")
    url = _with_password_encoded(url)
    try:
        parameters = {key: str(value) for key, value in parse_url(url).items()}  # type: ignore[no-untyped-call]
    except ValueError:
        raise malformed from None
    parts = urlsplit(url)
    # redis-py ignores a path that is no number, which would quietly mean database 0.
    bad_path = parts.scheme != "unix" and not re.fullmatch(r"/?[0-9]{0,9}", parts.path)
    if bad_path or "@" in parts.query + parts.fragment or not _is_port(parameters.get("port", "6379")):
        raise malformed
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in parameters and not os.access(parameters[name], os.R_OK):
            raise SettingsError(f"VITALS_REDIS_URL: cannot read the file that {name} names")
    return parameters


def _cluster_nodes(text: str) -> tuple[tuple[str, int], ...]:
    nodes = [node.strip().rpartition(":") for node in text.split(",") if node.strip()]
    if not all(host and "@" not in host and "/" not in host and _is_port(port) for host, _, port in nodes):
        raise SettingsError("QUEUE_BULL_REDIS_CLUSTER_NODES must look like host:6379,host:6379")
    return tuple((host.strip("[]"), int(port)) for host, _, port in nodes)


def web_url(text: str, setting: str, *, keep_credentials: bool = False) -> str:
    """A base URL without its trailing slash."""
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", text) or "@" in parts.path + parts.query + parts.fragment:
        raise SettingsError(f"{setting} must be a URL that starts with http:// or https://")
    host = parts.netloc if keep_credentials else parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
