"""ServiceEntries, ExternalNames, wildcard rules and gateway ports in their corners, through real proxies."""

import pytest

from tests.support.components import eventually
from tests.support.mesh import REVIEWS
from tests.support.objects import (
    destination_rule,
    external_name,
    gateway,
    port,
    route,
    server,
    service,
    service_entry,
    sidecar,
    virtual_service,
)
from tests.support.policies import settles

pytestmark = pytest.mark.sotw_is_slow
OUTSIDE, LEGACY = "10.244.0.71", "10.244.0.51"
CLOSED = sidecar("default", outboundTrafficPolicy={"mode": "REGISTRY_ONLY"})
TEAPOT = {"directResponse": {"status": 418}}


def answer(client, url, via=None):
    try:
        found = client.get(url, via=via)
    except OSError:
        return "closed"
    return found.pod or found.status


def test_under_registry_only_a_headless_services_pod_is_reached_by_its_address(mesh, client):
    ports = [port("http", 9080)]
    peers, twin = (service(name, "None", ports, selector={"app": "reviews"}) for name in ("peers", "twin"))
    unready = mesh["reviews-v3"].manifest(ready=False)
    mesh.apply(CLOSED, peers, twin, unready, virtual_service("peers", route("ratings")))
    expected = {"10.244.0.22": "reviews-v2", "10.244.0.23": "reviews-v3", "10.244.0.31": 502}
    settles(lambda address: answer(client, f"http://{address}:9080/"), expected)
    mesh.apply(CLOSED, peers, twin, without=[mesh["reviews-v2"].manifest()])
    eventually(lambda: answer(client, "http://10.244.0.22:9080/") == 502)


def test_entries_for_one_host_keep_their_own_resolution_and_addresses(mesh, client):
    mesh.apply(
        CLOSED,
        service_entry("a", "host.test", ports=((9000, "TCP"),), resolution="NONE", addresses=[OUTSIDE]),
        service_entry("b", "host.test", ports=((8443, "TLS"),), resolution="DNS", endpoints=[LEGACY]),
        service_entry("c", "host.test", ports=((8080, "HTTP"), (8443, "TLS")), endpoints=[mesh["ratings-v1"].ip]),
    )
    eventually(lambda: client.pod_over_tls("host.test", "10.96.9.9", 8443) == "legacy-v1")
    assert {client.pod_over_tls("host.test", "10.96.9.9", 8443) for _ in range(8)} == {"legacy-v1"}
    assert client.greeting(OUTSIDE, 9000)["pod"] == "outside"
    assert answer(client, "http://host.test:8080/", "10.96.9.9") == "ratings-v1"


def test_with_the_resolution_none_only_a_written_target_port_moves_a_request(mesh, client):
    def reached(*own):
        entry = service_entry("vault", "vault.test", ports=((8080, "HTTP"), own), resolution="NONE")
        mesh.apply(entry, virtual_service("vault", route("vault.test", port=9080), hosts=["vault.test"]))
        return lambda: client.get("http://vault.test:8080/", via=OUTSIDE).app.get("port")

    called = reached(9080, "HTTP", 9080)
    eventually(lambda: called() == 9080)
    called = reached(9080, "HTTP")
    eventually(lambda: called() == 8080)


def test_a_wildcard_rule_takes_unknown_hosts_only_where_it_covers_no_known_one(mesh, client):
    rules = virtual_service("vendor", TEAPOT, hosts=["*.vendor.test"])
    urls = ("http://pay.vendor.test/", "http://files.vendor.test/", "http://files.vendor.test:8080/")
    for number, expected in ((80, (418, 502, "closed")), (8080, (418, 418, 502))):
        mesh.apply(CLOSED, rules, service_entry("pay", "pay.vendor.test", ports=((number, "HTTP"),), resolution="NONE"))
        settles(lambda url: answer(client, url, OUTSIDE), dict(zip(urls, expected, strict=True)))


