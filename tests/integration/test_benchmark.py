import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import plot, report, shapes, tables, world
from benchmarks.cluster import ROOT
from benchmarks.scenarios import SCENARIOS
from tests.support.compiled import Compiled
from tests.support.components import require, require_namespaces


@pytest.mark.slow
def test_the_smallest_fleets_are_measured_and_reported(tmp_path):
    require("etcd", "kube-apiserver", "kubectl")
    require_namespaces()
    flags = ["--changes=2", "--pause=0.01", "--quiet=0.2", f"--output={tmp_path}"]
    argv = [sys.executable, "-m", "benchmarks", "small", "demand-wide", "--scale=0.01", *flags]
    subprocess.run(argv, cwd=ROOT, env=os.environ | {"ISTIOD": ""}, check=True)

    saved = json.loads((tmp_path / "results.json").read_text())
    servers = saved["results"]["small"]["servers"]
    ours = servers["meshctl"]
    assert ours["clusters_per_proxy"] == 20 * 3 + 1  # Each service has two subsets, and there is the API server.
    assert len(ours["route_samples_ms"]) == len(ours["endpoint_samples_ms"]) == 2
    assert ours["route_kib_per_proxy"] > 0 < ours["endpoint_kib_per_proxy"]
    assert ours["broken_streams"] == 0
    on_demand = saved["results"].pop("demand-wide")["servers"]["meshctl"]
    assert on_demand["clusters_per_proxy"] == 10 * 3  # Of 60 services, each proxy calls ten.

    # Made-up figures: each gain must be over whichever istiod is better at that figure.
    ours |= {"route_ms": 100, "endpoint_ms": 100, "peak_mib": 100}
    servers["istiod"] = ours | {"route_ms": 900, "endpoint_ms": 81, "peak_mib": 99}
    servers["istiod tuned"] = ours | {"route_ms": 140, "endpoint_ms": 500, "peak_mib": 300}
    (tmp_path / "results.json").write_text(json.dumps(saved))
    page = shutil.copy(ROOT / "docs/operations/performance.md", tmp_path / "page.md")
    report.write([tmp_path / "results.json"], page)
    figures = page.read_text().split(report.BEGIN)[1].split(report.END)[0]
    gains = dict(re.findall(r"(?m)^\| (Route|Endpoint|Peak) .*\| ([\d.]+)\N{MULTIPLICATION SIGN} +\|$", figures))
    assert gains == {"Route": "1.40", "Endpoint": "0.81", "Peak": "0.99"}
    assert "--changes=2" in figures
    assert "900 ms" in ElementTree.parse(tmp_path / "page.svg").getroot().itertext()


@pytest.mark.slow
def test_a_request_is_measured_on_every_path(tmp_path):
    require("etcd", "kube-apiserver", "kubectl", "envoy", "iptables", "openssl")
    require_namespaces()
    argv = [sys.executable, "-m", "benchmarks", "request", "--changes=2", "--pause=0.05", f"--output={tmp_path}"]
    subprocess.run(argv, cwd=ROOT, env=os.environ | {"ISTIOD": ""}, check=True)

    figures = json.loads((tmp_path / "results.json").read_text())["results"]["request"]["servers"]["meshctl"]
    assert figures["tls"]["versions"] == "TLSv1.3"
    for path in ("bare", "off", "default"):
        assert len(figures[f"busy_{path}_client_cpu_samples_us"]) == 2
        assert figures[f"single_{path}_server_cpu_us"] > 0
    assert figures["scrape_900_kib"] > 5 * figures["scrape_100_kib"]


@pytest.mark.slow
def test_one_more_http_route_is_measured(tmp_path):
    require("etcd", "kube-apiserver", "kubectl", "envoy")
    require_namespaces()
    flags = ["--scale=0.02", "--changes=2", "--pause=0.1", f"--output={tmp_path}"]
    argv = [sys.executable, "-m", "benchmarks", "routes-paths", *flags]
    subprocess.run(argv, cwd=ROOT, env=os.environ | {"ISTIOD": ""}, check=True)

    figures = json.loads((tmp_path / "results.json").read_text())["results"]["routes-paths"]["servers"]["meshctl"]
    assert figures["failed_requests"] == 0 < figures["requests"]
    assert 0 < figures["many_own_accepted_ms"] <= figures["many_own_programmed_ms"]


def made_up_results():
    """Each figure is 800 for istiod, 400 for meshctl, and 100 for its sidecar on demand."""

    def result(scenario):
        values = {"istiod": 900, "istiod tuned": 800, "meshctl": 400, "meshctl on demand": 100}
        names = [*scenario.servers, *(["istiod", "istiod tuned"] if scenario.beside_istiod else [])]
        return scenario.size._asdict() | {"servers": {name: Always(values[name]) for name in names}}

    return {scenario.name: result(scenario) for scenario in SCENARIOS}


class Always:
    def __init__(self, value):
        self.get = lambda _: value

    def __getitem__(self, figure):
        return self.get(figure)


def test_every_scenario_is_in_a_table():
    results = made_up_results()
    sections = tables.sections(results)
    for name in results:
        assert tables.sections({other: result for other, result in results.items() if other != name}) != sections, name
    [sidecar] = (section for section in sections if "Gain on demand" in section.columns)
    assert {row[-2:] for row in sidecar.rows} == {("2.00\N{MULTIPLICATION SIGN}", "8.00\N{MULTIPLICATION SIGN}")}
    assert "100 MiB" in ElementTree.fromstring(plot.svg(results)).itertext()


@pytest.mark.parametrize(
    "build",
    [
        shapes.source_labels,
        shapes.namespace_rules,
        shapes.workload_rules,
        shapes.sidecars,
        shapes.private_rules,
        shapes.mesh_policy,
        shapes.helm_labels,
        shapes.tls_gateway,
        shapes.large_service,
    ],
)
def test_a_shape_has_no_rule_that_would_be_skipped(build):
    shape = build(20, 4)
    usual = (manifest for service in range(20) for manifest in world.objects_of(service))
    assert Compiled(*usual, *shape.rules.values(), *shape.objects, shape.edit()[2]).problems() == []
