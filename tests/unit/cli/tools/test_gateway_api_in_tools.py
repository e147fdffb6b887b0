"""What `analyze`, `diff`, `describe`, `test`, `render`, `proxy-config` and the dashboard make of the Gateway API."""

import json

import pytest
import yaml

from meshctl.tools.dashboard.server import Form, answer
from tests.support.gateway_objects import (
    GROUP,
    a_filter,
    api_object,
    api_route,
    backend,
    listener,
    parent,
    prefix,
    reference_grant,
    rule,
    service_parent,
)
from tests.support.gateway_shop import APPS, EDGE, ON_EDGE, edge, on_edge
from tests.support.inspection import meshctl
from tests.support.objects import annotated, manifest, secret, security, workload

SHOP = on_edge("shop", rule("a"), hostnames=["shop.test"])
HTTPS, UDP = listener("https", 443, "HTTPS", secret="cert"), listener("dns", 53, "UDP")
CA = {"group": "", "kind": "ConfigMap", "name": "ca"}
BY_LABEL = {"namespaces": {"from": "Selector", "selector": {"matchLabels": {"edge": "yes"}}}}
OTHER_CLASS = api_object("GatewayClass", "other", None, controllerName="example.com/other")
LISTENER_SET = {"parentRef": ON_EDGE[0], "listeners": [listener("more", 81)]}


def backend_tls(hostname="a.test"):
    validation = {"hostname": hostname, "caCertificateRefs": [CA]}
    return api_object("BackendTLSPolicy", "a", targetRefs=[service_parent("a")], validation=validation)


def udp_route(weight):
    return on_edge("dns", rule(backend("a", 53, weight=weight), backend("b", 53)), kind="UDPRoute")


@pytest.fixture
def write(tmp_path):
    def write(*objects, name="all"):
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump_all(objects))
        return tmp_path / f"{name}.yaml"

    return write


@pytest.fixture
def analyzed(write):
    def run(*objects, flags=()):
        report = json.loads(meshctl("analyze", "-ojson", *flags, write(*objects)).out)
        return [(each["code"], each["field"]) for each in report["diagnostics"]], report

    return run


PARTIAL = {
    "Gateway": [*APPS, SHOP],
    "Service": [EDGE, SHOP],
    "Secret": [*APPS, edge(HTTPS), SHOP],
    "ConfigMap": [*APPS, manifest("v1", "ConfigMap", "app", data={"a": "b"}), EDGE, SHOP, backend_tls()],
    "ConfigMap in": [edge(HTTPS, tls={"frontend": {"default": {"validation": {"caCertificateRefs": [CA]}}}})],
    "ReferenceGrant": [*APPS, EDGE, on_edge("r", rule(backend("c", namespace="team")))],
    "Namespace team": [*APPS, edge(listener(allowedRoutes=BY_LABEL)), on_edge("r", rule("c"), namespace="team")],
    "Namespace": [edge(allowedListeners=BY_LABEL), api_object("ListenerSet", "more", "team", **LISTENER_SET)],
}


@pytest.mark.parametrize("lacking", PARTIAL)
def test_analyze_misses_only_in_complete_files_what_may_be_elsewhere(analyzed, lacking):
    found, report = analyzed(*PARTIAL[lacking])
    assert found == []
    assert any(f"the files hold no {lacking}" in note for note in report["notes"])
    assert analyzed(*PARTIAL[lacking], flags=["--complete"])[0]


def test_analyze_knows_the_labels_of_a_namespace_that_it_is_given(analyzed):
    namespace = manifest("v1", "Namespace", "team", None)
    assert analyzed(*PARTIAL["Namespace team"], namespace)[0] == [("Refused", "spec.parentRefs[0]")]


def test_analyze_leaves_a_certificate_to_cert_manager(analyzed):
    other = secret("other", {}, "book")
    assert [code for code, _ in analyzed(edge(HTTPS), other)[0]] == ["MissingSecret"]
    assert analyzed(annotated(edge(HTTPS), {"cert-manager.io/cluster-issuer": "acme"}), other)[0] == []


