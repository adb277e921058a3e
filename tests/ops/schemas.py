"""Checks Kubernetes objects, given as JSON on stdin, against models generated from their schemas.

It runs in an environment of its own, because cloudcoil's pytest plugin would load into every test run.
"""

import importlib
import json
import sys

MODULES = {
    "v1": "kubernetes.core.v1",
    "apps/v1": "kubernetes.apps.v1",
    "monitoring.coreos.com/v1": "prometheus_operator.v1",
    "keda.sh/v1alpha1": "keda.v1alpha1",
}

if __name__ == "__main__":
    # A model raises on a wrong type and drops an unknown key, so the caller compares what comes back.
    known = []
    for resource in json.load(sys.stdin):
        model = getattr(
            importlib.import_module(f"cloudcoil.models.{MODULES[resource['apiVersion']]}"), resource["kind"]
        )
        known.append(
            model.model_validate(resource).model_dump(mode="json", by_alias=True, exclude_unset=True)
        )
    json.dump(known, sys.stdout)
