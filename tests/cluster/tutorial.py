"""Runs the commands of a page such as the tutorial as they are written, and expects the output that it shows."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.cluster.workloads import PATIENCE
from tests.support import ROOT
from tests.support.components import eventually, require
from tests.support.node_build import MESHCTL

# A block of commands, and the block of output that may follow it.
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
# What differs from one run to the next.
VARYING = [
    r"(?<=\w)-[a-z0-9]{6,10}-[a-z0-9]{5}\b",  # The end of a pod's name.
    r"\b\d+(\.\d+){2,3}\b",  # An address, or a version.
    r"^ *\d+ ",  # A count from `uniq -c`.
    r"\d{4}-\d\d-\d\dT[\d:]+Z",
    r"\b[0-9a-f]{16,}\b",  # A serial number.
    r"\b(\d+[dhms])+\b",  # An age.
]


def steps():
    """From the installation to the cleaning up."""
    (build, _), *rest = STEP.findall((ROOT / "docs/getting-started/tutorial.md").read_text())
    # There is no Docker here, and no registry. The node has the image that buildah made from the same Dockerfile.
    assert [line.split()[0] for line in build.splitlines()] == ["export", "docker", "docker"]
    return rest


def comparable(output):
    lines = [re.sub("|".join(VARYING), " * ", line).split() for line in output.splitlines()]
    return sorted(filter(None, lines))


def follow(node, steps, folder):
    require("curl")
    variables = {"IMAGE": MESHCTL, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": ROOT, "variables": variables, "stderr": subprocess.STDOUT}

    def perform(commands, shown):
        done = node.run("bash", "-euo", "pipefail", "-c", commands, **options)
        assert done.returncode == 0, f"{commands}\n{done.stdout}"
        assert not shown or comparable(done.stdout) == comparable(shown), f"{commands}\n{done.stdout}"
        return True

    with contextlib.ExitStack() as second_terminal:
        for commands, shown in steps:
            if commands.startswith("kubectl port-forward"):
                log = second_terminal.enter_context((folder / "port-forward.log").open("w"))
                process = second_terminal.enter_context(node.start("bash", "-c", commands, stdout=log, **options))
                second_terminal.callback(process.kill)
            elif shown:
                # These only look, and a reader is slower to type them than a rule is to arrive.
                eventually(lambda step=(commands, shown): perform(*step), PATIENCE)
            else:
                perform(commands, shown)