def test_analyze_counts_a_gateways_own_pods_and_service(analyzed):
    selector = {"matchLabels": {f"{GROUP}/gateway-name": "edge"}}
    policy = security("AuthorizationPolicy", "edge", selector=selector, rules=[{}])
    assert analyzed(*APPS, policy)[0] == [("NoPods", "spec.selector")]
    found, report = analyzed(*APPS, EDGE, policy)
    assert (found, report["summary"]["objects"]) == ([], len(APPS) + 2)


@pytest.mark.parametrize(
    "objects",
    [
        [edge(listener(hostname="*.${DOMAIN}")), SHOP],
        [edge(listener(hostname="*.test")), on_edge("r", rule("a"), hostnames=["${HOST}"])],
        [edge(listener(port="${PORT}")), api_route("r", rule("a"), parents=[parent(namespace="book", port=80)])],
        [EDGE, on_edge("r", rule(backend("a", "${PORT}", weight="${WEIGHT}"), match=prefix("${PATH}")))],
        [
            EDGE,
            on_edge("r", rule(backend("c", namespace="team"))),
            reference_grant("team", "HTTPRoute", "${NS}", "Service"),
        ],
    ],
)
def test_analyze_takes_placeholders_as_unknown(analyzed, objects):
    assert analyzed(*APPS, *objects)[0] == []


def test_analyze_is_silent_on_another_controllers_objects(analyzed):
    experimental = manifest("gateway.networking.x-k8s.io/v1alpha1", "XListenerSet", "more", spec=LISTENER_SET)
    objects = [*APPS, on_edge("r", rule("gone", typo=1)), experimental]
    assert {code for code, _ in analyzed(*objects, EDGE)[0]} == {"MissingHost", "UnknownField", "UnsupportedKind"}
    found, report = analyzed(*objects, edge(gatewayClassName="other", typo=1), OTHER_CLASS)
    assert (found, report["notes"]) == ([], [])
    found, report = analyzed(*objects, edge(gatewayClassName="other", typo=1))
    assert (found, report["notes"]) == ([], ["not checked, because the input has no GatewayClass other: Gateway edge"])


@pytest.mark.parametrize(
    ("api_version", "kind", "hint"),
    [
        (f"{GROUP}/v1", "HttpRoute", "did you mean HTTPRoute?"),
        (f"{GROUP}/v1", "Route", "did you mean"),
        (f"{GROUP}/v2", "HTTPRoute", f"use {GROUP}/v1"),
        ("networking.k8s.io/v1", "Gateway", f"use {GROUP}/v1"),
        ("gateway.network.k8s.io/v1", "HTTPRoute", f"use {GROUP}/v1"),
        ("gateway.networking.x-k8s.io/v1alpha1", "ListenerSet", f"use {GROUP}/v1"),
        (f"{GROUP}/v1", "VirtualService", "use networking.istio.io/v1"),
        (f"{GROUP}/v1alpha2", "BackendLBPolicy", "DestinationRule"),
        ("gateway.networking.x-k8s.io/v1alpha1", "XMesh", "remove it"),
    ],
)
def test_analyze_reports_a_wrong_or_unsupported_kind(analyzed, api_version, kind, hint):
    [diagnostic] = analyzed(manifest(api_version, kind, "a", spec={}))[1]["diagnostics"]
    assert hint in diagnostic["hint"]


def test_analyze_leaves_another_projects_httproute_alone(analyzed):
    assert analyzed(manifest("policy.linkerd.io/v1beta3", "HTTPRoute", "a", spec={}))[0] == []


@pytest.fixture
def diff(write):
    def run(before, after, *flags):
        files = "--base", write(*APPS, *before, name="old"), "-f", write(*APPS, *after, name="new")
        return json.loads(meshctl("diff", "-ojson", *files, *flags).out)

    return run


def texts(report):
    return [change["text"] for change in report["changes"] if change["workloads"] == ["book/edge-meshctl"]]


