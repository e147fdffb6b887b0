"""Which Ingresses and backends are refused, and what then becomes of the requests around them."""

import pytest

from controlplane.config.keys import INGRESS
from controlplane.config.kubernetes.ingress import restricts_access
from tests.support.access import NAMES_INSIDE
from tests.support.compiled import Compiled
from tests.support.ingress_cases import LOOSE, services
from tests.support.objects import (
    annotated,
    backend,
    destination_rule,
    endpoint_slice,
    external_name,
    host_rule,
    ingress,
    ingress_class,
    manifest,
    path,
    pod,
    port,
    service,
    service_entry,
)
from tests.support.policies import mesh_settings
from tests.support.traced import answer_of, mesh_of, traced

NGINX, ALB, TRAEFIK = (f"{each}.ingress.kubernetes.io" for each in ("nginx", "alb", "traefik"))
BOTH = pytest.mark.parametrize("controller", ["meshctl.io/envoy", "meshctl.io/haproxy"])
PORTS = [port("http", 9080)]
BASE = [
    pod("edge", "10.244.0.61", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, "istio-system"),
    *services(),
    pod("one", "10.0.0.1", {"app": "one"}),
    pod("four", "10.0.0.4", {"app": "four"}, "other"),
    service("shop", namespace="other"),
]
BOOK = manifest("v1", "Namespace", "book", None, labels={"mesh": "yes"})
OPEN = ingress("open", host_rule("a.test", path("/", "one")), host_rule("b.test", path("/", "one")), created="2020")
RESTRICTING = f"""
    {NGINX}/whitelist-source-range {NGINX}/denylist-source-range {NGINX}/auth-url {NGINX}/auth-type
    {NGINX}/auth-tls-secret
    {NGINX}/configuration-snippet {NGINX}/server-snippet {NGINX}/enable-modsecurity ingress.kubernetes.io/auth-secret
    nginx.org/basic-auth-secret nginx.com/jwt-key nginx.org/location-snippets nginx.org/policies
    {TRAEFIK}/router.middlewares {TRAEFIK}/router.tls.options {TRAEFIK}/router.entrypoints
    haproxy.org/allow-list haproxy.org/deny-list haproxy.org/client-ca haproxy.org/backend-config-snippet
    haproxy-ingress.github.io/oauth haproxy-ingress.github.io/config-backend haproxy.router.openshift.io/ip_whitelist
    {ALB}/inbound-cidrs {ALB}/scheme {ALB}/security-groups {ALB}/mutual-authentication {ALB}/wafv2-acl-arn
    {ALB}/conditions.web appgw.ingress.kubernetes.io/use-private-ip konghq.com/plugins projectcontour.io/auth-type
    k8s.apisix.apache.org/blocklist-source-range k8s.apisix.apache.org/plugin-config-name zalando.org/skipper-filter
    ingress.pomerium.io/allowed_domains ingress.pomerium.io/allow_any_authenticated_user custom.example/auth-url
""".split()
HARMLESS = {
    f"{NGINX}/rewrite-target": "/",
    f"{NGINX}/limit-whitelist": "10.0.0.0/8",
    f"{NGINX}/cors-allow-methods": "GET",
    f"{NGINX}/enable-global-auth": "false",
    f"{NGINX}/whitelist-source-range": "0.0.0.0/0, ::/0",
    f"{ALB}/scheme": "internet-facing",
    f"{ALB}/auth-type": "none",
    f"{ALB}/ssl-policy": "x",
    f"{TRAEFIK}/router.entrypoints": "web,websecure",
    "k8s.apisix.apache.org/upstream-scheme": "http",
    "helm.sh/resource-policy": "keep",
    "example.com/author": "me",
}


def test_annotations_that_restrict_access_are_told_from_the_rest():
    assert [name for name in RESTRICTING if not restricts_access(name, "x")] == []
    assert [name for name, value in HARMLESS.items() if restricts_access(name, value)] == []


def answers(folder, controller, objects, *urls):
    mesh = mesh_of(folder, *BASE, ingress_class("mesh", controller), *objects)
    return [answer_of(traced(mesh, f"http://{url}")) for url in urls]


def restricted(*paths, annotation="auth-url", **more):
    written = ingress("restricted", host_rule("a.test", *paths), **{"created": "2025", **more})
    return annotated(written, {f"{NGINX}/{annotation}": "x"})


