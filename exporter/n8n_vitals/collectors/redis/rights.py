"""Finds every ACL rule that our Redis user lacks, so that one command can grant them all."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import redis

from n8n_vitals.settings import RedisTarget

Exchange = Callable[[Sequence[tuple[str | int, ...]]], list[Any]]

# Each command of deploy/redis-acl.txt, in a form that costs nothing. Those of the first kind take a key.
ON_A_KEY = (
    *("EXISTS", "GET", "MGET", "PTTL", "LLEN", "SMEMBERS", "HKEYS"),
    *("LRANGE 0 0", "ZCOUNT 0 0", "HMGET data", "HSTRLEN data"),
)
WITHOUT_A_KEY = {
    "ping": "PING",
    "time": "TIME",
    "info": "INFO server",
    "scan": "SCAN 0 COUNT 1",
    "pubsub|numsub": "PUBSUB NUMSUB",
    "pubsub|channels": "PUBSUB CHANNELS n8n-vitals",
    "client|list": "CLIENT LIST TYPE master",
    "client|setname": "CLIENT SETNAME n8n-vitals",
}


def key_rule(key: str) -> str:
    """The rule that allows this key. A pattern cannot hold a space, but it can hold a class that has one."""
    return "~" + re.sub(r"[ \t]", "[^!-~]", re.sub(r"[*?[\]\\]", r"\\\g<0>", key))


def failed_starts_key(target: RedisTarget) -> str:
    """A hash of n8n's cache, with the error of each workflow whose triggers it could not start."""
    prefix = f"{target.key_prefix}:cache"
    return (
        f"{{{prefix}}}:workflow-activation-errors"
        if target.cluster_nodes
        else f"{prefix}:workflow-activation-errors"
    )


def quoted(word: str) -> str:
    """As it is typed into redis-cli."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"' if re.search(r"""['"\\\s]""", word) else word


def missing_rules(exchange: Exchange, target: RedisTarget, queue_prefix: str) -> list[str]:
    """Tries each command and each kind of key, since ACL GETUSER is for administrators only."""
    leader = f"{{{target.key_prefix}}}" if target.cluster_nodes else target.key_prefix
    queue, registry = f"{queue_prefix}:", f"{target.key_prefix}:{{instance:}}"
    keys = {
        **{key_rule(start) + "*": start + "jobs:n8n-vitals" for start in (queue, registry)},
        key_rule(f"{leader}:main_instance_leader"): f"{leader}:main_instance_leader",
        key_rule(failed_starts_key(target)): failed_starts_key(target),
    }
    trials: dict[str, tuple[str | int, ...]] = {
        **{
            name.lower(): (name, f"{queue}jobs:n8n-vitals", *rest) for name, *rest in map(str.split, ON_A_KEY)
        },
        **{rule: tuple(command.split()) for rule, command in WITHOUT_A_KEY.items()},
        **({"cluster|slots": ("CLUSTER", "SLOTS")} if target.cluster_nodes else {}),
        **({"select": ("SELECT", target.db)} if target.db and not target.cluster_nodes else {}),
    }
    replies = dict(zip(trials, exchange(list(trials.values())), strict=True))
    commands = [rule for rule, reply in replies.items() if _denied(reply) and not _denied_key(reply)]

    allowed = [trial for rule, trial in list(trials.items())[: len(ON_A_KEY)] if rule not in commands]
    if allowed:
        name, _, *rest = allowed[0]
        answers = exchange([(name, key, *rest) for key in keys.values()])
        key_rules = [rule for rule, answer in zip(keys, answers, strict=True) if _denied(answer)]
    else:
        # The user's keys cannot be learned, and Redis refuses to add a pattern to `~*`.
        key_rules = ["resetkeys"] * bool(target.username) + list(keys)
    return [*key_rules, *(f"+{rule}" for rule in commands)]


def _denied(reply: Any) -> bool:
    return isinstance(reply, redis.exceptions.NoPermissionError)


def _denied_key(reply: Any) -> bool:
    return _denied(reply) and "to access" in str(reply)
