"""`meshctl trace` follows the Gateway API's routes, and says why the others lose."""

import pytest

from controlplane.config.diagnostics import field_name
from meshctl.errors import CommandError
from meshctl.tools.trace.request import parse_request
from meshctl.tools.trace.tracer import find_caller, trace
from tests.support.gateway_objects import (
    a_filter,
    api_object,
    api_route,
    backend,
    backend_tls_policy,
    exact,
    listener,
    passthrough,
    prefix,
    reference_grant,
    rule,
    service_parent,
)
from tests.support.gateway_shop import APPS, EDGE, ON_EDGE, edge, on_edge
from tests.support.objects import gateway, manifest, pod, route, server, virtual_service
from tests.support.traced import answer_of, mesh_of

OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"


@pytest.fixture
def traced(tmp_path):
    def run(url, *objects, caller=None, method="GET", via="", **headers):
        mesh = mesh_of(tmp_path, *APPS, *objects)
        return trace(mesh, find_caller(mesh, caller), parse_request(url, method, headers.items(), via))

    return run


def rules(result, mark):
    """The text of each step about a rule, by the field that it names."""
    steps = (step for step in result.steps if (step.stage, step.mark) == ("rule", mark))
    return {" ".join(f"{at.key.name} {field_name(at.path)}".strip() for at in s.sources): s.text for s in steps}


def shares(result):
    return {end.pod.partition(".")[0] or end.status: round(end.share, 3) for end in result.outcomes}


@pytest.mark.parametrize("caller", [None, "gateway/edge", "gtw/edge.book", "deploy/edge-meshctl", "svc/edge-meshctl"])
def test_a_managed_gateway_has_a_pod_and_a_service(traced, caller):
    result = traced("http://shop.test/", EDGE, on_edge("shop", rule("a")), caller=caller)
    assert (answer_of(result), result.outcomes[0].is_mutual_tls) == ("a", True)


def test_a_sidecar_reaches_a_managed_gateway_by_its_service(traced):
    assert answer_of(traced("http://edge-meshctl/", EDGE, on_edge("shop", rule("a")), caller="b")) == "a"


def test_gateways_of_both_groups_can_be_named(traced):
    objects = [
        pod("door", "10.0.0.9", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, "istio-system"),
        gateway("edge", server("*")),
        virtual_service("shop", route("b"), hosts=["*"], gateways=["edge"]),
    ]
    assert answer_of(traced("http://shop.test/", *objects, caller="gateway/edge")) == "b"
    objects += [EDGE, on_edge("shop", rule("a"))]
    assert answer_of(traced("http://shop.test/", *objects, caller="gateway/edge")) == "a"
    assert answer_of(traced("http://shop.test/", *objects, caller="gw/edge")) == "b"


@pytest.mark.parametrize(
    ("objects", "caller", "error"),
    [
        ([EDGE], "gateway/egde", "there is no Gateway egde; there are edge.book"),
        ([EDGE], "edge", "for Gateway book/edge, write gateway/edge"),
        ([edge(gatewayClassName="other")], "gateway/edge", "the input has no GatewayClass other"),
        (
            [edge(gatewayClassName="other"), api_object("GatewayClass", "other", controllerName="example.com/x")],
            "gateway/edge",
            "its class other is another controller's",
        ),
        ([edge(bound_to="door")], "gateway/edge", "add the gateway's pods to the input"),
    ],
)
def test_a_gateway_without_a_pod_says_why(traced, objects, caller, error):
    with pytest.raises(CommandError, match=error):
        traced("http://shop.test/", *objects, caller=caller)


def test_from_outside_a_gateway_is_chosen_by_its_routes_or_its_address(traced):
    other = edge(name="other", addresses=[{"value": "192.0.2.7"}])
    second = api_route("blog", rule("b"), parents=[{"name": "other"}], hostnames=["blog.test"])
    objects = [EDGE, other, on_edge("shop", rule("a"), hostnames=["shop.test"]), second]
    assert [answer_of(traced(f"http://{host}.test/", *objects)) for host in ("shop", "blog")] == ["a", "b"]
    assert answer_of(traced("http://shop.test/", *objects, via="192.0.2.7")) == 404
    assert any("--from gateway/edge.book" in step.hint for step in traced("http://none.test/", *objects).steps)