CROSSING = on_edge("shop", rule("a", backend("c", namespace="team")))
AT_80 = "*:80 from book/edge-meshctl:"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            [on_edge("r", rule("a"))],
            [on_edge("r", rule(backend("a", weight=9), "b"))],
            f"{AT_80} a:9080 100% -> a:9080 90%, b:9080 10%",
        ),
        (
            [CROSSING],
            [reference_grant("team", "HTTPRoute", "book", "Service")],
            f"{AT_80} a:9080 50%, an invalid backend 50% -> a:9080 50%, c:9080 50%",
        ),
        ([on_edge("r", rule("a"))], [backend_tls()], f"{AT_80} a:9080 100% -> a:9080 over TLS 100%"),
        (
            [edge(UDP), udp_route(1)],
            [udp_route(3)],
            "book/edge-meshctl, UDP port 53: a:53 50%, b:53 50% -> a:53 75%, b:53 25%",
        ),
    ],
)
def test_diff_says_what_changes_and_drains_nothing(diff, before, after, expected):
    report = diff([EDGE, *before], after)
    assert [text for text in texts(report) if "secret" not in text] == [expected]
    assert report["drains"] == []


def test_diff_says_what_a_backend_tls_policy_asks_for(diff):
    [text] = texts(diff([EDGE, SHOP, backend_tls()], [backend_tls("b.test")]))
    assert text.startswith("a:9080 over TLS from") and "SNI b.test" in text.partition("->")[2]


def test_diff_drains_the_listeners_that_go(diff):
    report = diff([edge(listener(), UDP, listener("more", 81)), udp_route(1)], [EDGE])
    drained = {drain["listener"] for drain in report["drains"] if "book/edge-meshctl" in drain["workloads"]}
    assert drained == {"0.0.0.0_81", "udp_0.0.0.0_53"}
    assert [change["object"]["kind"] for change in report["objects"]] == ["Gateway"]


def test_diff_shows_all_that_a_new_gateway_serves(diff):
    found = texts(diff([], [EDGE, SHOP]))
    assert {
        "book/edge-meshctl: proxy none -> gateway",
        "shop.test:80 from book/edge-meshctl: new rule: a:9080 100%",
    } < set(found)


def test_diff_tells_of_order_only_where_matches_overlap(diff):
    def with_path(path):
        return [
            EDGE,
            on_edge("r", rule("b", match=prefix(path)), *(rule("a", match=prefix(f"/{n}")) for n in range(9))),
        ]

    for path in ("/y", "/z", "/zz"):
        [text] = texts(diff(with_path("/x"), with_path(path)))
        assert text.endswith(f"match path is within /x -> path is within {path}")
    rules = [rule(name, match={"headers": [{"name": name, "value": "1"}]}) for name in "ab"]
    [text] = texts(diff([EDGE, on_edge("r", *rules)], [on_edge("r", *reversed(rules))]))
    assert "order of rules [header a is 1] [header b is 1] -> [header b is 1] [header a is 1]" in text


def test_diff_assumes_a_certificate_only_if_neither_side_can_show_it(diff):
    report = diff([edge(HTTPS), SHOP], [on_edge("shop", rule("b"), hostnames=["shop.test"])])
    assert texts(report) == ["shop.test:443 from book/edge-meshctl: a:9080 100% -> b:9080 100%"]
    assert "taken to hold valid certificates: Secret book/cert" in report["notes"][0]
    assert diff([edge(HTTPS), secret("other", {}, "book")], [edge(HTTPS)], "--prune")["notes"] == []


def test_diff_says_that_it_lacks_a_routes_gateway(diff):
    assert diff([], [SHOP])["notes"] == ["these are not in the input, and are taken not to exist: Gateway book/edge"]


def lines(settings):
    for setting in settings:
        yield setting["name"], setting["value"], (setting["source"] or {}).get("field")
        yield from lines(setting["settings"])


def test_describe_shows_a_gateway(write):
    rewriting = rule("a", filters=[a_filter("URLRewrite", hostname="a.test")], timeouts={"request": "2s"})
    objects = [
        edge(listener(hostname="*.test"), UDP, listener("own", 15001)),
        on_edge("shop", rewriting),
        on_edge("typo", rule("a"), section="htp"),
        udp_route(1),
    ]
    sections = json.loads(meshctl("describe", "gateway", "edge", "-ojson", "-f", write(*APPS, *objects)).out)[
        "sections"
    ]
    assert list(lines(sections["servers"])) == [
        ("80", "HTTP", "spec.listeners[0]"),
        ("hosts", "*.test", "spec.listeners[0].hostname"),
        ("HTTPRoute", "book/shop", "spec.parentRefs"),
        ("53", "UDP", "spec.listeners[1]"),
        ("UDPRoute", "book/dns", "spec.parentRefs"),
        ("15001", "closed", "spec.listeners[2]"),
    ]
    assert set(lines(sections["routes"])) > {
        ("timeout", "2s", "spec.rules[0].timeouts"),
        ("rewrite", "a.test", "spec.rules[0].filters[0]"),
        ("any datagram", "a.book:53 50%, b.book:53 50%", "spec.rules[0]"),
    }
    assert list(lines(sections["overruled"])) == [
        ("HTTPRoute", "Gateway book/edge has no listener named htp", "spec.parentRefs[0]")
    ]


