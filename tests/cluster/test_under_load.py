"""Pods, certificates and the root are replaced while requests flow, from a sidecar and through the gateway."""

import contextlib
import json
from datetime import UTC, datetime

import pytest
from cryptography import x509

from tests.cluster import objects
from tests.cluster.certificates import await_mounted, certificates, make_authority
from tests.cluster.installation import system
from tests.cluster.workloads import PATIENCE, injected_namespace
from tests.support.components import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

GATEWAY = "istio-ingressgateway.istio-system"
# A request for /slow is nearly always in flight.
HTTP_URLS = ("http://server:8080/", "http://server:8080/slow", f"http://{GATEWAY}/")
# Here each new connection is a new handshake between the sidecars, which pool their HTTP connections.
TCP_URL = "http://server:8081/"


@pytest.fixture(scope="module")
def workloads(mesh):
    items = [
        objects.strict(),
        *objects.through_gateway(GATEWAY, "server", 8080),
        objects.service("server", http=8080, tcp=8081),
        objects.deployment("server", objects.server("http", 8080), objects.server("tcp", 8081), replicas=2),
        *objects.pod("client", objects.idle()),
    ]
    with injected_namespace(mesh, "load", *items) as workloads:
        workloads.wait("rollout", "status", "deployment/server")
        yield workloads


def test_a_rolling_update_of_the_application_fails_no_request(workloads):
    # Not TCP_URL: a plain TCP connection ends with the server that it leads to, and no proxy can move it.
    old = workloads.pods("--selector=app=server")
    with workloads.steady_load("client", *HTTP_URLS) as load:
        workloads.restart("server")
    new = workloads.pods("--selector=app=server")
    assert len(old | new) == 4
    assert load.servers() == old | new


def test_a_rolling_update_of_the_control_plane_fails_no_request(workloads):
    with workloads.steady_load("client", *HTTP_URLS, TCP_URL):
        system(workloads.node).restart("meshctl")

    # The proxies did not just coast on what they had: they follow the new replicas.
    workloads.apply(objects.teapot("server"))
    try:
        workloads.await_status("client", HTTP_URLS[0], 418)
    finally:
        workloads.kubectl("delete", "virtualservice", "teapot")


@contextlib.contextmanager
def control_plane_option(node, option):
    control_plane = system(node)
    patch = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": option}]
    with control_plane.replacing_pods("meshctl"):
        control_plane.kubectl("patch", "deployment/meshctl", "--type=json", "--patch", json.dumps(patch))
    try:
        yield
    finally:
        with control_plane.replacing_pods("meshctl"):
            control_plane.kubectl("rollout", "undo", "deployment/meshctl")


def test_certificates_are_renewed_and_outlived_with_no_failed_request(workloads):
    def short_lived():
        held = [certificate for certificate, _ in certificates(workloads)]
        assert all((each.not_valid_after_utc - each.not_valid_before_utc).total_seconds() < 3600 for each in held)
        return held

    with (
        control_plane_option(workloads.node, "--certificate-lifetime=30s"),
        workloads.steady_load("client", *HTTP_URLS, TCP_URL),
    ):
        first = eventually(short_lived, PATIENCE)
        expiry = max(each.not_valid_after_utc for each in first)
        eventually(lambda: datetime.now(UTC) > expiry, PATIENCE)
        assert not set(first) & set(short_lived())


def test_the_root_is_replaced_with_no_failed_request(workloads, tmp_path):
    control_plane = system(workloads.node)
    pem, key = make_authority(workloads.node, tmp_path)
    new_root = x509.load_pem_x509_certificate(pem.encode())
    [old_root] = certificates(workloads)[0][1]

    def await_all(issuer, roots):
        def check():
            held = [(certificate.issuer, trusted) for certificate, trusted in certificates(workloads)]
            assert held == [(issuer.subject, roots)] * 3
            return True

        eventually(check, PATIENCE)
        load.await_more()

    with workloads.steady_load("client", *HTTP_URLS, TCP_URL) as load:
        files = {"root-cert.pem": pem}
        control_plane.apply(objects.resource("v1", "Secret", "cacerts", stringData=files))
        await_all(old_root, {old_root, new_root})
        await_mounted(workloads, pem)
        await_mounted(control_plane, pem)

        files |= {"ca-cert.pem": pem, "ca-key.pem": key}
        control_plane.apply(objects.resource("v1", "Secret", "cacerts", stringData=files))
        await_all(new_root, {old_root, new_root})

        control_plane.kubectl("delete", "secret", "meshctl-ca")
        await_all(new_root, {new_root})

        # Every proxy must now get through to replicas that never knew the old root.
        control_plane.restart("meshctl")
    workloads.restart("server")
    workloads.await_status("client", HTTP_URLS[0], 200)
    workloads.await_status("client", HTTP_URLS[2], 200)
