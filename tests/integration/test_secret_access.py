"""A proxy is sent a Secret only if a real API server says that its service account may read it."""

import contextlib
import json
import ssl

import pytest

from tests.support import certificates, echo, edge
from tests.support.access import right_to
from tests.support.components import eventually
from tests.support.load import steady_load
from tests.support.objects import (
    destination_rule,
    gateway,
    manifest,
    route,
    secret,
    service_entry,
    sidecar,
    virtual_service,
)
from tests.support.policies import listening, settles
from tests.support.workload import Workload


@pytest.fixture
def bank(secure_mesh, tmp_path):
    """The objects with which every sidecar in book calls a server that demands a client certificate."""
    authority = certificates.make(tmp_path, "ca", is_ca=True)
    server, own = (certificates.make(tmp_path, name, authority) for name in ("bank.test", "client"))
    strict = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    strict.load_cert_chain(*server)
    strict.load_verify_locations(authority.certificate)
    strict.verify_mode = ssl.CERT_REQUIRED
    policy, everyone = {"tls": {"mode": "MUTUAL", "credentialName": "bank"}}, {"meshctl.io/proxy": "sidecar"}
    with listening(secure_mesh["legacy"], {8444: echo.Http1}, strict):
        yield (
            secret("bank", own.entries() | {"ca.crt": authority.certificate.read_text()}, "book"),
            service_entry("bank", "bank.test", ports=[(80, "HTTP", 8444)], endpoints=[secure_mesh["legacy"].ip]),
            destination_rule(
                "bank", host="bank.test", workloadSelector={"matchLabels": everyone}, trafficPolicy=policy
            ),
        )


def call(mesh, name):
    # Until the rules arrive this passes through, so the address must answer.
    return mesh[name].get("http://bank.test/", via=mesh["legacy"].ip)


def holds(workload, name):
    dump = json.loads(workload.admin("/config_dump?resource=dynamic_active_secrets"))
    return any(each["name"] == f"kubernetes://{name}" for each in dump.get("configs", ()))


def unresolved(mesh, kind, name):
    stored = json.loads(mesh.api.kubectl("get", "-n", "book", kind, name, "-o=json"))
    found = (each for each in stored.get("status", {}).get("conditions", ()) if each["type"] == "ResolvedRefs")
    return "".join(each["message"] for each in found if each["status"] == "False")


def test_a_destination_rule_s_secret_goes_only_to_accounts_that_may_read_it(secure_mesh, bank):
    mesh = secure_mesh
    mesh.apply(*right_to("get", "bank", account="client"), *right_to("get", "another", account="reviews-v1"), *bank)
    settles(lambda name: call(mesh, name).status, {"client": 200, "reviews-v1": 503})
    eventually(lambda: "book/reviews-v1 may not read Secret book/bank" in unresolved(mesh, "dr", "bank"))
    assert "book/client" not in unresolved(mesh, "dr", "bank")
    assert holds(mesh["client"], "bank") and not holds(mesh["reviews-v1"], "bank")
    mesh.wait_until_synced()
    assert mesh["reviews-v1"].stats("cluster_manager.warming_clusters").get("cluster_manager.warming_clusters", 0) == 0


def test_so_does_that_of_a_sidecar_s_ingress(secure_mesh, tmp_path):
    mesh, tls = secure_mesh, {"mode": "SIMPLE", "credentialName": "own"}
    ingress = [{"port": {"number": 9443, "protocol": "HTTPS"}, "defaultEndpoint": "127.0.0.1:9080", "tls": tls}]
    mesh.apply(
        *right_to("list", account="client"),
        secret("own", certificates.make(tmp_path, "own.test").entries(), "book"),
        *(sidecar(app, app=app, ingress=ingress) for app in ("client", "reviews")),
    )
    eventually(lambda: "book/reviews-v1 may not read Secret book/own" in unresolved(mesh, "sidecar", "reviews"))
    settles(lambda name: mesh["legacy"].pod_over_tls("own.test", name, 9443), {"client": "client", "reviews-v1": None})
    assert not holds(mesh["reviews-v1"], "own")


@contextlib.contextmanager
def gateway_in_book(mesh):
    own = Workload(mesh, "edge", ["10.244.0.62"], {"istio": "edge", "meshctl.io/proxy": "gateway"}, "book", "gateway")
    mesh.apply(manifest("v1", "ServiceAccount", "edge"))
    mesh.api.apply(mesh.pod(own))
    mesh._start_envoy(own)
    try:
        own.wait_until_ready()
        yield own
    finally:
        own.envoy.kill()
        own.envoy.wait()
        mesh.api.kubectl("delete", "pod", "-n", "book", "edge", "--force")


@pytest.mark.slow
def test_a_gateway_outside_the_control_plane_s_namespace_needs_the_right_too(secure_mesh, tmp_path):
    mesh, entries = secure_mesh, certificates.make(tmp_path, "a.test").entries()
    servers = [edge.https(f"{name}.test", credentialName=name) for name in "ab"]
    with gateway_in_book(mesh) as own:
        mesh.apply(
            *right_to("get", "a", group="system:serviceaccounts:book"),
            *(secret(name, entries, "book") for name in "ab"),
            gateway("front", *servers, selector={"istio": "edge"}),
            virtual_service("all", route("reviews", port=9080), hosts=["*.test"], gateways=["front"]),
        )
        expected = {"a.test": "reviews-v1", "b.test": "closed"}
        settles(lambda name: edge.reach(mesh["legacy"], name, via=own.ip), expected)
        eventually(lambda: "book/edge may not read Secret book/b" in unresolved(mesh, "gw", "front"))
        assert not holds(own, "b")


@pytest.mark.slow
def test_rights_are_followed_as_they_change_and_a_restart_fails_no_request(secure_mesh, bank):
    mesh, right = secure_mesh, right_to("get", "bank", account="client")
    mesh.apply(*right, *bank)
    settles(lambda name: call(mesh, name).status, {"client": 200, "reviews-v1": 503})
    with steady_load(lambda: call(mesh, "client")) as statuses:
        mesh.control_plane.kill()
        mesh.control_plane.start()
        mesh.control_plane.wait_until_ready()
        mesh.wait_until_synced()
    assert set(statuses) == {200}
    mesh.api.delete(*right)
    mesh.apply(*right_to("get", "bank", account="reviews-v1"))
    settles(lambda name: call(mesh, name).status, {"client": 503, "reviews-v1": 200})
    eventually(lambda: not holds(mesh["client"], "bank"))
