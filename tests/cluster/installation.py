"""Runs meshctl against the cluster, as an operator would."""

import contextlib
import sys

from tests.cluster.workloads import Workloads
from tests.support.node_build import MESHCTL

SYSTEM_NAMESPACE = "istio-system"


def meshctl(node, *arguments, **options):
    done = node.run(sys.executable, "-m", "meshctl", *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def system(node):
    return Workloads(node, SYSTEM_NAMESPACE)


def install(node):
    meshctl(node, "install", "--image", MESHCTL)


def is_installed(node):
    return bool(system(node).kubectl("get", "deployment/meshctl", "--ignore-not-found"))


@contextlib.contextmanager
def without_meshctl(node):
    """For a test that installs in its own way. Before and after it, the cluster has no trace of an installation."""

    def purge():
        meshctl(node, "uninstall", "--purge")
        node.kubectl("delete", "namespace", SYSTEM_NAMESPACE, "--ignore-not-found")

    purge()
    try:
        yield
    finally:
        purge()


def gateway_url(node, name="istio-ingressgateway"):
    """For the machine outside."""
    [port] = [port for port in system(node).get("service", name)["spec"]["ports"] if port["port"] == 80]
    return f"http://{node.address}:{port['nodePort']}"


def ca_secret(node):
    return system(node).get("secret", "meshctl-ca")["data"]
