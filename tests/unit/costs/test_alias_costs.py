"""What it costs that each namespace has rules of its own for an ExternalName."""

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import LDS
from tests.support.compiled import Compiled
from tests.support.objects import external_name, port, service, virtual_service

NAMESPACES = "one", "two"
SIDECARS = [Proxy("client", namespace, ("10.244.0.11",)) for namespace in NAMESPACES]


def mesh_with_aliases_of(number):
    written = [service(f"on-{each}", f"10.96.0.{each}", [port("http", each)]) for each in (80, 81)]
    for status, namespace in enumerate(NAMESPACES, 401):
        answer = {"directResponse": {"status": status}}
        written.append(external_name("alias", f"on-{number}.book.svc.cluster.local", [port("http", number)], namespace))
        written.append(virtual_service("alias", answer, exportTo=["."], namespace=namespace))
    return Compiled(*written)


def statuses(mesh):
    hosts = (mesh.host(f"alias.{proxy.namespace}.svc.cluster.local:80", "80", proxy) for proxy in SIDECARS)
    return [host.routes[0].direct_response.status for host in hosts]


def test_they_share_their_listeners_if_the_alias_has_port_80_anyway():
    mesh = mesh_with_aliases_of(80)
    one, two = (mesh.snapshot(proxy)[LDS].layers[-1] for proxy in SIDECARS)
    assert one is two
    assert statuses(mesh) == [401, 402]


def test_otherwise_each_still_gets_its_rules_there():
    assert statuses(mesh_with_aliases_of(81)) == [401, 402]
