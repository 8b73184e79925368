"""deploy/, through each part's own validator. No container is started."""

import json
import os
import re
import runpy
import subprocess

import kubernetes_validate
import pytest
import yaml

from benchmarks.harness import ROOT
from dyemark.settings import Settings
from tests.rigs.monitoring import DEPLOY
from tests.rigs.programs import from_conda_forge, from_debian
from tests.support import MODEL, Cli

CHART = DEPLOY / "helm/dyemark"


def run(*command, **environment):
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"], **environment}, capture_output=True, text=True
    )


def test_every_rule_has_a_passing_test_and_a_runbook():
    done = run(from_debian("promtool", "prometheus"), "test", "rules", DEPLOY / "prometheus/rules_test.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    [group] = yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())["groups"]
    alerts = {rule["alert"]: rule for rule in group["rules"] if "alert" in rule}
    cases = yaml.safe_load((DEPLOY / "prometheus/rules_test.yaml").read_text())["tests"]
    checks = {(one["alertname"], "exp_alerts" in one) for case in cases for one in case["alert_rule_test"]}
    assert {name for name, fires in checks if fires} == {*alerts}
    assert {*re.findall(r"(?m)^## (\w+)", (ROOT / "docs/runbooks.md").read_text())} == {*alerts}
    assert all(
        rule["annotations"]["runbook_url"].endswith(f"#{name.lower()}") for name, rule in alerts.items()
    )


def test_the_dashboards_are_those_that_their_source_generates():
    saved = {path.stem: json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").iterdir()}
    assert saved == runpy.run_path(str(DEPLOY / "grafana/dashboards.py"))["generate"]()


def test_compose_is_valid_has_no_default_secret_and_runs_nothing_as_root(tmp_path, postgres):
    command = (
        from_conda_forge("docker-compose", "docker-compose"),
        "--env-file",
        os.devnull,
        "-f",
        DEPLOY / "compose.yaml",
        "config",
        "--format",
        "json",
    )
    needed = dict.fromkeys(re.findall(r"\$\{(\w+):\?", (DEPLOY / "compose.yaml").read_text()), "given")
    assert {"DYEMARK_SECRET", "POSTGRES_PASSWORD", "GRAFANA_PASSWORD", "LITELLM_MASTER_KEY"} <= {*needed}
    for name in needed:
        assert name in run(*command, **needed | {name: ""}).stderr
    done = run(*command, **needed)
    assert done.returncode == 0, done.stderr
    stages = dict(
        re.findall(r"(?s)FROM \S+ AS (\w+)\n(.*?)(?=\nFROM |\Z)", (DEPLOY / "Dockerfile").read_text())
    )
    services = json.loads(done.stdout)["services"]
    for service in services.values():
        user = service.get("user") or re.findall(r"USER (\w+)", stages[service["build"]["target"]])[-1]
        assert user not in ("root", "0")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))

    (tmp_path / "dyemark.yaml").write_text(
        json.loads(done.stdout)["configs"]["dyemark"]["content"].replace("given", MODEL)
    )
    secrets = {"DYEMARK_SECRET": "7f" * 32, "DYEMARK_DATABASE_URL": postgres.new_database()}
    assert [len(Cli(tmp_path).json(*services["keys"]["command"], **secrets)) for _ in range(2)] == [1, 0]

    script = services["alertmanager"]["command"][0].replace("$$", "$").partition("; exec")[0]
    script = script.replace("/etc/dyemark", str(DEPLOY / "alertmanager")).replace(
        "> /alertmanager", f"> {tmp_path}"
    )
    run("sh", "-ec", script, ALERT_WEBHOOK_URL="https://hooks.example/a?b=1&c=2")
    assert "url: https://hooks.example/a?b=1&c=2\n" in (tmp_path / "config.yaml").read_text()
    assert (
        run(
            from_debian("amtool", "prometheus-alertmanager"), "check-config", tmp_path / "config.yaml"
        ).returncode
        == 0
    )


@pytest.mark.parametrize("more", ["", ",gateway.image=g,engine.image=e,monitoring.operator=true"])
def test_the_chart_is_valid_and_its_settings_load(more):
    helm, values = (
        from_conda_forge("helm", "kubernetes-helm"),
        f"--set=secret=s,settings.model=m,watcher.image=w{more}",
    )
    assert run(helm, "template", CHART, "--set=settings.model=m,watcher.image=w").returncode != 0
    assert run(helm, "lint", "--strict", CHART, values).returncode == 0
    done = run(helm, "template", "ours", CHART, values)
    assert done.returncode == 0, done.stderr
    made = {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(done.stdout) if one}
    for (kind, _), one in made.items():
        if not one["apiVersion"].startswith("monitoring."):
            kubernetes_validate.validate(one, "1.32", strict=True)
        if kind in ("Deployment", "StatefulSet"):
            assert one["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
    settings = Settings(**yaml.safe_load(made["ConfigMap", "ours-settings"]["data"]["dyemark.yaml"]))
    assert (settings.database_url_env, bool(settings.gateway)) == ("DYEMARK_DATABASE_URL", bool(more))
    assert len(made["ConfigMap", "ours-dashboards"]["data"]) == 3
    if more:
        rules = (DEPLOY / "prometheus/rules.yaml").read_text()
        rules = rules.replace("{{ $externalLabels.dyemark_url }}", "http://127.0.0.1:8400")
        assert made["PrometheusRule", "ours"]["spec"] == yaml.safe_load(rules)
