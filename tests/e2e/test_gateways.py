"""Gateways, through a real Envoy gateway. Its Service maps port 80 to 18080."""

import pytest

from tests.lab.components import eventually
from tests.lab.mesh import REVIEWS
from tests.lab.objects import gateway, route, server, virtual_service


@pytest.fixture
def visit(mesh):
    return lambda url, port=18080: mesh["outside"].get(url, via="gateway", port=port)


def bound(name, hosts, *rules, gateways=("front",), **more):
    return virtual_service(name, *rules, hosts=hosts, gateways=list(gateways), **more)


def test_a_gateway_serves_the_paths_of_a_bound_rule(mesh, visit):
    mesh.apply(gateway("front"), bound("page", ["*"], route("productpage", match=[{"uri": {"exact": "/page"}}])))
    eventually(lambda: visit("http://any.test/page").pod == "productpage-v1")
    assert visit("http://any.test/page").seen["x-forwarded-for"] == mesh["outside"].ip
    assert visit("http://any.test/other").status == 404


def test_a_port_that_no_service_maps_is_bound_as_written(mesh, visit):
    mesh.apply(gateway("front", server("*", number=8081)), bound("page", ["*"], route("productpage")))
    eventually(lambda: visit("http://any.test/", 8081).pod == "productpage-v1")


def test_only_the_selected_pods_serve_a_gateway(mesh, visit):
    elsewhere = gateway("back", server("*", number=8082), selector={"istio": "egressgateway"})
    mesh.apply(gateway("front"), elsewhere, bound("page", ["*"], route("productpage"), gateways=["front", "back"]))
    eventually(lambda: visit("http://any.test/").pod == "productpage-v1")
    with pytest.raises(ConnectionRefusedError):
        visit("http://any.test/", 8082)


def test_a_rule_applies_to_sidecars_only_if_it_names_mesh(mesh, client, visit):
    hosts, rule = ["reviews", "reviews.test"], route("reviews", "v2", 9080)
    mesh.apply(gateway("front"), bound("reviews", hosts, rule))
    eventually(lambda: visit("http://reviews.test:18080/").pod == "reviews-v2")
    eventually(lambda: client.pods_answering("http://reviews:9080/") == REVIEWS)

    edge_only = route("reviews", "v3", 9080, match=[{"gateways": ["book/front"]}])
    mesh.apply(gateway("front"), bound("reviews", hosts, edge_only, rule, gateways=["front", "mesh"]))
    eventually(lambda: client.pods_answering("http://reviews:9080/") == {"reviews-v2"})
    eventually(lambda: visit("http://reviews.test/").pod == "reviews-v3")


def test_rules_for_one_host_merge_with_the_catch_all_last(mesh, visit):
    ratings = route("ratings", match=[{"uri": {"prefix": "/ratings"}}])
    mesh.apply(gateway("front"), bound("a", ["shop.test"], route("productpage")), bound("b", ["Shop.test"], ratings))
    eventually(lambda: visit("http://SHOP.test/ratings").pod == "ratings-v1")
    assert visit("http://shop.test/").pod == "productpage-v1"


def test_a_server_admits_only_its_own_hosts_and_namespaces(mesh, visit):
    page = route("productpage.book.svc.cluster.local")
    mesh.apply(
        gateway("front", server("./*.shop.test")),
        bound("a", ["a.shop.test", "a.else.test"], page),
        bound("b", ["b.shop.test"], page, gateways=["book/front"], namespace="other"),
    )
    eventually(lambda: visit("http://a.shop.test/").pod == "productpage-v1")
    assert [visit(f"http://{host}/").status for host in ("a.else.test", "b.shop.test")] == [404, 404]


def test_https_redirect(mesh, visit):
    mesh.apply(gateway("front", server("shop.test", tls={"httpsRedirect": True})))
    eventually(lambda: visit("http://shop.test/a").headers.get("location") == "https://shop.test/a")
