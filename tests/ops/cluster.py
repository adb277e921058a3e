"""A real Kubernetes API server and its etcd on loopback. It has no nodes, so it admits pods and runs none."""

import base64
import json
import subprocess

import yaml

from lab import install
from lab.processes import Process, free_port
from lab.servers import Server
from tests.ops.files import DEPLOY, run

CHART = DEPLOY / "helm" / "n8n-vitals"
OPERATORS_KINDS = {
    "monitoring.coreos.com/v1": ("ServiceMonitor", "PrometheusRule"),
    "keda.sh/v1alpha1": ("ScaledObject", "TriggerAuthentication"),
}


def helm_program():
    return install.conda("kubernetes-helm") / "helm"


def kubectl_program():
    return install.conda("kubernetes-client") / "kubectl"


class Etcd(Server):
    def __init__(self):
        super().__init__("etcd")
        self.url = f"http://{self.host}:{self.port}"

    def _spawn(self):
        peer = f"http://{self.host}:{free_port()}"
        flags = {
            **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), self.url),
            **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer),
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }
        return Process([install.conda("etcd") / "etcd", *(f"--{k}={v}" for k, v in flags.items())], self.log)


class Cluster(Server):
    def __init__(self, etcd):
        super().__init__("kubernetes")
        self._etcd = etcd
        (self.folder / "tokens.csv").write_text("for-tests,admin,1,system:masters\n")
        server = {"server": f"https://{self.host}:{self.port}", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "lab", "user": {"token": "for-tests"}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        (self.folder / "kubeconfig").write_text(yaml.safe_dump(config))
        # Nothing else, so that no other cluster's configuration can be found.
        self._environment = {"KUBECONFIG": str(self.folder / "kubeconfig"), "HOME": str(self.folder)}

    def attempt(self, program, *arguments, objects=()):
        options = {"input": "".join(map(json.dumps, objects)), "env": self._environment, "text": True}
        return subprocess.run([program, *arguments], capture_output=True, check=False, **options)

    def kubectl(self, *arguments, objects=()):
        """A warning fails too: that is how Pod Security objects to a Deployment."""
        return self._quietly(kubectl_program(), *arguments, objects=objects)

    def helm(self, *arguments):
        return self._quietly(helm_program(), *arguments)

    def get(self, namespace, *what):
        return json.loads(self.kubectl("get", "--namespace", namespace, *what, "--output=json"))

    def add_namespace(self, name, *objects):
        """At the restricted Pod Security level, with the account that a controller would give it."""
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        self.kubectl("create", "--namespace", name, "--filename=-", objects=[namespace, account, *objects])

    def add_operators_kinds(self):
        """Stand-ins that take any fields. test_kubernetes.py checks those against the operators' schemas."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        definitions = [
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{kind.lower()}s.{group}"},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                    "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
                },
            }
            for api, kinds in OPERATORS_KINDS.items()
            for group, version in [api.split("/")]
            for kind in kinds
        ]
        self.kubectl("apply", "--filename=-", objects=definitions)
        self.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")

    def admit(self, namespace, template):
        """Asks for a pod from a Deployment's template, as its ReplicaSet would."""
        pod = template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "trial-"}}
        return self.attempt(
            kubectl_program(), "create", "--namespace", namespace, "--filename=-", objects=[pod]
        )

    def environment_of(self, namespace, template):
        """The variables that a kubelet would give the container. A missing source raises, unless optional."""
        sources = {}
        for item in self.get(namespace, "configmaps,secrets")["items"]:
            decode = (lambda text: base64.b64decode(text).decode()) if item["kind"] == "Secret" else str
            data = {key: decode(value) for key, value in item.get("data", {}).items()}
            sources[item["kind"].lower(), item["metadata"]["name"]] = data
        (container,), environment = template["spec"]["containers"], {}
        for ((kind, source),) in map(dict.items, container["envFrom"]):
            environment |= sources[kind.removesuffix("Ref").lower(), source["name"]]
        for variable in container["env"]:
            if "valueFrom" not in variable:
                environment[variable["name"]] = variable.get("value", "")
                continue
            ((kind, source),) = variable["valueFrom"].items()
            data = sources[kind.removesuffix("KeyRef").lower(), source["name"]]
            if source["key"] in data or not source.get("optional"):
                environment[variable["name"]] = data[source["key"]]
        return environment

    def _quietly(self, program, *arguments, objects=()):
        done = self.attempt(program, *arguments, objects=objects)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def _spawn(self):
        openssl = install.conda(f"postgresql={install.DEFAULT_POSTGRES}") / "openssl"
        run(
            openssl,
            "ecparam",
            "-genkey",
            "-name",
            "prime256v1",
            "-noout",
            "-out",
            self.folder / "accounts.key",
        )
        flags = {
            "etcd-servers": self._etcd.url,
            **dict.fromkeys(("bind-address", "advertise-address"), self.host),
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "cert-dir": self.folder,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-issuer": "lab",
            **dict.fromkeys(("service-account-key-file", "service-account-signing-key-file"), "accounts.key"),
        }
        program = install.conda("kubernetes-server") / "kube-apiserver"
        return Process([program, *(f"--{name}={value}" for name, value in flags.items())], self.log)

    def _ready(self):
        return super()._ready() and self.attempt(kubectl_program(), "get", "--raw=/readyz").returncode == 0
