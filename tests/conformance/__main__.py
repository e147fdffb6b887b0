"""Runs the Gateway API's conformance suite against meshctl's image, in a cluster that it starts."""

import argparse
import compileall
import contextlib
import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cluster.installation import install, meshctl, system
from tests.conformance.load_balancer import load_balancer
from tests.conformance.programs import build_programs, write_backend_images
from tests.conformance.suite import SETTING, print_report, report_flags, run_suite
from tests.support import ROOT
from tests.support.gateway_api import install_crds
from tests.support.node import require_node, running_node
from tests.support.node_build import MESHCTL, build_meshctl_image

OUTPUT = ROOT / "dist/conformance"
REPORT = OUTPUT / "report.yaml"


def main():
    sys.stdout.reconfigure(line_buffering=True)
    parser = argparse.ArgumentParser(
        prog="make conformance ARGS=",
        description=__doc__,
        epilog="Other flags, written as --NAME=VALUE, go to the suite. Only a run with no argument writes the report.",
        allow_abbrev=False,
    )
    parser.add_argument("tests", nargs="*", metavar="TEST", help="a name or a regular expression, such as 'Mesh.*'")
    parser.add_argument(
        "--keep",
        action="store_true",
        help="keep the cluster, and for each line of input run those tests on the code that the checkout then has",
    )
    parser.add_argument("--defaults", action="store_true", help=f"install meshctl without {SETTING}")
    arguments, flags = parser.parse_known_intermixed_args()
    is_whole_run = len(sys.argv) == 1
    OUTPUT.mkdir(parents=True, exist_ok=True)
    if is_whole_run:
        REPORT.unlink(missing_ok=True)
        flags = report_flags(REPORT)

    values = [] if arguments.defaults else [f"--set=meshConfig.{SETTING}"]
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder, cluster(Path(folder), values) as node:
        passed = run(node, arguments.tests, flags)
        while arguments.keep and (line := ask_for_tests()):
            load_checkout(node, Path(folder))
            arguments_again, flags = parser.parse_known_intermixed_args(shlex.split(line))
            passed = run(node, arguments_again.tests, flags)
    if is_whole_run and REPORT.exists():
        print_report(REPORT)
    return 0 if passed else 1


@contextlib.contextmanager
def cluster(folder, values):
    require_node()
    print("Building the suite and the images")
    build_programs()
    images = [build_meshctl_image(folder), *write_backend_images(folder)]
    print("Starting the cluster")
    state = folder / "cluster"
    state.mkdir()
    try:
        # One node has too little CPU to give for the requests of all the Gateways.
        with running_node(state, images, nodes=2) as node, load_balancer(node):
            # Only this channel has the field `retry`.
            install_crds(node, "experimental")
            meshctl(node, "install", f"--image={MESHCTL}", *values)
            print(f"To look: nsenter --target={node.namespace.thread_id} --net kubectl --kubeconfig={node.kubeconfig}")
            yield node
    finally:
        shutil.copytree(state / "log", OUTPUT / "cluster", dirs_exist_ok=True)


def run(node, tests, flags):
    passed = run_suite(node, OUTPUT / "suite.log", tests, flags)
    logs = system(node).kubectl("logs", "deployment/meshctl", "--all-pods", "--container=meshctl", "--tail=-1")
    (OUTPUT / "meshctl.log").write_text(logs)
    return passed


def ask_for_tests():
    print("Name the tests to run next, or end the input to remove the cluster.")
    return sys.stdin.readline()


def load_checkout(node, folder):
    """Restart the control plane on a copy of the checkout's code. What runs in other pods stays that of the image."""
    source = Path(tempfile.mkdtemp(dir=folder))
    source.chmod(0o755)
    for package in ("controlplane", "meshctl", "manifests"):
        shutil.copytree(ROOT / package, source / package)
    compileall.compile_dir(source, quiet=1)
    container = {
        "name": "meshctl",
        "env": [{"name": "PYTHONPATH", "value": "/checkout"}],
        "volumeMounts": [{"name": "checkout", "mountPath": "/checkout"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "checkout", "hostPath": {"path": str(source)}}]}
    patch = {"spec": {"template": {"spec": pod}}}
    # The rights that the new code needs come first.
    install(node)
    with system(node).replacing_pods("meshctl"):
        system(node).kubectl("patch", "deployment/meshctl", "--patch", json.dumps(patch))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except pytest.skip.Exception as missing:
        sys.exit(f"Cannot run the suite: {missing}")
