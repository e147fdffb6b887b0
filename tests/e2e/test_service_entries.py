"""ServiceEntries and WorkloadEntries, through real sidecars."""

import pytest

from tests.support.components import eventually
from tests.support.dns import name_server
from tests.support.load import steady_load
from tests.support.mesh import REVIEWS
from tests.support.objects import destination_rule, istio, route, service_entry, sidecar, to, virtual_service
from tests.support.policies import hears_greeting, settles

pytestmark = pytest.mark.sotw_is_slow
OUTSIDE, LEGACY, ANYWHERE = "10.244.0.71", "10.244.0.51", "10.96.9.9"
HTTP = ((80, "HTTP", 8080),)
CLOSED = sidecar("default", outboundTrafficPolicy={"mode": "REGISTRY_ONLY"})


def answers(client, host, via=ANYWHERE, count=6):
    return client.pods_answering(f"http://{host}/", count, via=via)


def test_every_resolution(mesh, client):
    mesh.apply(
        CLOSED,
        service_entry("static", "static.test", ports=HTTP, endpoints=[OUTSIDE]),
        service_entry("none", "*.none.test", ports=HTTP, resolution="NONE"),
        service_entry("dns", "dns.test", ports=HTTP, endpoints=["localhost", OUTSIDE], resolution="DNS"),
        service_entry("own", "localhost", ports=HTTP, resolution="DNS_ROUND_ROBIN"),
        service_entry(
            "dynamic", "*.localhost", ports=((80, "HTTP", 8080), (443, "TLS", 8443)), resolution="DYNAMIC_DNS"
        ),
        service_entry("empty", "empty.test", ports=HTTP),
    )
    expected = {
        "static.test": {"outside"},
        "a.none.test": {"legacy-v1"},
        "dns.test": {"productpage-v1", "outside"},
        "localhost": {"productpage-v1"},
        "a.localhost": {"productpage-v1"},
        "empty.test": {503},
        "unknown.test": {502},
    }
    settles(lambda host: answers(client, host, LEGACY, 30 if host == "dns.test" else 3), expected)
    assert client.pod_over_tls("a.localhost", LEGACY, 443) == "productpage-v1"
    # The port in a Host header does not choose where the proxy connects.
    assert client.get("http://a.localhost:15000/ready", via=LEGACY, port=80).app["port"] == 8080


def test_a_slow_lookup_fails_no_request_and_one_that_never_ends_stops_no_change(mesh, client):
    only_here = {"ports": HTTP, "resolution": "DNS", "exportTo": ["."]}
    entries = [service_entry(name, f"{name}.example.test", **only_here) for name in ("slow", "silent")]
    others = sidecar("default", "~*/*"), sidecar("page", "./*", app="productpage")

    def route_to(subset):
        rules = virtual_service(
            "slow",
            route("slow.example.test", subset, headers={"request": {"set": {"x-subset": subset}}}),
            hosts=["slow.example.test"],
        )
        mesh.apply(
            *entries, *others, rules, destination_rule("slow", host="slow.example.test", subsets=[{"name": subset}])
        )
        eventually(lambda: send().seen.get("x-subset") == subset)

    def send():
        return client.get("http://slow.example.test/", via=LEGACY)

    with name_server(client, {"slow.example.test": OUTSIDE, "silent.example.test": None}, delay=0.2):
        route_to("one")
        with steady_load(send) as outcomes:
            route_to("two")
    assert set(outcomes) == {200}


def test_tcp_goes_by_address_or_range_and_tls_by_name_beside_http_on_one_port(mesh, client):
    def entry(name, protocol, target, endpoint, **more):
        return service_entry(name, f"{name}.test", ports=[(9080, protocol, target)], endpoints=[endpoint], **more)

    mesh.apply(
        CLOSED,
        entry("address", "TCP", 9000, OUTSIDE, addresses=["10.96.9.10"]),
        entry("range", "TLS", 8443, LEGACY, addresses=["10.97.0.0/16"]),
        entry("name", "TLS", 8443, OUTSIDE),
    )
    expected = {
        ("range.test", "10.97.1.1"): "legacy-v1",
        ("range.test", ANYWHERE): None,
        ("name.test", ANYWHERE): "outside",
        ("name.test", "10.97.1.1"): "outside",
        ("else.test", ANYWHERE): None,
    }
    settles(lambda case: client.pod_over_tls(*case, 9080), expected)
    assert client.greeting("10.96.9.10", 9080)["pod"] == "outside"
    assert (
        client.get("http://ratings:9080/").pod
        == client.get("http://ratings:9080/", via="10.97.1.1").pod
        == "ratings-v1"
    )


