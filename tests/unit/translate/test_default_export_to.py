"""The mesh's default exportTo for Services, VirtualServices and DestinationRules."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS
from tests.support.compiled import SIDECAR, Compiled
from tests.support.objects import annotated, destination_rule, route, service, service_entry, virtual_service
from tests.support.policies import mesh_settings

OTHER = Proxy("shop", "other", ("10.244.0.41",))
IN_ROOT = Proxy("tool", "istio-system", ("10.244.0.42",))
REVIEWS = "reviews.book.svc.cluster.local"
EVERYWHERE = {"book", "other", "istio-system"}
DEFAULTS = [
    ([], EVERYWHERE),
    (["*"], EVERYWHERE),
    (["."], {"book"}),
    ([".", "istio-system"], {"book", "istio-system"}),
    (["other"], {"other"}),
    (["~"], set()),
]


def holding(mesh, cluster):
    return {proxy.namespace for proxy in (SIDECAR, OTHER, IN_ROOT) if cluster in mesh.names(CDS, proxy)}


@pytest.mark.parametrize(("default", "expected"), DEFAULTS)
def test_services_and_entries_take_the_default_unless_they_have_their_own(default, expected):
    mesh = Compiled(
        service("reviews", "10.96.0.20"),
        annotated(service("open", "10.96.0.21"), {"networking.istio.io/exportTo": "*"}),
        service_entry("pay", "pay.test", endpoints=["192.0.2.1"]),
        service_entry("open", "open.test", endpoints=["192.0.2.2"], exportTo=["*"]),
    )
    assert holding(mesh, "outbound|80||pay.test") == EVERYWHERE
    mesh.apply(mesh_settings(defaultServiceExportTo=default))
    assert holding(mesh, f"outbound|9080||{REVIEWS}") == holding(mesh, "outbound|80||pay.test") == expected
    assert holding(mesh, "outbound|9080||open.book.svc.cluster.local") == EVERYWHERE
    assert holding(mesh, "outbound|80||open.test") == EVERYWHERE
    mesh.apply(delete=[mesh_settings()])
    assert holding(mesh, "outbound|80||pay.test") == EVERYWHERE


@pytest.mark.parametrize(("default", "expected"), DEFAULTS)
def test_virtual_services_take_the_default_unless_they_have_their_own(default, expected):
    def obeying():
        routes = {proxy: mesh.host(f"{REVIEWS}:9080", proxy=proxy).routes for proxy in (SIDECAR, OTHER)}
        return {proxy.namespace for proxy in routes if routes[proxy][0].name == "own"}

    rule = route("reviews", name="own")
    settings = mesh_settings(defaultVirtualServiceExportTo=default)
    mesh = Compiled(settings, service("reviews", "10.96.0.20"), virtual_service("reviews", rule))
    assert obeying() == expected - {"istio-system"}
    mesh.apply(virtual_service("reviews", rule, exportTo=["*"]))
    assert obeying() == {"book", "other"}


@pytest.mark.parametrize(
    ("default", "expected", "is_reported"),
    [(["*"], EVERYWHERE, False), (["."], {"book"}, False), ([".", "other"], {"book"}, True), (["x"], EVERYWHERE, True)],
)
def test_the_default_for_destination_rules_is_their_own_namespace_or_all(default, expected, is_reported):
    settings = mesh_settings(defaultDestinationRuleExportTo=default)
    mesh = Compiled(settings, service("reviews", "10.96.0.20"), destination_rule("reviews", "v1"))
    assert holding(mesh, f"outbound|9080|v1|{REVIEWS}") == expected
    assert mesh.problems() == [("NoEffect", "data.mesh.defaultDestinationRuleExportTo")] * is_reported
    mesh.apply(destination_rule("reviews", "v1", exportTo=["*"]))
    assert holding(mesh, f"outbound|9080|v1|{REVIEWS}") == EVERYWHERE


@pytest.mark.parametrize(
    "mistake",
    [{"defaultServiceExportTo": ["Book!"]}, {"defaultServiceExportTo": "."}, {"defaultServicesExportTo": ["."]}],
)
def test_a_mistake_in_a_default_shows_nothing_to_more_namespaces(mistake):
    mesh = Compiled(mesh_settings(defaultServiceExportTo=["."]), service("reviews", "10.96.0.20"))
    mesh.apply(mesh_settings(**mistake))
    assert holding(mesh, f"outbound|9080||{REVIEWS}") == {"book"}
    assert [code for code, _ in mesh.problems()] == ["InvalidField"]
    assert Compiled(mesh_settings(**mistake)).compiler.unread()