@pytest.mark.parametrize(
    ("winner", "loser", "why"),
    [
        (exact("/a/b"), prefix("/a/b"), "has an exact path"),
        (prefix("/a/b"), prefix("/a") | {"method": "GET"}, "has a longer prefix"),
        (prefix("/a"), {"path": {"type": "RegularExpression", "value": "/a/.*"}}, "before a regular expression"),
        ({"path": {"type": "RegularExpression", "value": "/a/.*"}}, prefix("/"), "before the prefix /"),
        ({"method": "GET"}, {"headers": [{"name": "one", "value": "1"}]}, "names a method"),
        ({"headers": [{"name": "one", "value": "1"}]}, {"queryParams": [{"name": "q", "value": "1"}]}, "more headers"),
        ({"queryParams": [{"name": "q", "value": "1"}]}, prefix("/"), "more query parameters"),
    ],
)
@pytest.mark.parametrize("in_mesh", [False, True])
def test_it_says_what_outranks_a_match(traced, winner, loser, why, in_mesh):
    parents = [service_parent("a")] if in_mesh else ON_EDGE
    routes = [
        api_route("old", rule("a", match=loser), parents=parents, created=OLD),
        api_route("new", rule("b", match=winner), parents=parents, created=NEW),
    ]
    url = "http://a:9080/a/b?q=1" if in_mesh else "http://shop.test/a/b?q=1"
    result = traced(url, EDGE, *routes, caller="b" if in_mesh else None, one="1")
    assert list(rules(result, "taken")) == ["new spec.rules[0].matches[0]"]
    assert rules(result, "missed")["old spec.rules[0].matches[0]"].endswith(why)


def test_ties_go_to_the_host_name_and_then_to_age(traced):
    routes = [
        on_edge("any", rule("a", match=exact("/")), created=OLD),
        on_edge("new", rule("a"), hostnames=["shop.test"], created=NEW),
        on_edge("old", rule("b"), rule("a"), hostnames=["shop.test"], created=OLD),
    ]
    missed = rules(traced("http://shop.test/", EDGE, *routes), "missed")
    assert {field: text.partition("is taken ")[2] for field, text in missed.items()} == {
        "any spec.rules[0].matches[0]": "has the more specific host name shop.test",
        "old spec.rules[1]": "comes first in this route",
        "new spec.rules[0]": "is older",
    }


def test_it_says_why_a_route_is_not_attached(traced):
    own = listener("shop", hostname="shop.test", allowedRoutes={})
    routes = [
        on_edge("wider", rule("a"), section="http"),
        on_edge("typo", rule("a"), section="htp"),
        on_edge("port", rule("a"), section="other"),
        on_edge("elsewhere", rule("a", match=prefix("/other")), section="http"),
        api_route("lost", rule("a"), parents=[{"name": "egde"}]),
        api_route("foreign", rule("a"), parents=[{**ON_EDGE[0], "sectionName": "shop"}], namespace="team"),
    ]
    result = traced("http://shop.test/", edge(listener(), own, listener("other", 81)), *routes)
    assert answer_of(result) == 404
    assert {field.split()[0]: text.partition(": ")[2] for field, text in rules(result, "missed").items()} == {
        "wider": "it is attached to the listener http, and shop has this host",
        "typo": "Gateway book/edge has no listener named htp",
        "port": "it is attached to other listeners than shop",
        "lost": "there is no Gateway book/egde",
        "foreign": "Gateway book/edge has no listener named shop that allows routes from team",
    }


@pytest.mark.parametrize(("age", "answer", "loser"), [(OLD, "a", "istio"), (NEW, "b", "api")])
def test_the_older_of_a_route_and_a_virtual_service_wins(traced, age, answer, loser):
    middle = "2020-06-01T00:00:00Z"
    in_mesh = [
        api_route("api", rule("a"), parents=[service_parent("a")], created=age),
        virtual_service("istio", route("b"), hosts=["a"], created=middle),
    ]
    on_gateway = [
        EDGE,
        gateway("old", server("*"), selector={"gateway.networking.k8s.io/gateway-name": "edge"}),
        on_edge("api", rule("a"), hostnames=["shop.test"], created=age),
        virtual_service("istio", route("b"), hosts=["shop.test"], gateways=["old"], created=middle),
    ]
    for result in (traced("http://a:9080/", *in_mesh, caller="b"), traced("http://shop.test/", *on_gateway)):
        [(field, text)] = rules(result, "missed").items()
        assert (answer_of(result), field.split()[0]) == (answer, loser)
        assert ("HTTPRoute book/api" if loser == "istio" else "VirtualService book/istio") in text


def test_a_route_for_another_port_or_another_namespace_says_so(traced):
    routes = [
        api_route("port", rule("b"), parents=[service_parent("a", port=1)]),
        api_route("consumer", rule("b"), parents=[service_parent("a", namespace="book")], namespace="team"),
    ]
    missed = rules(traced("http://a:9080/", *routes, caller="b"), "missed")
    assert "no such port" in missed["port spec.parentRefs"]
    assert "only for callers in team" in missed["consumer spec.parentRefs"]


def test_of_many_misses_the_nearest_are_shown(traced):
    routes = [on_edge(f"r{n}", rule("a", match=prefix(f"/{n}/x"))) for n in range(40)]
    missed = rules(traced("http://shop.test/17/y", EDGE, *routes), "missed")
    assert (len(missed), missed[""], list(missed)[-1]) == (
        9,
        "32 other rules do not match",
        "r17 spec.rules[0].matches[0].path",
    )


