"""The project works once installed, away from the checkout."""

import os
import subprocess
import sys

import pytest
import yaml

from controlplane import __version__
from tests.support import ROOT
from tests.support.components import require
from tests.support.control_plane import Host
from tests.support.dashboard import Dashboard
from tests.support.objects import service
from tests.support.xds_stream import served_services


def assert_the_wheel_and_the_chart_install_the_same(folder):
    def printed(*argv):
        text = subprocess.check_output(argv, cwd=folder, env={"PATH": os.environ["PATH"], "HOME": str(folder)})
        return {(each["kind"], each["metadata"]["name"]) for each in yaml.load_all(text, yaml.CSafeLoader) if each}

    of_chart = printed("helm", "template", "meshctl", f"meshctl-{__version__}.tgz", "--namespace=istio-system")
    assert {("Deployment", "meshctl"), ("CustomResourceDefinition", "gateways.networking.istio.io")} <= of_chart
    # Helm makes the namespace itself, and the settings even if there are none.
    of_wheel = printed("venv/bin/meshctl", "install", "--dry-run")
    assert (of_wheel - of_chart, of_chart - of_wheel) == ({("Namespace", "istio-system")}, {("ConfigMap", "meshctl")})


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_serves(source, serve, config, tmp_path):
    require("git", "make", "helm")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip = [tmp_path / "venv/bin/pip", "--quiet"]
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(["make", "--directory", ROOT, "dist", f"DIST={tmp_path}"], check=True)
        [requirement] = tmp_path.glob("meshctl-*.whl")
    subprocess.run([*pip, "install", "--no-compile", requirement], check=True)
    if source == "wheel":
        assert_the_wheel_and_the_chart_install_the_same(tmp_path)
    (config / "a.yaml").write_text(yaml.safe_dump(service("a")))
    assert served_services(serve("--config", config, program=[tmp_path / "venv/bin/meshctl"])) == {"a"}
    with Dashboard(Host(), tmp_path, "-f", config, program=[tmp_path / "venv/bin/meshctl"], cwd=tmp_path) as dashboard:
        assert {dashboard.status(f"/{each.name}") for each in (ROOT / "meshctl/tools/dashboard/static").iterdir()} == {
            200
        }
        assert "a" in {node["name"] for node in dashboard.wait_for("mesh")["nodes"]}


@pytest.mark.parametrize("command", ["", "serve", "pc", "ps", "proxy", "demo", "dashboard"])
def test_help_imports_nothing_heavy(command):
    argv = [sys.executable, "-X", "importtime", "-m", "meshctl", *command.split(), "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "usage: meshctl" in done.stdout and "meshctl" in imported
    assert not imported & {"aiohttp", "envoy", "envoy_data_plane", "grpc", "kubernetes", "msgspec", "yaml"}