def test_describe_shows_what_leads_to_a_service(write):
    in_mesh = api_route("b", rule("a"), parents=[service_parent("b")])
    file = write(*APPS, EDGE, SHOP, in_mesh, backend_tls())
    sections = json.loads(meshctl("describe", "svc/a", "-ojson", "-f", file).out)["sections"]
    assert [setting["name"] for setting in sections["incoming"]] == ["b.book:9080", "shop.test:80"]
    assert ("TLS from Gateways", "SIMPLE", "spec.validation") in lines(sections["ports"])
    assert "subset" not in meshctl("describe", "svc/a", "--from", "gateway/edge", "-f", file).out


def test_a_routing_test_enters_at_a_gateway(write):
    def case(url, **expect):
        return {"name": url, "request": {"url": url}, "expect": expect}

    def status(pod):
        cases = [
            case("https://shop.test/", pods=[pod]),
            case("https://no.test/", status=404),
            case("udp://dns.test:53", port=53),
        ]
        tests = manifest("meshctl.io/v1", "RoutingTest", "edge", spec={"from": "gateway/edge", "cases": cases})
        return meshctl("test", write(*APPS, edge(HTTPS, UDP), SHOP, udp_route(1), tests)).status

    assert (status("a"), status("b")) == (0, 1)


def test_render_and_proxy_config_show_udp_and_the_kind_of_a_route(write, tmp_path):
    file, dump = write(*APPS, edge(listener(), UDP), SHOP, udp_route(1)), tmp_path / "dump.json"
    dump.write_text(meshctl("render", "--proxy", "gateway/edge", "-f", file).out)

    def rows(*arguments):
        return [line.split() for line in meshctl("proxy-config", *arguments, "-f", dump).out.splitlines()[1:]]

    assert rows("listener", "--type", "udp") == [["0.0.0.0", "53", "UDP", "Cluster:", "udp|53"]]
    assert [row[0] for row in rows("cluster", "--port", "53")] == ["udp|53"]
    assert [row[-2:] for row in rows("route")] == [["shop.book", "(HTTPRoute)"]]


def test_the_dashboard_has_a_card_for_each_gateway(view):
    bound = edge(name="bound", bound_to="a")
    shown = view(
        *APPS, edge(listener(), UDP), bound, on_edge("shop", rule("a", "gone"), hostnames=["shop.test"]), udp_route(1)
    )
    gateways = {node.name: node for node in shown.nodes.values() if node.kind == "gateway"}
    assert gateways.keys() == {"edge-meshctl", "bound"}
    own = gateways["edge-meshctl"]
    assert (own.url, own.ports) == ("http://shop.test:80/", [53, 80])
    assert [[shown.nodes[share.to.node].name for share in each.shares] for each in own.rules] == [
        ["a", "invalid backends"],
        ["a", "b"],
    ]
    for url, ends in (("http://shop.test/", {"a", "invalid backends"}), ("udp://dns.test:53", {"a", "b"})):
        hops = answer(shown, Form(url))["hops"]
        assert {(start.node, shown.nodes[end.node].name) for start, end in hops} == {(own.id, name) for name in ends}


def test_beside_istio_only_analyze_takes_its_class(analyzed, write):
    objects = [
        *APPS,
        workload("istiod", {"app": "istiod"}, namespace="istio-system"),
        edge(gatewayClassName="istio"),
        on_edge("r", rule("gone")),
    ]
    for classes in ([], [api_object("GatewayClass", "istio", None, controllerName="istio.io/gateway-controller")]):
        assert analyzed(*objects, *classes)[0] == [("MissingHost", "spec.rules[0].backendRefs[0]")]
        assert "no running pod serves" in meshctl("describe", "gateway/edge", "-f", write(*objects, *classes)).err