def test_an_entry_with_no_address_takes_its_tcp_port_on_every_address_that_no_service_has(mesh, client):
    mesh.apply(service_entry("any", "any.test", ports=[(9000, "TCP")], endpoints=[OUTSIDE]))
    eventually(lambda: client.greeting("legacy-v1", 9000)["pod"] == "outside")
    assert client.greeting("reviews", 9000)["pod"] in REVIEWS


def test_a_tls_rule_routes_part_of_a_wildcard(mesh, client):
    wild = service_entry("wild", "*.wild.test", ports=[(8443, "TLS")], resolution="NONE")
    rule = {"match": [{"sniHosts": ["a.wild.test"]}], "route": [to("reviews", "v2", 443)]}
    mesh.apply(wild, virtual_service("wild", hosts=["a.wild.test"], tls=[rule]))
    settles(
        lambda name: client.pod_over_tls(name, OUTSIDE, 8443), {"a.wild.test": "reviews-v2", "b.wild.test": "outside"}
    )


def test_workload_entries_and_pods_join_what_selects_them(mesh, client):
    machine = istio("WorkloadEntry", "vm", address=OUTSIDE, ports={"p80": 9080}, weight=3)
    machine["spec"]["labels"] = {"app": "ratings", "version": "vm"}
    mesh.apply(
        machine,
        service_entry("both", "both.test", ports=HTTP, workloadSelector={"labels": {"app": "ratings"}}),
        destination_rule("both", "vm", host="both.test", trafficPolicy={"loadBalancer": {"simple": "ROUND_ROBIN"}}),
        virtual_service(
            "both", route("both.test", "vm", match=[{"uri": {"exact": "/vm"}}]), route("both.test"), hosts=["both.test"]
        ),
    )
    eventually(lambda: client.pods_answering("http://ratings:9080/") == {"ratings-v1", "outside"})
    eventually(lambda: client.get("http://both.test/vm", via=ANYWHERE).app.get("port") == 9080)
    order = [client.get("http://both.test/", via=ANYWHERE).pod for _ in range(40)]
    assert 28 <= order.count("outside") <= 32 and set(order) == {"outside", "ratings-v1"}


def test_a_namespace_uses_its_own_entry_and_no_entry_takes_over_a_service(mesh, client):
    mesh.apply(
        service_entry("api", "api.test", ports=HTTP, endpoints=[OUTSIDE], created="2020-01-01T00:00:00Z"),
        service_entry(
            "api", "api.test", ports=HTTP, endpoints=[LEGACY], namespace="other", created="2021-01-01T00:00:00Z"
        ),
        service_entry("private", "private.test", ports=HTTP, endpoints=[OUTSIDE], exportTo=["."]),
        service_entry(
            "thief",
            "ratings.book.svc.cluster.local",
            "ratings.book",
            ports=[(9080, "HTTP")],
            endpoints=[OUTSIDE],
            namespace="other",
        ),
        service_entry(
            "by-address",
            "a.test",
            ports=[(9080, "TCP")],
            addresses=["10.96.0.30"],
            endpoints=[OUTSIDE],
            namespace="other",
        ),
        sidecar("default", namespace="istio-system", outboundTrafficPolicy={"mode": "REGISTRY_ONLY"}),
    )
    expected = {
        ("productpage-v1", "api.test"): {"outside"},
        ("shop", "api.test"): {"legacy-v1"},
        ("productpage-v1", "private.test"): {"outside"},
        ("shop", "private.test"): {502},
        ("shop", "ratings.book:9080"): {"ratings-v1"},
    }
    settles(lambda case: answers(mesh[case[0]], case[1], "10.96.0.30"), expected)
    assert not hears_greeting(client, "outside", 9000)


def test_a_tcp_range_gets_the_http_that_is_for_no_known_host(mesh, client):
    mesh.apply(
        CLOSED,
        service_entry("open", "open.test", ports=[(9080, "TCP")], addresses=["10.244.0.64/28"], resolution="NONE"),
        service_entry("moved", "moved.test", ports=[(9080, "TCP")], addresses=["10.96.0.0/16"], endpoints=[LEGACY]),
    )
    expected = {OUTSIDE: {"outside"}, ANYWHERE: {"legacy-v1"}, "ratings": {"ratings-v1"}, LEGACY: {502}}
    settles(lambda host: client.pods_answering(f"http://{host}:9080/", 3), expected)


def test_an_entry_may_have_its_own_address_as_its_host(mesh, client):
    mesh.apply(CLOSED, service_entry("bare", OUTSIDE, ports=[(9080, "HTTP")], addresses=[OUTSIDE], resolution="NONE"))
    eventually(lambda: client.get(f"http://{OUTSIDE}:9080/").pod == "outside")
