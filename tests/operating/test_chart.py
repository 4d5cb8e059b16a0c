"""The Helm chart, checked against Kubernetes' schemas, and its container's command, run here."""

import json
import os
import subprocess
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml
from programs import program

CHART = Path(__file__).parents[2] / "deploy/helm/sconce"
LEAST = {"image": {"repository": "example.com/sconce"}, "secrets": {"adminToken": {"name": "a"}}}
FLEET = {
    **LEAST,
    "replicas": 3,
    "secrets": {name: {"name": "s"} for name in ["adminToken", "database", "hubToken"]},
    "gpu": {"count": 1, "runtimeClassName": "nvidia"},
    "env": [{"name": "SCONCE_LOG", "value": "debug"}],
    "cache": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "inferencePool": {
        "enabled": True,
        "endpointPicker": {"name": "picker"},
        "gateways": [{"name": "gateway"}],
    },
}


def helm(*words, values):
    command = [program("helm"), *words, CHART, "--values=-"]
    return subprocess.run(
        command, check=False, input=json.dumps(values), capture_output=True, text=True
    )


def rendered(values):
    done = helm("template", "llm", values=values)
    assert done.returncode == 0, done.stderr
    return {found["kind"]: found for found in yaml.safe_load_all(done.stdout)}


def container(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("values", [LEAST, FLEET], ids=["one", "fleet"])
def test_it_lints_and_renders_what_kubernetes_takes(values):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout
    for kind, found in rendered(values).items():
        if kind not in ["InferencePool", "HTTPRoute"]:
            kubernetes_validate.validate(found, "1.33", strict=True)


def test_a_fleet_has_gpus_and_a_pool_of_its_pods():
    objects = rendered(FLEET)
    assert "PersistentVolumeClaim" not in objects
    assert container(objects)["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": 1}
    assert "SCONCE_DATABASE" in [variable["name"] for variable in container(objects)["env"]]
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert objects["InferencePool"]["spec"] == {
        "selector": {"matchLabels": labels},
        "targetPorts": [{"number": container(objects)["ports"][0]["containerPort"]}],
        "endpointPickerRef": {
            "name": "picker",
            "port": {"number": 9002},
            "failureMode": "FailOpen",
        },
    }
    (backend,) = objects["HTTPRoute"]["spec"]["rules"][0]["backendRefs"]
    assert backend["name"] == objects["InferencePool"]["metadata"]["name"]


def test_replicas_with_no_database_are_refused():
    assert "secrets.database.name" in helm("template", values={**LEAST, "replicas": 2}).stderr


def test_the_server_takes_the_containers_arguments_and_answers_its_probes(tmp_path):
    script, config = tmp_path / "script.json", tmp_path / "sconce.toml"
    script.write_text("{}")
    values = {**LEAST, "models": [f"script:{script}"], "config": '[alias]\nfast = "script"\n'}
    objects = rendered(values)
    config.write_text(objects["ConfigMap"]["data"]["sconce.toml"])
    here = {"--config": config, "--host": "127.0.0.1", "--port": 0}
    command = [os.environ["SCONCE_BIN"]]
    for argument in container(objects)["args"]:
        flag = argument.split("=")[0]
        command.append(f"{flag}={here[flag]}" if flag in here else argument)
    command.append(f"--data-dir={tmp_path}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
                assert httpx.get(url + container(objects)[probe]["httpGet"]["path"]).is_success
            assert "fast" in httpx.get(f"{url}/v1/models").text
        finally:
            server.kill()
