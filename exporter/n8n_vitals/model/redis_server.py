"""Where n8n's queue is, and the settings that lead there."""

import shlex
from dataclasses import dataclass

DB, PREFIX = "QUEUE_BULL_REDIS_DB=", "QUEUE_BULL_PREFIX="


@dataclass(frozen=True, slots=True)
class RedisServer:
    """What a command needs to reach the Redis that we read, without the login."""

    host: str = ""
    """Or the path of a Unix socket, which has no port. Empty in what an earlier release stored."""
    port: int | None = None
    tls: bool = False
    clustered: bool = False
    db_in_url: bool = False
    """VITALS_REDIS_URL names the database, so QUEUE_BULL_REDIS_DB has no effect."""

    def key_prefix(self, queue_prefix: str) -> str:
        """In a cluster n8n adds braces, which keep a queue's keys on one node."""
        has_braces = "{" in queue_prefix and "}" in queue_prefix
        return f"{{{queue_prefix}}}" if self.clustered and not has_braces else queue_prefix


@dataclass(frozen=True, slots=True)
class QueuePlace:
    """How the place of a queue differs from the one that we were given."""

    db: int | None = None
    prefix: str | None = None

    @classmethod
    def parse(cls, stored: str) -> "QueuePlace":
        db, has_prefix, prefix = stored.partition(PREFIX)
        number = db.removeprefix(DB).strip()
        return cls(int(number) if number.isdecimal() else None, prefix if has_prefix else None)

    def stored(self) -> str:
        """As `QueueReading.elsewhere` holds it. Nothing is quoted, so the prefix comes last."""
        pairs = ((DB, self.db), (PREFIX, self.prefix))
        return " ".join(f"{name}{value}" for name, value in pairs if value is not None)

    def settings(self, server: RedisServer) -> list[str]:
        """Lines for a shell or an env file. The URL is never among them, since it holds a password."""
        lines = [] if self.db is None or server.db_in_url else [f"{DB}{self.db}"]
        return lines + ([] if self.prefix is None else [PREFIX + shlex.quote(self.prefix)])

    def fix(self, server: RedisServer) -> str:
        steps = [f"give n8n-vitals {' and '.join(lines)}"] if (lines := self.settings(server)) else []
        if self.db is not None and server.db_in_url:
            steps.insert(0, f"change the database number in VITALS_REDIS_URL to {self.db}")
        return ", and ".join(steps)
