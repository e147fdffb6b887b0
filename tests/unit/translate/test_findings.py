"""Findings that span objects. Each mistake is paired with the nearest config that works, which must be quiet."""

import pytest

from tests.support.compiled import Compiled
from tests.support.findings import BASE, V1, path, rules, said
from tests.support.objects import (
    destination_rule,
    gateway,
    istio,
    pod,
    port,
    route,
    secret,
    security,
    server,
    service,
    to,
    virtual_service,
)
from tests.support.policies import authentication, mesh_settings, policy, rule

A = "a.book.svc.cluster.local"
V2 = V1 | {"version": "v2"}
ROOT = "istio-system"
OLD = "2020-01-01T00:00:00Z"
NEW = "2021-01-01T00:00:00Z"
PLAIN = {"trafficPolicy": {"tls": {"mode": "DISABLE"}}}
OWN_TLS = {"mode": "SIMPLE", "credentialName": "key"}
DESTINATION = "route[0].destination"


def at_edge(name, *http, **more):
    return virtual_service(name, *http, **{"hosts": ["shop.test"], "gateways": ["front"], **more})


def passing(*names, host="a"):
    return route(host, match=[{"sniHosts": list(names)}])


def delegating(name="inner", **more):
    return rules({"delegate": {"name": name}, **more})


def delegate(*http, **more):
    return virtual_service("inner", *http, hosts=[], **more)


def client_tls(mode, host="a", name=None, tls=None, **more):
    return destination_rule(name or host, host=host, trafficPolicy={"tls": {"mode": mode, **(tls or {})}}, **more)


def peers(mode, name="peers", labels=None, **more):
    selector = {"selector": {"matchLabels": labels}} if labels else {}
    return security("PeerAuthentication", name, mtls={"mode": mode}, **selector, **more)


def port_level(number):
    return peers("STRICT", labels={"app": "a"}, portLevelMtls={str(number): {"mode": "DISABLE"}})


def deny(*written, app="a", **more):
    return policy("deny", *written, app=app, action="DENY", **more)


def entry(name="api", host="api.test", protocol="HTTP", **more):
    ports = [{"name": "main", "number": 9000, "protocol": protocol}]
    return istio("ServiceEntry", name, **{"hosts": [host], "ports": ports, "resolution": "DNS", **more})


def sidecar(name="default", *hosts, labels=None, **more):
    selector = {"workloadSelector": {"labels": labels}} if labels else {}
    return istio("Sidecar", name, egress=[{"hosts": list(hosts) or ["./*"]}], **selector, **more)


def machine(address="10.1.0.1", app="a", **more):
    return istio("WorkloadEntry", "vm", address=address, labels={"app": app}, **more)


def originating(**more):
    return client_tls("SIMPLE", "api.test", "api", {"credentialName": "ca", "insecureSkipVerify": True}, **more)


def mutual(**more):
    return client_tls("MUTUAL", "api.test", "api", {"credentialName": "key"}, **more)


def picking(**labels):
    return {"workloadSelector": {"matchLabels": labels}}


def asking(kind):
    provider = {"name": "p", kind: {"service": "web.book.svc.cluster.local", "port": 9080}}
    custom = policy("x", rule(paths=["/a"]), app="a", action="CUSTOM", provider={"name": "p"})
    return [mesh_settings(extensionProviders=[provider]), custom]


VIP = ["240.0.0.1"]
PASSED_ON = entry(protocol="TCP", resolution="NONE")

