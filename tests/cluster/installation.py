"""Runs meshctl against the cluster, as an operator would."""

import sys

from tests.cluster.workloads import Workloads
from tests.support.node_build import MESHCTL

SYSTEM_NAMESPACE = "istio-system"


def meshctl(node, *arguments):
    done = node.run(sys.executable, "-m", "meshctl", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def system(node):
    return Workloads(node, SYSTEM_NAMESPACE)


def install(node):
    meshctl(node, "install", "--image", MESHCTL)


def is_installed(node):
    return bool(system(node).kubectl("get", "deployment/meshctl", "--ignore-not-found"))
