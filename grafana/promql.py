"""Queries that follow the dashboard's variables, and count replicas of n8n-vitals once.

As in the alert rules, only `instance` and `pod` are dropped, so any other label keeps deployments apart.
"""

from n8n_vitals.outputs.metrics.catalogue import PREFIX


def raw(metric: str, *matchers: str) -> str:
    selection = ", ".join(('job=~"$job"', 'instance=~"$instance"', *matchers))
    return f"{PREFIX}{metric}{{{selection}}}"


def once(expr: str) -> str:
    return f"max without (instance, pod) ({expr})"


def gauge(metric: str, *matchers: str) -> str:
    return once(raw(metric, *matchers))


def rate(metric: str, *matchers: str) -> str:
    return once(f"rate({raw(metric, *matchers)}[$__rate_interval])")


def total(metric: str, *matchers: str) -> str:
    """A counter's increase over the time range; the same at every step of a chart."""
    return once(f"increase({raw(metric, *matchers)}[$__range] @ end())")


def summed(labels: str, expr: str) -> str:
    return f"sum without ({labels}) ({expr})"
