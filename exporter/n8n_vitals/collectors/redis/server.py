"""Redis's own health, from INFO, which needs no CONFIG."""

import re
import time

from n8n_vitals.collectors.failover import Failovers
from n8n_vitals.collectors.redis.link import RedisLink, as_int, parse_info
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.queue import RedisReading


class RedisCollector:
    name = "redis"

    def __init__(self, link: RedisLink) -> None:
        self._link = link
        self._failovers = Failovers()
        self._run_id: str | None = None
        self._totals: dict[str, int] = {}

    def collect(self, gaps: list[Gap]) -> RedisReading:
        [text] = self._link.attempt([("INFO",)])
        if isinstance(text, Exception):
            message = "Redis denied INFO, so its memory, eviction policy and role are not checked."
            gaps.append(self._link.gap("redis_info", message, "+info"))
            return RedisReading()
        info = parse_info(text)
        if info.get("run_id") != self._run_id:
            self._run_id, self._totals = info.get("run_id"), {}
        refusals = re.findall(r"^errorstat_(?:OOM|READONLY|MISCONF):count=(\d+)", text, re.MULTILINE)
        now = (as_int(info.get("server_time_usec")) or 0) / 1e6 or time.time()
        saved_at = as_int(info.get("rdb_last_save_time"))
        uptime_seconds = as_int(info.get("uptime_in_seconds"))
        statuses = [
            info[name] for name in ("rdb_last_bgsave_status", "aof_last_write_status") if name in info
        ]
        return RedisReading(
            version=info.get("valkey_version") or info.get("redis_version"),
            used_bytes=as_int(info.get("used_memory")),
            max_bytes=as_int(info.get("maxmemory")),
            eviction_policy=info.get("maxmemory_policy"),
            evicted=self._increase("evicted", as_int(info.get("evicted_keys"))),
            refused_writes=self._increase(
                "refused", sum(map(int, refusals)) if "# Errorstats" in text else None
            ),
            role=info.get("role"),
            aof_enabled=info["aof_enabled"] == "1" if "aof_enabled" in info else None,
            last_save_ok=all(status == "ok" for status in statuses) if statuses else None,
            last_save_age_seconds=None if saved_at is None else round(max(0.0, now - saved_at), 3),
            uptime_seconds=uptime_seconds,
            failed_over=self._failovers.happened(self._run_id, uptime_seconds),
        )

    def _increase(self, name: str, total: int | None) -> int | None:
        if total is None:
            return None
        before, self._totals[name] = self._totals.get(name, total), total
        return max(0, total - before)
