"""What an Ingress must not expose, on a real gateway with a real API server."""

import json

from tests.support.access import NAMES_INSIDE
from tests.support.components import eventually
from tests.support.dns import name_server
from tests.support.objects import (
    annotated,
    backend,
    endpoint_slice,
    external_name,
    host_rule,
    ingress,
    ingress_class,
    path,
    port,
    service,
)
from tests.support.policies import settles

CLASS = ingress_class("mesh", "meshctl.io/envoy")
PORTS = [port("http", 9080)]


def answer(mesh, url):
    """A pod, or the status with the gateway's own words."""
    found = mesh["legacy"].get(url, via="gateway")
    return found.pod or (found.status, "refuses" in found.body)


def conditions(mesh, name):
    stored = json.loads(mesh.api.kubectl("get", "-n", "book", "ingress", name, "-o=json"))
    written = json.loads(stored["metadata"]["annotations"].get("meshctl.io/conditions", "[]"))
    return {each["type"].removeprefix("meshctl.io/"): each for each in written}


def test_a_backend_cannot_lead_to_another_namespace(secure_mesh):
    mesh, shop = secure_mesh, secure_mesh["shop"].ip
    targets = {f"n{n}": name for n, name in enumerate([*NAMES_INSIDE, "n0.book.svc.cluster.local"])}
    of_pod = {"addresses": [shop], "targetRef": {"kind": "Pod", "namespace": "other", "name": "shop"}}
    endpoints = {"by-pod": of_pod, "by-address": shop}
    expected = dict.fromkeys([*targets, *endpoints], (503, True)) | {"outside": "legacy"}
    known = dict.fromkeys((name.removesuffix(".") for name in NAMES_INSIDE), shop) | {"partner.test": mesh["legacy"].ip}
    with name_server(mesh["gateway"], known, 0):
        mesh.apply(
            CLASS,
            service("shop", namespace="other"),
            *(external_name(*each, PORTS) for each in (targets | {"outside": "partner.test"}).items()),
            *(service(name, selector=None) for name in endpoints),
            *(endpoint_slice(name, name, PORTS, [each]) for name, each in endpoints.items()),
            ingress("all", host_rule("a.test", *(path(f"/{name}", name) for name in expected))),
        )
        settles(lambda name: answer(mesh, f"http://a.test/{name}"), expected)
    eventually(lambda: "inside the cluster" in conditions(mesh, "all").get("Accepted", {}).get("message", ""))


def test_an_ingress_that_asks_for_a_restriction_is_served_to_nobody(secure_mesh):
    mesh, admin = secure_mesh, ingress("admin", host_rule("a.test", path("/admin", "reviews")))
    mesh.apply(
        CLASS,
        ingress("open", host_rule("a.test", path("/", "reviews")), defaultBackend=backend("reviews")),
        annotated(admin, {"nginx.ingress.kubernetes.io/whitelist-source-range": "192.0.2.0/24"}),
    )
    settles(lambda asked: answer(mesh, f"http://a.test{asked}"), {"/": "reviews-v1", "/admin/users": (503, True)})
    eventually(lambda: conditions(mesh, "admin").get("Programmed", {}).get("reason") == "Refused")
    assert conditions(mesh, "admin")["Programmed"]["status"] == "False"
    mesh.apply(admin)
    eventually(lambda: answer(mesh, "http://a.test/admin") == "reviews-v1")
    eventually(lambda: conditions(mesh, "admin")["Programmed"]["status"] == "True")
