"""deploy/kubernetes without a cluster: kustomize builds it, schemas accept it, and its parts fit together."""

import base64
import copy
import json
import re
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request

import pytest
import yaml

from lab import install
from lab.n8n_process import opener
from lab.processes import free_port
from lab.vitals import Vitals
from n8n_vitals.settings import load_settings, unknown_variables
from tests.ops.cluster import kubectl_program
from tests.ops.files import DEPLOY, RULES, code_blocks, load, run

KUBERNETES = DEPLOY / "kubernetes"
MODELS = (
    "cloudcoil==0.6.0",
    "cloudcoil.models.kubernetes==1.32.1.3",
    "cloudcoil.models.prometheus_operator==0.80.1.0",
    "cloudcoil.models.keda==2.16.1.0",
)


@pytest.fixture(scope="module")
def built():
    """The example overlay's objects by kind."""
    text = run(kubectl_program(), "kustomize", KUBERNETES / "example", env={})
    return {resource["kind"]: resource for resource in yaml.safe_load_all(text)}


@pytest.fixture(scope="module")
def pod(built):
    return built["Deployment"]["spec"]["template"]


@pytest.fixture(scope="module")
def secret():
    """What the manual tells the reader to put in the Secret."""
    blocks = code_blocks(install.ROOT / "docs/kubernetes.md", "sh")
    (command,) = (block for block in blocks if "create secret generic n8n-vitals" in block)
    return dict(re.findall(r"--from-literal=(\w+)='?([^'\s]+)", command))


def python_with_models():
    folder = install.HOME / "kubernetes-models"
    python, done = folder / "bin/python", folder / ".installed"
    if not done.exists() or done.read_text() != str(MODELS):
        run(sys.executable, "-m", "venv", "--clear", "--without-pip", folder)
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *MODELS)
        done.write_text(str(MODELS))
    return python


@pytest.mark.servers
def test_every_object_fits_its_schema(built):
    misspelt = copy.deepcopy(built["ScaledObject"])
    misspelt["spec"]["maxReplicas"] = 3
    given = [*built.values(), misspelt]

    known = json.loads(
        run(python_with_models(), "-P", Path(__file__).with_name("schemas.py"), input=json.dumps(given))
    )

    assert known == [*built.values(), built["ScaledObject"]]


@pytest.mark.servers
def test_prometheus_finds_the_pod_and_gets_the_shipped_rules(built, pod):
    service, monitor = built["Service"], built["ServiceMonitor"]
    (port,), (endpoint,) = service["spec"]["ports"], monitor["spec"]["endpoints"]
    (container_port,) = pod["spec"]["containers"][0]["ports"]

    assert built["PrometheusRule"]["spec"] == load(RULES)
    assert (
        "release" in monitor["metadata"]["labels"]
        and "release" in built["PrometheusRule"]["metadata"]["labels"]
    )
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert (endpoint["port"], port["targetPort"]) == (port["name"], container_port["name"])
    assert f" PORT={container_port['containerPort']} " in (install.ROOT / "Dockerfile").read_text()


@pytest.mark.servers
def test_the_pod_gets_its_settings_its_volume_and_no_root(built, pod, secret):
    settings, (container,) = built["ConfigMap"]["data"], pod["spec"]["containers"]
    dockerfile = (install.ROOT / "Dockerfile").read_text()

    assert container["envFrom"][0]["configMapRef"]["name"] == built["ConfigMap"]["metadata"]["name"]
    assert container["image"].startswith("registry.example.com/")
    assert not unknown_variables(settings | secret)
    assert (
        load_settings(settings | secret).deployment.max_workers
        == built["ScaledObject"]["spec"]["maxReplicaCount"]
    )
    assert (
        pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
        == built["PersistentVolumeClaim"]["metadata"]["name"]
    )
    assert f"VITALS_DATA_DIR={container['volumeMounts'][0]['mountPath']}\n" in dockerfile
    assert f"USER {pod['spec']['securityContext']['runAsUser']}:" in dockerfile


@pytest.mark.servers
def test_while_n8n_is_away_probes_pass_and_keda_is_told_nothing(built, pod, secret):
    (trigger,), (endpoint,) = (
        built["ScaledObject"]["spec"]["triggers"],
        built["ServiceMonitor"]["spec"]["endpoints"],
    )
    url, service = urlsplit(trigger["metadata"]["url"]), built["Service"]
    for_keda = {
        ref["parameter"]: secret[ref["key"]]
        for ref in built["TriggerAuthentication"]["spec"]["secretTargetRef"]
    }
    for_prometheus = {part: secret[ref["key"]] for part, ref in endpoint["basicAuth"].items()}
    probes = [
        probe["httpGet"]["path"] for name, probe in pod["spec"]["containers"][0].items() if "Probe" in name
    ]
    assert url.netloc == "{name}.{namespace}.svc:{port}".format(
        **service["metadata"], port=service["spec"]["ports"][0]["port"]
    )

    vitals = Vitals(built["ConfigMap"]["data"] | secret)
    nowhere = f"127.0.0.1:{free_port()}"
    vitals.settings |= {
        "VITALS_POSTGRES_URL": f"postgresql://a@{nowhere}/n8n",
        "VITALS_REDIS_URL": f"redis://{nowhere}",
    }

    def code(path, username, password):
        login = base64.b64encode(f"{username}:{password}".encode()).decode()
        try:
            with opener.open(
                Request(vitals.url + path, headers={"Authorization": f"Basic {login}"}), timeout=30
            ) as answer:
                return answer.status
        except HTTPError as refusal:
            return refusal.code

    with vitals:
        assert [vitals.fetch(path)[0] for path in probes] == [200] * 3
        assert vitals.fetch(url.path)[0] == 401
        assert code(url.path, **for_keda) == 503
        assert code("/metrics", **for_prometheus) == 200