def test_a_rule_for_an_unknown_host_opens_no_port(mesh, client):
    rules = virtual_service("ghost", TEAPOT, hosts=["ghost.test"])
    for imports, expected in ((["*/ghost.test"], "closed"), (["*/ghost.test", "istio-system/*"], 418)):
        mesh.apply(rules, sidecar("default", *imports, outboundTrafficPolicy={"mode": "REGISTRY_ONLY"}))
        settles(lambda url: answer(client, url, OUTSIDE), {"http://ghost.test/": expected})


def test_a_service_that_only_an_imported_rule_names_has_no_default_route(mesh, client):
    for_others = route("reviews", match=[{"sourceLabels": {"app": "nobody"}}])
    imports = sidecar("default", "./reviews.book.svc.cluster.local")
    mesh.apply(imports, virtual_service("both", for_others, hosts=["reviews", "ratings"]))
    eventually(lambda: not any("ratings" in name for name in client.cluster_names() if name.startswith("outbound")))
    assert answer(client, "http://ratings.book.svc.cluster.local:9080/", "ratings-v1") == "ratings-v1"


def test_an_external_names_rules_have_its_listed_ports_and_its_full_name_on_port_80(mesh, client):
    full = "opinions.book.svc.cluster.local"
    rules = virtual_service("opinions", TEAPOT), virtual_service("reviews", route("reviews", "v1", 9080))
    mesh.apply(external_name("opinions", "reviews.book.svc.cluster.local"), *rules)
    expected = {full: 418, "opinions": "reviews-v1", "opinions.book": "reviews-v1", f"{full}:9080": "reviews-v1"}
    settles(lambda host: answer(client, f"http://{host}/", "reviews"), expected)
    mesh.apply(external_name("opinions", "reviews.book.svc.cluster.local", [port("http", 9080)]), *rules)
    settles(lambda host: answer(client, f"http://{host}/", "reviews"), {"opinions:9080": 418, "opinions": "reviews-v1"})
    mesh.apply(CLOSED, external_name("opinions", "ratings.book.svc.cluster.local"), *rules)
    settles(lambda host: answer(client, f"http://{host}/", "reviews"), {full: 418, "opinions": 502})


def test_a_gateways_port_is_translated_by_an_entry_and_not_by_a_service_that_opts_out(mesh):
    def edge(name, target):
        return service(name, None, [port("http", 81, target)], "istio-system", selector={"istio": "ingressgateway"})

    opted_out = edge("a-inner", 18082)
    opted_out["metadata"]["labels"] = {"experimental.istio.io/disable-gateway-port-translation": "true"}
    listing = {"ports": ((82, "HTTP", 18083),), "endpoints": [mesh["gateway"].ip]}
    mesh.apply(
        opted_out,
        edge("b-outer", 18081),
        service_entry("edge", "edge.test", namespace="istio-system", **listing),
        service_entry("foreign", "a.test", **listing | {"ports": ((82, "HTTP", 18084),)}),
        gateway("front", server("*", number=81), server("*", number=82)),
        virtual_service("front", route("ratings"), hosts=["*"], gateways=["front"]),
    )
    expected = {18081: "ratings-v1", 18082: "closed", 18083: "ratings-v1", 18084: "closed"}
    settles(lambda number: answer(mesh["outside"], f"http://gateway:{number}/"), expected)


def test_of_two_rules_whose_selectors_pick_a_caller_only_the_older_is_used(mesh, client):
    def selecting(name, labels, version):
        subsets = [{"name": name, "labels": {"version": version}}]
        return destination_rule(name, host="reviews", subsets=subsets, workloadSelector={"matchLabels": labels})

    app = {"app": "productpage"}
    rules = [route("reviews", name, match=[{"uri": {"exact": f"/{name}"}}]) for name in ("a", "b", "c", "v1")]
    mesh.apply(
        selecting("a", app, "v2"),
        selecting("b", {"version": "v1"}, "v3"),
        selecting("c", app, "v3"),
        virtual_service("reviews", *rules),
    )
    expected = {"a": "reviews-v2", "b": 503, "c": "reviews-v3", "v1": 503}
    settles(lambda name: answer(client, f"http://reviews:9080/{name}"), expected)
    assert answer(mesh["shop"], "http://reviews.book:9080/v1") in REVIEWS
