"""Compose and Kubernetes, as far as they can be checked without an engine or a cluster."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from stream_blr.settings.loading import load_settings
from tests.deploy.programs import DEPLOY, run
from tests.support.product import stream_blr


@pytest.fixture
def settings_from(monkeypatch, tmp_path):
    def load(environment, text=""):
        for name in [name for name in os.environ if name.startswith("STREAM_BLR_")]:
            monkeypatch.delenv(name)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "settings.yaml").write_text(text)
        return load_settings(tmp_path / "settings.yaml")

    return load


@pytest.fixture(scope="module")
def services():
    return json.loads(run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json"))["services"]


def test_compose_publishes_on_loopback_and_keeps_its_data(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    for name in ("kafka", "prometheus", "grafana"):
        mounts = services[name]["volumes"]
        assert any(mount["type"] == "volume" for mount in mounts)
        assert all(Path(m["source"]).exists() and m["read_only"] for m in mounts if m["type"] == "bind")


def test_composes_parts_find_each_other(services, settings_from):
    listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    for name in ("fleet", "stream-blr"):
        settings = settings_from(services[name]["environment"])
        assert f"://{settings.kafka.bootstrap_servers[0]}," in listeners and services[name]["read_only"]
    scraped = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())["scrape_configs"][0]
    assert scraped["static_configs"][0]["targets"] == [f"stream-blr:{settings.metrics.port}"]
    grafana = services["grafana"]
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home in [mount["target"] for mount in grafana["volumes"]]
    provider = yaml.safe_load((DEPLOY / "grafana/provider.yaml").read_text())["providers"][0]
    assert home.startswith(provider["options"]["path"])
    stream_blr(*services["fleet"]["command"], "--help")


@pytest.mark.parametrize("components", [[], ["sasl", "prometheus-operator"]], ids=["plain", "with components"])
def test_kubernetes_builds_with_valid_settings_and_a_strict_pod(tmp_path, settings_from, components):
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")
    kustomization = folder / "kustomization.yaml"
    kustomization.write_text(kustomization.read_text().replace("components: []", f"components: {components}"))
    built = {each["kind"]: each for each in yaml.safe_load_all(run("kustomize", "build", folder))}
    assert built.keys() == {"ConfigMap", "Deployment", "PodDisruptionBudget"} | (
        {"PodMonitor"} if components else set()
    )
    template = built["Deployment"]["spec"]["template"]
    pod = template["spec"]
    (container,) = pod["containers"]
    environment = {each["name"]: each.get("value", "from-the-secret") for each in container.get("env", ())}
    settings = settings_from(environment, built["ConfigMap"]["data"]["config.yaml"])

    assert built["Deployment"]["spec"]["replicas"] > 1
    config, secrets, scratch = (next(v for v in pod["volumes"] if k in v) for k in ("configMap", "secret", "emptyDir"))
    assert config["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert mounts[scratch["name"]] == Path("/tmp") and secrets["name"] == "secrets"
    assert Path(container["args"][-1]) == mounts["config"] / "config.yaml"
    if components:
        assert settings.kafka.sasl_password_file.parent == settings.kafka.ssl_cafile.parent == mounts["secrets"]
    port = container["ports"][0]["containerPort"]
    assert port == settings.metrics.port == int(template["metadata"]["annotations"]["prometheus.io/port"])
    assert f"USER {pod['securityContext']['runAsUser']}:" in (DEPLOY / "Dockerfile").read_text()
    assert container["securityContext"]["readOnlyRootFilesystem"] and pod["securityContext"]["runAsNonRoot"]
