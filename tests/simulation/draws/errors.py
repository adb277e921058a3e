"""Draws failures."""

from tests.simulation.deployments import between
from tests.simulation.incidents import failures, processes
from tests.simulation.model import SERVER_ERROR


def failing(draw):
    host = draw.host()
    return failures.failing(
        draw.system, draw.at, host, 1.0, draw.random.choice((SERVER_ERROR, failures.REFUSED))
    )


def failing_partly(draw):
    host = draw.host()
    callers = draw.system.callers(host)
    nodes = [node for workflow in callers for node in workflow.nodes if node.host == host]
    plain, faultless = all(node.tries == 1 for node in nodes), not any(node.error_ratio for node in nodes)
    ratio = 0.1 if faultless and (plain or len(callers) > 5) else draw.random.uniform(0.3, 0.7)
    return failures.failing(draw.system, draw.at, host, ratio)


def throttled(draw):
    return failures.throttled(draw.system, draw.at, draw.host(), draw.random.uniform(0.3, 0.7))


def quota(draw):
    return failures.service_errors(draw.system, draw.at, draw.host(), failures.QUOTA, 1.0, "quota")


def credentials(draw):
    return failures.service_errors(
        draw.system, draw.at, draw.host(), failures.CREDENTIALS, 1.0, "credentials"
    )


def broken_workflow(draw):
    return failures.broken_workflow(draw.system, draw.at, draw.workflow())


def broken_partly(draw):
    workflow = draw.workflow()
    if any(node.error_ratio for node in workflow.nodes):
        return None
    return failures.broken_workflow(draw.system, draw.at, workflow, 0.1)


def stray_worker(draw):
    return failures.stray_worker(draw.system, draw.at)


def slow_database(draw, everywhere):
    return processes.slow_database(draw.system, draw.at, between(draw.random, 1.2, 2), everywhere)
