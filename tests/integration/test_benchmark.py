import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

from benchmarks import report
from benchmarks.cluster import ROOT
from tests.support.components import require, require_namespaces


def test_the_smallest_fleet_is_measured_and_reported(tmp_path):
    require("etcd", "kube-apiserver", "kubectl")
    require_namespaces()
    flags = ["--changes=2", "--pause=0.01", "--quiet=0.2", f"--output={tmp_path}"]
    argv = [sys.executable, "-m", "benchmarks", "small", *flags]
    subprocess.run(argv, cwd=ROOT, env=os.environ | {"ISTIOD": ""}, check=True)

    saved = json.loads((tmp_path / "results.json").read_text())
    servers = saved["results"]["small"]["servers"]
    ours = servers["meshctl"]
    assert ours["clusters_per_proxy"] == 20 * 3 + 1  # Each service has two subsets, and there is the API server.
    assert len(ours["route_samples_ms"]) == len(ours["endpoint_samples_ms"]) == 2
    assert ours["route_kib_per_proxy"] > 0 < ours["endpoint_kib_per_proxy"]
    assert ours["broken_streams"] == 0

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
