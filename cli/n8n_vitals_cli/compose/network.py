"""How our container reaches n8n's database, Redis and processes, and how people reach it."""

from n8n_vitals_cli.compose.command import Model
from n8n_vitals_cli.compose.deployments import N8nDeployment, N8nService, is_pooler
from n8n_vitals_cli.compose.environment import Environment, literal
from n8n_vitals_cli.compose.project import Project

CONTAINER_PORT = 10678
OWN_NETWORK = "n8n-vitals"


def connect(project: Project, deployment: N8nDeployment, environment: Environment, port: int) -> Model:
    """The service's network keys. It adds n8n's addresses to `environment`."""
    main = deployment.main
    mode = main.definition.get("network_mode") or ""
    reachable = [s for s in deployment.services if (s.definition.get("network_mode") or "") == mode]
    urls = [url for service in reachable for url in _urls(project, service, environment)]
    if urls:
        environment.set("VITALS_N8N_URLS", ",".join(dict.fromkeys(urls)))
    servers = [project.service_at(host, main.name) for host in _server_hosts(environment)]
    if pooler := next((name for name in servers if name and is_pooler(project, name)), None):
        environment.notes.append(
            f"n8n reaches PostgreSQL through {pooler}, and so will n8n-vitals. It sees more with "
            "VITALS_POSTGRES_URL set to PostgreSQL itself and VITALS_PGBOUNCER_URL to the pooler."
        )

    keys = {
        key: [literal(entry) for entry in main.definition[key]]
        for key in ("extra_hosts", "dns", "dns_search", "links", "external_links")
        if main.definition.get(key)
    }
    published = {"ports": [f"127.0.0.1:{port}:{CONTAINER_PORT}"]}
    if mode == "host":
        environment.set("PORT", port)  # For the image's health check.
        environment.set("VITALS_LISTEN", f"127.0.0.1:{port}")
        return {"network_mode": mode, **keys}
    if mode.startswith(("service:", "container:")):
        environment.set("PORT", port)
        owner = mode.partition(":")[2]
        environment.notes.append(
            f"{main.name} uses the network of {owner}, and so does n8n-vitals. To open the dashboard, add "
            f'"127.0.0.1:{port}:{port}" to the ports of {owner}.'
        )
        return {"network_mode": mode}
    if mode:
        return {"network_mode": mode, **keys, **published}
    return {"networks": _networks(project, deployment, servers), **keys, **published}


def _server_hosts(environment: Environment) -> list[str]:
    nodes = environment.values.get("QUEUE_BULL_REDIS_CLUSTER_NODES", "").split(",")
    hosts = [node.rpartition(":")[0] for node in nodes]
    hosts += [environment.values.get(name, "") for name in ("DB_POSTGRESDB_HOST", "QUEUE_BULL_REDIS_HOST")]
    # A host that is kept in a file could be anywhere.
    hosts += [name for name in environment.values if name.endswith(("_HOST_FILE", "_NODES_FILE"))]
    return [host.strip().strip("'\"") for host in hosts if host]


def _networks(project: Project, deployment: N8nDeployment, servers: list[str | None]) -> list[str]:
    """As few as it takes, so that it does not join a public proxy's network without need."""

    def networks_of(service: str) -> list[str]:
        names = project.services[service].get("networks") or ()
        return sorted(names, key=lambda name: bool(project.networks.get(name, {}).get("external")))

    of_main = networks_of(deployment.main.name)
    # A server outside the project may be on any network that n8n is on.
    chosen = list(of_main) if None in servers else []
    for server in filter(None, servers):
        chosen += [network for network in networks_of(server) if network in of_main]
    for service in deployment.services:
        if not set(chosen) & set(networks_of(service.name)):
            chosen += networks_of(service.name)[:1]
    # Docker publishes no port of a container that is on internal networks alone.
    if all(project.networks.get(network, {}).get("internal") for network in chosen):
        chosen.append(OWN_NETWORK)
    return list(dict.fromkeys(chosen))


def _urls(project: Project, service: N8nService, environment: Environment) -> list[str]:
    mode = service.definition.get("network_mode") or ""
    if service.role == "worker":
        if not service.is_on("QUEUE_HEALTH_CHECK_ACTIVE"):
            environment.notes.append(
                f"With QUEUE_HEALTH_CHECK_ACTIVE=true on {service.name}, n8n-vitals could also ask it "
                "whether it is ready."
            )
            return []
        port, address = service.number("QUEUE_HEALTH_CHECK_PORT", 5678), "N8N_WORKER_SERVER_ADDRESS"
    else:
        port, address = service.number("N8N_PORT", 5678), "N8N_LISTEN_ADDRESS"
    obstacles = {
        "serves HTTPS under another name": service.role != "worker"
        and service.value("N8N_PROTOCOL") == "https"
        and service.value("N8N_SSL_CERT"),
        "listens on loopback only": not mode and service.value(address) in ("127.0.0.1", "::1", "localhost"),
        "has no name on Docker's default bridge": mode in ("bridge", "none"),
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        environment.notes.append(f"{service.name} {obstacle}, so it is not in VITALS_N8N_URLS.")
        return []
    # The name of a service with replicas leads to all of them, and each is asked.
    host = service.name
    if project.platform == "swarm":
        # Only this form does so in a Swarm. Stacks on one network may have services of the same name.
        is_whole_stack = project.stack and len(project.compose.files) == 1
        host = f"tasks.{project.stack}_{host}" if is_whole_stack else f"tasks.{host}"
    return [f"http://{'127.0.0.1' if mode else host}:{port}"]
