"""Every incident that the lab can cause, by name."""

from lab.incidents import capacity, connections, consumers, downstream, healthy, storage, workflows

INCIDENTS = {
    incident.name: incident
    for module in (capacity, downstream, connections, consumers, workflows, storage, healthy)
    for incident in module.INCIDENTS
}
