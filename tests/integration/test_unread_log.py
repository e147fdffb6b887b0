"""`meshctl serve` with a standard error that nobody reads."""

import json
import subprocess
import threading

import pytest
import yaml

from tests.support.components import eventually
from tests.support.control_plane import Host, on_loopback
from tests.support.objects import service
from tests.support.xds_stream import served_services

MISTAKES = 2000
DROPPED = "meshctl_log_lines_dropped_total"


@pytest.fixture
def control_plane(config, tmp_path, monkeypatch):
    """It has had more to say than a pipe and its own buffer hold."""
    monkeypatch.setattr(Host, "spawn", lambda _self, argv, _log, **_: subprocess.Popen(argv, stderr=subprocess.PIPE))
    (config / "a.yaml").write_text(yaml.safe_dump(service("a")))
    control_plane = on_loopback(tmp_path, "--config", config)
    with control_plane.process:
        try:
            control_plane.wait_until_ready()
            noisy = tmp_path.joinpath("noisy", *["x" * 250] * 6)  # Each line has this path twice.
            noisy.mkdir(parents=True)
            (noisy / "a.yaml").write_text("{apiVersion: apps/v1, kind: Deployment}\n---\n" * MISTAKES)
            (tmp_path / "noisy").rename(config / "noisy")
            eventually(lambda: control_plane.metric('meshctl_diagnostics{severity="info"}') == MISTAKES)
            yield control_plane
        finally:
            control_plane.kill()


def test_it_pushes_answers_and_stops(control_plane, config):
    (config / "a.yaml").write_text(yaml.safe_dump(service("c")))
    eventually(lambda: served_services(control_plane) == {"c"})
    assert control_plane.get("/healthz")[0] == 200
    control_plane.process.terminate()
    assert control_plane.process.wait(30) == 0


def test_a_reader_that_comes_back_gets_whole_lines_and_a_count_of_the_rest(control_plane):
    dropped, lines = control_plane.metric(DROPPED), []
    reader = threading.Thread(target=lambda: lines.extend(control_plane.process.stderr))
    reader.start()
    eventually(lambda: any(b"lines of the log were dropped" in line for line in lines))
    control_plane.process.terminate()
    reader.join()
    events = [json.loads(line) for line in lines]
    assert sum(each.get("dropped", 0) for each in events) == dropped > 0
    assert len([each for each in events if each.get("code") == "UnrelatedKind"]) == MISTAKES - dropped
    assert events[-1]["message"] == "stopped"
