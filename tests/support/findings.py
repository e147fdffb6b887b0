"""A small mesh with no mistakes, and the diagnostics that adding objects to it brings."""

from tests.support.compiled import Compiled
from tests.support.objects import (
    destination_rule,
    gateway,
    pod,
    port,
    route,
    server,
    service,
    virtual_service,
)

SIDECAR = {"meshctl.io/proxy": "sidecar"}
V1 = {"app": "a", "version": "v1", **SIDECAR}
BASE = [
    service("a", "10.96.0.1", [port("http", 80, 8000), port("tcp", 9000), port("tls", 443, 8443)]),
    service("web", "10.96.0.2"),
    service("legacy", "10.96.0.3"),
    pod("a-1", "10.0.0.1", V1),
    pod("web-1", "10.0.0.2", {"app": "web", **SIDECAR}),
    pod("legacy-1", "10.0.0.3", {"app": "legacy"}),
    pod("edge", "10.0.0.4", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, "istio-system"),
    gateway("front", server("*")),
    destination_rule("a", "v1"),
]


def rules(*http, **more):
    return virtual_service("a", *http, **more)


def path(host="web", **uri):
    return route(host, match=[{"uri": uri}])


def said(*manifests):
    return [each.diagnostic for each in Compiled(*BASE, *manifests).compiler.diagnostics()]
