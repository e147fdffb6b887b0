"""Measures the gap that a client sees when the node that holds an Ingress's virtual address stops serving it."""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

import pytest

from benchmarks import command
from benchmarks.cluster import ROOT, Failure
from tests.cluster.haproxy import Pair, installed_pair
from tests.support.components import eventually
from tests.support.load import steady_load
from tests.support.node import require_node, running_node
from tests.support.node_build import build_meshctl_image

TARGET_SECONDS = 2
PAUSE_SECONDS, TIMEOUT_SECONDS = 0.01, 0.1
FAULTS = {
    "HAProxy is killed": Pair.kill_haproxy,
    "The agent's pod is deleted": Pair.delete_agent,
    "The node is unplugged": Pair.unplug,
}


def longest_gap(pair, fault):
    """Between two answers, from before the fault until the node is the standby."""
    active, answered = pair.settle(), []
    if fault is Pair.unplug and active == "node1":
        pair.kill_haproxy(active)
        active = pair.settle(away_from=active)

    def send():
        if (response := pair.get(TIMEOUT_SECONDS)).status == 200:
            answered.append(time.monotonic())
        return response

    def await_answers():
        before = len(answered)
        eventually(lambda: len(answered) > before + 50)

    with steady_load(send, threads=1, pause=PAUSE_SECONDS):
        await_answers()
        fault(pair, active)
        pair.settle(away_from=active)
        await_answers()
    return max(later - earlier for earlier, later in itertools.pairwise(answered))


def measure(rounds, folder):
    try:
        require_node()
        image = build_meshctl_image(folder)
    except pytest.skip.Exception as reason:
        raise Failure(str(reason)) from None
    (folder / "cluster").mkdir()
    with running_node(folder / "cluster", [image], nodes=2) as cluster, installed_pair(cluster) as pair:
        return {name: [longest_gap(pair, fault) for _ in range(rounds)] for name, fault in FAULTS.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, metavar="N", help="of each fault (default: %(default)s)")
    if (rounds := parser.parse_args().rounds) < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory(prefix="meshctl-failover-") as folder:
        gaps = measure(rounds, Path(folder))
    (ROOT / "dist").mkdir(exist_ok=True)
    (ROOT / "dist/failover.json").write_text(json.dumps(gaps, indent=1))
    print("| Fault | Median gap | Longest gap |\n|---|---|---|")
    for name, seconds in gaps.items():
        print(f"| {name} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s |")
    holds = max(map(max, gaps.values())) < TARGET_SECONDS
    print(f"The target of {TARGET_SECONDS} s {'holds' if holds else 'is missed'}. Every gap is in dist/failover.json.")
    return 0 if holds else 3


if __name__ == "__main__":
    command.run(main)