@BOTH
@pytest.mark.parametrize(
    ("written", "rest_of_host"),
    [
        (restricted(path("/admin", "one")), "one"),
        (restricted(path("/admin", "one", LOOSE)), "one"),
        (restricted(path("/admin/*", "one", LOOSE)), "one"),
        (restricted(path("/(admin|root)/.*", "one", LOOSE)), 503),
        (restricted(path("/admin/?(.*)", "one", LOOSE)), 503),
        (restricted(path("/x", "one"), annotation="auth-tls-secret"), 503),
        (restricted(), 503),
    ],
)
def test_restricted_requests_reach_no_other_rule(controller, written, rest_of_host, tmp_path):
    found = answers(tmp_path, controller, [OPEN, written], "a.test/admin/users", "a.test/", "b.test/admin/users")
    assert found == [503, rest_of_host, "one"]


@BOTH
def test_nor_a_default_backend(controller, tmp_path):
    fallback = ingress("fallback", host_rule("a.test", path("/x", "one")), defaultBackend=backend("one"))
    assert answers(tmp_path, controller, [fallback, restricted(annotation="server-snippet")], "a.test/") == [503]
    assert answers(tmp_path, controller, [restricted(defaultBackend=backend("one"))], "c.test/") == [503]


def test_an_annotation_closes_nothing_of_an_older_namespace(tmp_path):
    theirs = restricted(path("/admin", "four"), annotation="server-snippet", namespace="other")
    assert answers(tmp_path, "meshctl.io/envoy", [OPEN, theirs], "a.test/", "a.test/admin") == ["one", "one"]


@BOTH
def test_both_ingresses_are_told_and_trace_names_the_annotation(controller, tmp_path):
    objects = (
        *BASE,
        ingress_class("mesh", controller),
        OPEN,
        restricted(path("/x", "one"), annotation="auth-tls-secret"),
    )
    assert Compiled(*objects).problems() == [
        ("Refused", "spec.rules[0].http.paths[0]"),
        ("Refused", f"metadata.annotations.{NGINX}/auth-tls-secret"),
    ]
    for url in ("http://a.test/", "http://a.test/x"):
        [outcome] = traced(mesh_of(tmp_path, *objects), url).outcomes
        assert "auth-tls-secret of Ingress book/restricted" in outcome.cause.text + outcome.cause.hint


def is_refused(*objects, controller="meshctl.io/envoy"):
    written = ingress("a", defaultBackend=backend("alias"))
    problems = Compiled(*BASE, ingress_class("mesh", controller), written, *objects).diagnostics()
    return any(each.code == "Refused" and each.subject.is_a(INGRESS) for each in problems)


@pytest.mark.parametrize("name", [*NAMES_INSIDE, "SHOP.Other.SVC", "one.book.svc", "ip-10-0-0-4.ec2.internal"])
def test_an_external_name_inside_the_cluster_is_refused(name):
    assert is_refused(external_name("alias", name, PORTS))


def test_a_name_is_inside_once_the_resolver_would_find_it_there():
    alias, namespace = external_name("alias", "api.example.dev", PORTS), manifest("v1", "Namespace", "dev", None)
    assert not is_refused(alias, namespace)
    assert is_refused(alias, namespace, service("example", namespace="dev"))
    assert is_refused(alias, namespace, mesh_settings(discoverySelectors=[{"matchLabels": {"mesh": "yes"}}]), BOOK)
    assert is_refused(alias, service("dev", "None", namespace="istio-system"))


def test_a_service_entry_or_a_destination_rule_does_not_lead_back_in():
    def entry(**spec):
        return service_entry("a", "a.test", ports=[(9080, "HTTP")], namespace="other", **spec)

    alias = external_name("alias", "a.test", PORTS)
    assert not is_refused(alias, entry(endpoints=["192.0.2.1"]))
    assert is_refused(alias, entry(endpoints=["10.0.0.4"]))
    assert is_refused(alias, entry(endpoints=["192.0.2.1"], location="MESH_INTERNAL"))
    assert is_refused(alias, entry(endpoints=["shop.other.svc"], resolution="DNS"))
    mutual = {"tls": {"mode": "ISTIO_MUTUAL"}}
    assert is_refused(alias, destination_rule("all", host="*.local", namespace="istio-system", trafficPolicy=mutual))


@BOTH
def test_nor_does_an_endpoint_slice(controller):
    def with_endpoint(address, **more):
        written = endpoint_slice("alias", "alias", PORTS, [{"addresses": [address], **more}])
        return is_refused(service("alias", selector=None), written, controller=controller)

    assert with_endpoint("10.0.0.4") and with_endpoint("10.96.8.4")
    assert with_endpoint("10.0.0.4", targetRef={"kind": "Pod", "name": "one"})
    assert not with_endpoint("10.0.0.4", targetRef={"kind": "Pod", "name": "just-deleted"})
    assert not with_endpoint("10.0.0.1") and not with_endpoint("192.0.2.1")
