"""Which definition of a host a proxy gets, and which endpoints it prefers."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, EDS, LDS, RDS
from tests.support.compiled import SIDECAR, Compiled, contents
from tests.support.objects import (
    destination_rule,
    external_name,
    manifest,
    pod,
    route,
    service,
    service_entry,
    sidecar,
    virtual_service,
)
from tests.support.policies import mesh_settings

CLUSTER = "outbound|80||a.test"
OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"


def entry(namespace, address, name="a", **more):
    return service_entry(name, "a.test", endpoints=[address], namespace=namespace, **more)


def proxy_in(namespace, **labels):
    return Proxy("client", namespace, ("10.244.0.11",), labels=frozenset(labels.items()))


def test_a_host_is_taken_from_the_own_namespace_or_else_the_oldest_that_is_imported():
    compiled = Compiled(
        entry("one", "10.0.0.1", created=OLD),
        entry("two", "10.0.0.2", created=NEW),
        sidecar("a", "two/*", namespace="picky"),
    )
    found = {name: compiled.endpoints(CLUSTER, proxy_in(name)) for name in ("book", "two", "picky")}
    assert found == {"book": ["10.0.0.1:80"], "two": ["10.0.0.2:80"], "picky": ["10.0.0.2:80"]}


def test_entries_of_one_namespace_merge_if_they_resolve_alike():
    compiled = Compiled(
        entry("book", "10.0.0.1", created=OLD),
        entry("book", "10.0.0.2", "b", ports=[(81, "HTTP"), (80, "TCP")], created=NEW),
        entry("book", "10.0.0.3", "c", resolution="DNS", created=NEW),
    )
    assert compiled.endpoints(CLUSTER) == ["10.0.0.1:80", "10.0.0.2:80"]
    assert compiled.endpoints("outbound|81||a.test") == ["10.0.0.2:81"]
    assert compiled.names(RDS) == {"80", "81"}


def test_a_service_is_hidden_from_namespaces_that_it_is_not_exported_to():
    private = service("a", "10.96.0.1")
    private["metadata"]["annotations"] = {"networking.istio.io/exportTo": "., friend"}
    compiled = Compiled(private)
    assert [bool(compiled.names(EDS, proxy_in(name))) for name in ("book", "friend", "other")] == [True, True, False]


def test_an_external_name_leads_to_an_entry_that_is_not_imported():
    compiled = Compiled(external_name("alias", "a.test"), entry("other", "10.0.0.1"), sidecar("default", "./*"))
    [only] = compiled.host("alias.book.svc.cluster.local:80", "80").routes
    assert only.route.cluster == CLUSTER and compiled.names(EDS) == {CLUSTER}


@pytest.mark.parametrize(
    "dangerous",
    [
        service_entry("a", "a.test", ports=[(80, "HTTP", 15000)], endpoints=["127.0.0.1"]),
        service_entry("a", "a.test", ports=[(80, "HTTP", 15000)], resolution="DNS"),
        service_entry("a", "a.test", ports=[(80, "HTTP", 15000)], resolution="NONE"),
        service_entry("a", "*.test", ports=[(80, "HTTP", 15000)], resolution="DYNAMIC_DNS"),
    ],
)
def test_no_entry_leads_a_proxy_to_its_own_admin_port(dangerous):
    compiled = Compiled(dangerous)
    [name] = (name for name in compiled.names(CDS) if name.startswith("outbound"))
    cluster = compiled.get(CDS, name)
    assert compiled.endpoints(name) == [] if cluster.eds_cluster_config else cluster.type.name == "STATIC"
    assert not cluster.load_assignment


def test_a_sidecar_that_selects_wins_and_a_tilde_excludes():
    compiled = Compiled(
        *(service(name, namespace=name) for name in ("book", "one", "two")),
        sidecar("default", "one/*", namespace="istio-system"),
        sidecar("default", "./*"),
        sidecar("own", "*/*", "~one/*", app="picky"),
    )

    def known(proxy):
        return {name.rpartition("|")[2].partition(".")[0] for name in compiled.names(EDS, proxy)}

    assert [known(each) for each in (proxy_in("two"), SIDECAR, proxy_in("book", app="picky"))] == [
        {"one"},
        {"book"},
        {"book", "two"},
    ]


def test_a_change_that_a_proxy_does_not_import_recomputes_nothing_for_it():
    compiled = Compiled(
        service("a"), service("b", namespace="other"), sidecar("default", "./*", namespace="istio-system")
    )
    before = compiled.snapshot()
    compiled.apply(virtual_service("b", route("b"), namespace="other"), service("c", namespace="other"))
    assert compiled.snapshot() is before


def test_editing_a_tcp_rule_leaves_other_listeners_as_they_are():
    tcp = [{"name": "tcp", "port": 9000}]
    compiled = Compiled(service("a", "10.96.0.1", tcp), service("b", "10.96.0.2", tcp), service("c"))
    before = contents(compiled.snapshot())
    compiled.apply(virtual_service("a", tcp=[route("b")]))
    assert [key for key, value in contents(compiled.snapshot()).items() if before[key] != value] == [
        ("LDS", "10.96.0.1_9000")
    ]
    assert "0.0.0.0_9080" in compiled.names(LDS)


def zoned(locality, *zones):
    """The weight of each zone by priority, for a client in north/a."""
    pods = [pod(f"a{n}", f"10.0.0.{n + 1}", {"app": "a", "istio-locality": zone}) for n, zone in enumerate(zones)]
    client = pod("client", "10.244.0.11", {"istio-locality": "north.a"})
    policy = {"loadBalancer": locality, "outlierDetection": {}}
    compiled = Compiled(service("a"), client, *pods, destination_rule("a", trafficPolicy=policy))
    groups = compiled.get(EDS, "outbound|9080||a.book.svc.cluster.local").endpoints
    totals = {
        group.priority: sum(g.load_balancing_weight for g in groups if g.priority == group.priority) for group in groups
    }
    return {
        f"{group.locality.region}.{group.locality.zone}": (
            group.priority,
            round(100 * group.load_balancing_weight / totals[group.priority]),
        )
        for group in groups
    }


def test_outlier_detection_alone_prefers_the_zone_and_then_the_region():
    places = "north.a", "north.b", "south.a"
    assert zoned({}, *places) == {"north.a": (0, 100), "north.b": (1, 100), "south.a": (2, 100)}
    assert zoned({"localityLbSetting": {"enabled": False}}, *places) == dict.fromkeys(places, (0, 33))


def test_a_zone_keeps_what_it_can_serve_and_spills_the_rest():
    aware = {"zoneAwareLbSetting": {"minClusterSize": 4}}
    assert zoned(aware, *["north.a", "north.b"] * 2, "south.a") == {
        "north.a": (0, 100),
        "north.b": (1, 100),
        "south.a": (2, 100),
    }
    assert zoned(aware, "north.a", *["north.b"] * 3) == {"north.a": (0, 50), "north.b": (0, 50)}
    assert zoned(aware, "north.a", *["north.b"] * 2) == {"north.a": (0, 33), "north.b": (0, 67)}


def test_a_namespace_follows_its_labels_in_and_out_of_the_mesh():
    def namespace(**labels):
        return manifest("v1", "Namespace", "book", None, labels=labels)

    selector = {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["private"]}]}
    compiled, seen = Compiled(service("a"), mesh_settings(discoverySelectors=[selector])), []
    for change in (
        namespace(tier="private"),
        mesh_settings(discoverySelectors=[{"matchLabel": {}}]),
        namespace(),
        namespace(tier="private"),
        mesh_settings(),
    ):
        compiled.apply(change)
        seen.append(bool(compiled.names(EDS)))
    assert seen == [False, False, True, False, True]


def test_choosing_among_endpoints_is_reported_where_the_client_chooses():
    rule = destination_rule("a", "v1", host="a.test", trafficPolicy={"loadBalancer": {"simple": "RANDOM"}})
    assert Compiled(rule, service_entry("a", "a.test", resolution="NONE")).problems() == [
        ("NoEffect", "spec.subsets[0].labels"),
        ("NoEffect", "spec.trafficPolicy.loadBalancer"),
    ]
    assert Compiled(rule, entry("book", {"address": "10.0.0.1", "labels": {"version": "v1"}})).problems() == []
