"""The objects in examples/kubernetes."""

import yaml

from tests.support.processes import ROOT

FOLDER = ROOT / "examples/kubernetes"
OBJECTS = [
    each for file in sorted(FOLDER.glob("*.yaml")) for each in yaml.safe_load_all(file.read_text())
]


def of_kind(kind):
    return {each["metadata"]["name"]: each["spec"] for each in OBJECTS if each["kind"] == kind}


PODS = {name: spec["template"]["spec"] for name, spec in of_kind("Deployment").items()}
SCALER = of_kind("ScaledObject")["rtq-worker"]
TRIGGERS = {each["name"]: each["metadata"] for each in SCALER["triggers"]}