@pytest.mark.parametrize(
    ("matched", "new", "path", "expected"),
    [
        ("/a", "/b", "/a/c?q", "/b/c?q"),
        ("/a", "/", "/a/c?q", "/c?q"),
        ("/a", "/", "/a", "/"),
        ("/", "/b", "/c", "/b/c"),
    ],
)
def test_a_prefix_is_replaced_in_rewrites_and_redirects(traced, matched, new, path, expected):
    replaced = {"type": "ReplacePrefixMatch", "replacePrefixMatch": new}
    ends = [
        traced(f"http://shop.test{path}", EDGE, on_edge("r", own)).outcomes[0]
        for own in (
            rule("a", match=prefix(matched), filters=[a_filter("URLRewrite", path=replaced)]),
            rule(match=prefix(matched), filters=[a_filter("RequestRedirect", path=replaced)]),
        )
    ]
    assert (ends[0].path, ends[1].location) == (expected, f"http://shop.test{expected}")


def test_an_invalid_backend_fails_its_share(traced):
    objects = [EDGE, on_edge("r", rule(backend("a", weight=3), backend("c", namespace="team")))]
    result = traced("http://shop.test/", *objects)
    assert shares(result) == {"a": 0.75, 500: 0.25}
    assert "the files hold no ReferenceGrant in team" in result.outcomes[1].cause.hint
    granted = traced("http://shop.test/", *objects, reference_grant("team", "HTTPRoute", "book", "Service"))
    assert shares(granted) == {"a": 0.75, "c": 0.25}


def test_grpc_has_no_subset_and_fails_with_503(traced):
    objects = [EDGE, on_edge("r", rule("a", "gone"), kind="GRPCRoute")]
    result = traced("http://shop.test/a.B/C", *objects, method="POST", **{"content-type": "application/grpc"})
    assert shares(result) == {"a": 0.5, 503: 0.5}
    assert {end.subset for end in result.outcomes} == {""}


def test_a_certificate_is_assumed_only_where_the_input_cannot_show_it(traced):
    listeners = (listener(name, 443, "HTTPS", f"{name}.test", "cert") for name in ("shop", "blog"))
    objects = [edge(*listeners), on_edge("r", rule("a"))]
    assert answer_of(traced("https://shop.test/", *objects)) == "a"
    assert answer_of(traced("https://shop.test/", *objects, host="blog.test")) == 421
    [end] = traced("https://shop.test/", *objects, manifest("v1", "Secret", "another", "book", None)).outcomes
    assert (end.status, end.cause.stage) == (None, "listener")
    assert "there is no Secret book/cert" in end.cause.hint


def test_connections(traced):
    objects = [
        edge(passthrough(hostname="*.test"), listener("tcp", 5432, "TCP")),
        on_edge("exact", rule("a"), kind="TLSRoute", hostnames=["a.db.test"]),
        on_edge("wide", rule("b"), kind="TLSRoute", hostnames=["*.db.test"]),
        on_edge("old", rule("a"), kind="TCPRoute", created=OLD),
        on_edge("new", rule("b"), kind="TCPRoute", created=NEW),
    ]
    by_name, by_port = traced("https://a.db.test", *objects), traced("tcp://db.test:5432", *objects)
    assert (answer_of(by_name), answer_of(by_port)) == ("a", "a")
    assert rules(by_name, "missed")["wide"].endswith("TLSRoute book/exact has a more specific host name")
    assert rules(by_port, "missed")["new"].endswith("TCPRoute book/old is older")
    assert traced("https://other.test", *objects).outcomes[0].cause.text == "no route takes the connection"


def test_datagrams(traced):
    objects = [edge(listener("dns", 53, "UDP"))]
    assert traced("udp://dns.test:53", *objects).outcomes[0].has_failed
    objects.append(on_edge("r", rule(backend("a", 53, weight=3), backend("gone", 53)), kind="UDPRoute"))
    for caller in (None, "gateway/edge"):
        assert shares(traced("udp://dns.test:53", *objects, caller=caller)) == {"a": 0.75, None: 0.25}
    with pytest.raises(CommandError, match="sidecars do not capture UDP"):
        traced("udp://a:53", *objects, caller="b")


def test_a_backend_tls_policy_is_named_as_the_cause_of_its_failure(traced):
    objects = backend_tls_policy("policy", "a"), manifest("v1", "ConfigMap", "ca", data={"ca.crt": "not PEM"})
    result = traced("http://a.test/", EDGE, on_edge("r", rule("a")), *objects)
    assert answer_of(result) == 503
    assert result.outcomes[0].cause.text.startswith("ConfigMap book/ca cannot verify peers")