# The code, the field, a part of the message or hint, the mistake, and what works.
CASES = {
    "tcp destination": (
        "MissingHost", f"tcp[0].{DESTINATION}.host", "connections are closed",
        [rules(tcp=[route("b")])], [rules(tcp=[route("a")])],
    ),
    "tls destination": (
        "MissingPort", f"tls[0].{DESTINATION}.port", "no port 443",
        [service("b", ports=[port("http", 1), port("http-2", 2)]), rules(tls=[passing(A, host="b")])],
        [rules(tls=[passing(A)])],
    ),
    "mirror": (
        "MissingSubset", "http[0].mirror.subset", "did you mean v1?",
        [rules(route("a", mirror={"host": "a", "subset": "v11"}))],
        [rules(route("a", mirror={"host": "a", "subset": "v1"}))],
    ),
    "host that is not exported": (
        "MissingHost", f"http[0].{DESTINATION}.host", "api is not exported to gateways in istio-system",
        [entry(exportTo=["."]), at_edge("x", route("api.test"))], [entry(), at_edge("x", route("api.test"))],
    ),
    "host that other callers lack": (
        "MissingHost", f"http[0].{DESTINATION}.host", "proxies in other namespaces",
        [entry(exportTo=["."]), rules(route("api.test"))],
        [entry(exportTo=["."]), virtual_service("api", route("api.test"), hosts=["api.test"])],
    ),
    "subset that a gateway lacks": (
        "MissingSubset", f"http[0].{DESTINATION}.subset", "DestinationRule book/a has the subset",
        [destination_rule("a", "v1", exportTo=["."]), at_edge("x", route("a", "v1"))], [at_edge("x", route("a", "v1"))],
    ),
    "subset for some callers": (
        "MissingSubset", f"http[0].{DESTINATION}.subset", "does not apply to all proxies in book",
        [destination_rule("a", "v1", **picking(app="web")), rules(route("a", "v1"), exportTo=["."])],
        [
            destination_rule("a", "v1", **picking(app="web")),
            rules(route("a", "v1", match=[{"sourceLabels": {"app": "web"}}]), exportTo=["."]),
        ],
    ),
    "rules hidden from their gateway": (
        "NoEffect", "exportTo", "add istio-system",
        [at_edge("x", route("a"), exportTo=["."])], [at_edge("x", route("a"), exportTo=["istio-system"])],
    ),
    "section without a port": (
        "NoEffect", "tcp", "no port or server",
        [virtual_service("web", tcp=[route("web")])], [virtual_service("web", tcp=[route("web")], hosts=["*.test"])],
    ),
    "section for the gateway alone": (
        "NoEffect", "http", "no port or server",
        [entry(protocol="TLS"), rules(route("web"), hosts=["api.test"])],
        [entry(protocol="TLS"), rules(route("web"), hosts=["api.test"], gateways=["mesh", "front"])],
    ),
    "tcp match on an http port": (
        "NoEffect", "tcp[0].match[0].port", "port 80",
        [rules(tcp=[route("a", match=[{"port": 80}])])], [rules(tcp=[route("a", match=[{"port": 9000}])])],
    ),
    "delegate": (
        "MissingDelegate", "http[0].delegate", "there is no VirtualService book/inner",
        [delegating()], [delegating(), delegate(route("a"))],
    ),
    "delegate with hosts": (
        "MissingDelegate", "http[0].delegate", "has hosts",
        [delegating("web"), virtual_service("web", route("web"))], [virtual_service("web", route("web"))],
    ),
    "delegate of a delegate": (
        "MissingDelegate", "http[0].delegate", "cannot delegate",
        [delegating(), delegate({"delegate": {"name": "inner"}})], [],
    ),
    "unused delegate": ("NoEffect", "hosts", "no VirtualService delegates", [delegate(route("a"))], []),
    "delegate's port": (
        "MissingPort", f"http[0].{DESTINATION}.port", "no port 80",
        [service("b", ports=[port("http", 1), port("http-2", 2)]), delegating(), delegate(route("b"))],
        [delegating(), delegate(route("web"))],
    ),
    "delegate outside its root": (
        "Conflict", "http[0].match", "VirtualService book/a",
        [delegating(match=[{"uri": {"prefix": "/a"}}]), delegate(path(prefix="/b"))],
        [delegating(match=[{"uri": {"prefix": "/a"}}]), delegate(path(prefix="/a/b"))],
    ),
    "shadowed rule": (
        "ShadowedRule", "http[1]", "http[0] comes first",
        [rules(route("a"), path(prefix="/a"))], [rules(path(prefix="/a"), route("a"))],
    ),
    "shadowed match": (
        "ShadowedRule", "http[1].match[1]", "this match",
        [rules(path(prefix="/a"), route("a", match=[{"uri": {"exact": "/b"}}, {"uri": {"exact": "/a/b"}}]))],
        [rules(route("a", match=[{"uri": {"prefix": "/a"}}, {"uri": {"exact": "/a/b"}}]))],
    ),
    "shadowed by a delegate": (
        "ShadowedRule", "http[1]", "http[0] of VirtualService book/inner",
        [rules({"delegate": {"name": "inner"}}, path(exact="/a")), delegate(path(prefix="/a"))],
        [rules({"delegate": {"name": "inner"}}, path(exact="/b")), delegate(path(prefix="/a"))],
    ),
    "shadowed on a gateway": (
        "ShadowedRule", "http[0]", "for shop.test: http[0] of VirtualService book/z",
        [at_edge("z", path(prefix="/a"), created=OLD), at_edge("x", path(prefix="/a/b"), created=NEW)],
        [at_edge("z", route("web"), created=OLD), at_edge("x", path(prefix="/a/b"), created=NEW)],
    ),
    "second catch-all on a gateway": (
        "ShadowedRule", "http[0]", "VirtualService book/x",
        [at_edge("x", route("web")), at_edge("y", route("web"))],
        [at_edge("x", route("web")), at_edge("y", route("web"), hosts=["other.test"])],
    ),
    "shadowed tcp rule": (
        "ShadowedRule", "tcp[1]", "tcp[0]",
        [rules(tcp=[route("a"), route("a", match=[{"port": 9000}])])],
        [rules(tcp=[route("a", match=[{"port": 9000}]), route("a")])],
    ),
    "tls rule shadowed by another object": (
        "ShadowedRule", "tls[0]", "tls[0] of VirtualService book/a",
        [rules(tls=[passing(A)]), virtual_service("b", hosts=["a"], tls=[passing(A)])],
        [rules(hosts=["*.local"], tls=[passing("*.local")]), virtual_service("b", hosts=["a"], tls=[passing(A)])],
    ),
    "two objects for a host": (
        "Conflict", "hosts", "VirtualService book/a",
        [rules(path(prefix="/a")), virtual_service("b", path(prefix="/b"), hosts=["a"])],
        [
            rules(route("a", match=[{"sourceNamespace": "x"}])),
            virtual_service("b", route("a", match=[{"sourceNamespace": "y"}]), hosts=["a"]),
        ],
    ),
    "subset in use": (
        "NoPods", "subsets[0].labels", "VirtualService book/a",
        [destination_rule("a", "v2"), rules(route("a", "v2"))],
        [destination_rule("a", "v2"), rules(route("a", "v2")), pod("a-2", "10.0.0.9", V2, ready=False)],
    ),
    "subset not in use": (
        "EmptySubset", "subsets[1].labels", "version=v2",
        [destination_rule("a", "v1", "v2"), rules({"route": [to("a", "v1", weight=1), to("a", "v2")]})],
        [destination_rule("a", "v1", "v2"), istio("WorkloadEntry", "vm", address="10.1.0.1", labels=V2)],
    ),
    "gateway's selector": (
        "NoPods", "selector", "istio=ingress",
        [gateway("x", selector={"istio": "ingress"})], [gateway("x", selector={"app": "legacy"})],
    ),
    "rule's selector": (
        "NoPods", "workloadSelector", "the callers",
        [destination_rule("web", **picking(app="b"))], [destination_rule("web", **picking(app="a"))],
    ),
    "policy's selector": ("NoPods", "selector", "app=b", [policy("x", app="b")], [policy("x", app="a")]),
    "mesh-wide selector": (
        "NoPods", "selector", "app=b",
        [authentication("x", app="b", namespace=ROOT)], [authentication("x", app="a", namespace=ROOT)],
    ),
    "selector in the root namespace": (
        "NoPods", "selector", "applies only there",
        [peers("STRICT", labels={"app": "a"}, namespace=ROOT)], [peers("STRICT", labels={"app": "a"})],
    ),
    "two wildcard rules": (
        "Conflict", "trafficPolicy", "DestinationRule book/x",
        [client_tls("DISABLE", "*.test", "x"), client_tls("DISABLE", "*.test", "y")],
        [client_tls("DISABLE", "*.test", "x"), client_tls("DISABLE", "*.test", "y", **picking(app="a"))],
    ),
    "rule exported in vain": (
        "NoEffect", "exportTo", "move the DestinationRule to book",
        [destination_rule("x", host=A, namespace="team", exportTo=["other"])],
        [destination_rule("x", host=A, exportTo=["other"])],
    ),
    "port-level settings": (
        "MissingPort", "trafficPolicy.portLevelSettings", "no port 8000",
        [destination_rule("a", trafficPolicy={"portLevelSettings": [{"port": {"number": 8000}}]})],
        [destination_rule("a", trafficPolicy={"portLevelSettings": [{"port": {"number": 80}}]})],
    ),
    "client's Secret": (
        "MissingSecret", "trafficPolicy.tls", "there is no Secret book/key",
        [entry(), mutual(**picking(app="a"))], [entry(), originating(**picking(app="a"))],
    ),
    "gateway's client Secret": (
        "MissingSecret", "trafficPolicy.tls", "there is no Secret istio-system/key",
        [entry(), mutual(), at_edge("x", route("api.test")), secret("key", {}, "book")],
        [entry(), originating(), at_edge("x", route("api.test"))],
    ),
    "Secret that no sidecar may read": (
        "MissingSecret", "trafficPolicy.tls", "add a workloadSelector", [entry(), originating()], [],
    ),
    "plain text to STRICT": (
        "TlsMismatch", "trafficPolicy.tls", "mode STRICT",
        [peers("STRICT"), client_tls("DISABLE")], [peers("STRICT"), client_tls("DISABLE", "legacy")],
    ),
    "mutual TLS to DISABLE": (
        "TlsMismatch", "trafficPolicy.tls", f"{A}:80 have the PeerAuthentication mode DISABLE",
        [port_level(8000), client_tls("ISTIO_MUTUAL")], [port_level(8000), client_tls("ISTIO_MUTUAL", "web")],
    ),
    "mutual TLS to no sidecar": (
        "TlsMismatch", "trafficPolicy.tls", "no sidecar",
        [client_tls("ISTIO_MUTUAL", "legacy")], [client_tls("ISTIO_MUTUAL", "*.local", "all")],
    ),
    "wildcard's mode": (
        "TlsMismatch", "trafficPolicy.tls", "web.book",
        [peers("STRICT"), client_tls("DISABLE", "*.local", "all")],
        [peers("STRICT"), client_tls("DISABLE", "*.local", "all"), destination_rule("web")],
    ),
    "subset's mode": (
        "TlsMismatch", "subsets[0].trafficPolicy.tls", "mode STRICT",
        [peers("STRICT"), destination_rule("a", subsets=[{"name": "v1", **PLAIN}])],
        [
            pod("a-2", "10.0.0.9", {"app": "a", "old": "yes"}),
            client_tls("ISTIO_MUTUAL", subsets=[{"name": "old", "labels": {"old": "yes"}, **PLAIN}]),
        ],
    ),
    "mutual TLS to a plain gateway": (
        "TlsMismatch", "trafficPolicy.tls", "plain HTTP",
        [
            service("out", ports=[port("http", 80)], namespace=ROOT, selector={"istio": "ingressgateway"}),
            client_tls("ISTIO_MUTUAL", "out.istio-system.svc.cluster.local", "out"),
        ],
        [
            service("out", ports=[port("http", 80)], namespace=ROOT, selector={"istio": "ingressgateway"}),
            client_tls("ISTIO_MUTUAL", "out.istio-system.svc.cluster.local", "out"),
            gateway("front", server("*", protocol="HTTPS", tls={"mode": "ISTIO_MUTUAL"})),
        ],
    ),
    "port-level mutual TLS": (
        "ServicePortInPolicy", "portLevelMtls.80", "Service book/a, which leads it to 8000",
        [port_level(80)], [port_level(8000)],
    ),
    "policy's port": (
        "ServicePortInPolicy", "rules[1]", "leads it to 8000",
        [policy("x", {}, rule(ports=["80"]), app="a")], [policy("x", rule(ports=["8000", "15020"]), app="a")],
    ),
    "two modes for a pod": (
        "Conflict", "", "PeerAuthentication book/x is also for pods with app=a,version=v1",
        [peers("STRICT", "x", {"app": "a"}), peers("DISABLE", "y", {"version": "v1"})],
        [peers("STRICT", "w"), peers("STRICT", "x", {"app": "web"}), peers("DISABLE", "y", {"version": "v1"})],
    ),
    "DENY of a path": (
        "DeniesTcp", "rules[0]", "port 8443, 9000",
        [deny(rule(paths=["/admin"]))], [deny(rule(paths=["/admin"], ports=["8000"]), rule(ports=["9000"]))],
    ),
    "mesh-wide DENY of a header": (
        "DeniesTcp", "rules[0]", "9000",
        [deny(rule(when=("request.headers[x]", "y")), app=None, namespace=ROOT)],
        [deny(rule(when=("request.headers[x]", "y")), app="web")],
    ),
    "DENY on a gateway": (
        "DeniesTcp", "rules[0]", "port 1",
        [deny(rule(methods=["PUT"]), app=None, namespace=ROOT), gateway("db", server("*", number=1, protocol="TCP"))],
        [deny(rule(methods=["PUT"]), dry_run="true")],
    ),
    "provider that cannot judge TCP": (
        "DeniesTcp", "rules[0]", "9000",
        asking("envoyExtAuthzHttp"), [*asking("envoyExtAuthzGrpc"), service("web", ports=[port("grpc", 9080)])],
    ),
    "entry for a Service's host": ("Conflict", "hosts", "Service book/a", [entry(host=A)], [entry()]),
    "entries that cannot merge": (
        "Conflict", "ports[0]", "ServiceEntry book/api",
        [entry(), entry("b", resolution="NONE")], [entry(), entry("b")],
    ),
    "entries that disagree on a port": (
        "Conflict", "ports[0]", "ServiceEntry book/api", [entry(), entry("b", protocol="TLS")], [],
    ),
    "entries in two namespaces": (
        "Conflict", "hosts", "used outside team",
        [entry(), entry(namespace="team", protocol="TLS")],
        [entry(), entry(namespace="team", protocol="TLS", exportTo=["."]), entry(namespace="third")],
    ),
    "TCP entries without addresses": (
        "Conflict", "ports", "ServiceEntry book/api takes the connections to port 9000 of every address",
        [PASSED_ON, entry("b", "b.test", "TCP")],
        [PASSED_ON, entry("b", "b.test", "TCP", addresses=["240.0.0.1"]), entry("c", "c.test", "TLS")],
    ),
    "TCP entries in two namespaces": (
        "Conflict", "addresses", "ServiceEntry book/api",
        [entry(protocol="TCP", addresses=VIP), entry("b", "b.test", "TCP", namespace="team", addresses=VIP)],
        [
            entry(protocol="TCP", addresses=VIP),
            entry("b", "b.test", "TCP", namespace="team", addresses=VIP),
            sidecar(namespace=ROOT),
        ],
    ),
    "TCP entry with two hosts": (
        "Conflict", "ports", "one of the hosts",
        [entry(protocol="TCP", hosts=["a.test", "b.test"])],
        [entry(protocol="TCP", hosts=["a.test", "b.test"], resolution="NONE")],
    ),
    "entry with a Service's address": (
        "Conflict", "addresses", "Service book/a",
        [entry(protocol="TCP", addresses=["10.96.0.1"])], [entry(protocol="TCP", addresses=["10.96.0.2"])],
    ),
    "entry's selector": (
        "NoPods", "workloadSelector", "app=vm",
        [entry(workloadSelector={"labels": {"app": "vm"}})],
        [entry(workloadSelector={"labels": {"app": "vm"}}), machine("vm.test", "vm")],
    ),
    "machine that nothing selects": ("NoEffect", "labels", "selects", [machine(app="vm")], [machine()]),
    "machine with a name": ("NoEffect", "address", "Service book/a", [machine("vm.test")], []),
    "machine's port": ("MissingPort", "ports.htp", "htp", [machine(ports={"htp": 1})], [machine(ports={"http": 1})]),
    "two default Sidecars": (
        "Conflict", "workloadSelector", "Sidecar book/x",
        [sidecar("x"), sidecar("y")], [sidecar("x"), sidecar("y", labels={"app": "a"}), sidecar(namespace=ROOT)],
    ),
    "two Sidecars for a pod": (
        "Conflict", "workloadSelector", "Sidecar book/x is also for pods with app=a,version=v1",
        [sidecar("x", labels={"app": "a"}), sidecar("y", labels={"version": "v1"})],
        [sidecar("x", labels={"app": "web"}), sidecar("y", labels={"version": "v1"})],
    ),
    "Sidecar's selector": ("NoPods", "workloadSelector", "app=b", [sidecar(labels={"app": "b"})], []),
    "import by a short name": (
        "MissingHost", "egress[0].hosts", f"write book/{A}",
        [sidecar("x", "./a")], [sidecar("x", f"./{A}", "*/*.local", "istio-system/*", "~/*")],
    ),
    "import of a namespace": (
        "MissingHost", "egress[0].hosts", "team/* imports nothing",
        [sidecar("x", "team/*")],
        [sidecar("x", "team/*"), virtual_service("x", route(A), hosts=["x.test"], namespace="team")],
    ),
    "import of what is private": (
        "MissingHost", "egress[0].hosts", "exportTo of ServiceEntry team/api",
        [sidecar("x", "*/api.test"), entry(namespace="team", exportTo=["."])],
        [sidecar("x", "*/api.test"), entry(namespace="team")],
    ),
    "egress proxy": (
        "MissingPort", "outboundTrafficPolicy.egressProxy.port", "unknown hosts",
        [sidecar(outboundTrafficPolicy={"mode": "ALLOW_ANY", "egressProxy": to("a", port=1)["destination"]})],
        [sidecar(outboundTrafficPolicy={"mode": "ALLOW_ANY", "egressProxy": to("a", port=9000)["destination"]})],
    ),
    "Sidecar's Secret": (
        "MissingSecret", "ingress[0].tls", "Secret book/key",
        [sidecar(labels={"app": "a"}, ingress=[{"port": {"number": 1, "protocol": "HTTPS"}, "tls": OWN_TLS}])], [],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("code", "field", "words", "mistake", "working"), CASES.values(), ids=CASES)
def test_a_mistake_is_found_and_its_remedy_is_quiet(code, field, words, mistake, working):
    [found] = said(*mistake)
    assert (found.code, found.field) == (code, f"spec.{field}".rstrip("."))
    assert words in f"{found.message} {found.hint}"
    assert said(*working) == []


def test_findings_follow_changes_as_a_fresh_compile_would():
    compiled, objects = Compiled(*BASE), [*BASE]
    for *_, mistake, working in CASES.values():
        for step in (mistake, working):
            compiled.apply(*step)
            objects += step
    assert list(compiled.compiler.diagnostics()) == list(Compiled(*objects).compiler.diagnostics())


def test_pod_churn_costs_the_same_however_many_rules_there_are():
    def runs(count):
        many = [virtual_service(f"r{n}", route("a", "v1"), hosts=[f"{n}.test"]) for n in range(count)]
        many += [policy(f"p{n}", rule(paths=["/a"], ports=["8000"]), app="a", action="DENY") for n in range(count)]
        compiled = Compiled(*BASE, *many, client_tls("ISTIO_MUTUAL", name="tls"), port_level(7), sidecar(labels=V1))
        before = compiled.compiler.db.runs
        compiled.apply(pod("a-2", "10.0.0.9", V1))
        compiled.apply(delete=[pod("a-1", "10.0.0.1", V1)])
        return compiled.compiler.db.runs - before

    assert runs(1) == runs(30)
