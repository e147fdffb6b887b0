"""The pods, Services and names that stay the same while rules are generated around them."""

from typing import NamedTuple

from tests.support.objects import annotated, external_name, manifest, port, service


class Member(NamedTuple):
    name: str
    number: int
    labels: dict
    namespace: str = "book"
    proxy: str | None = "sidecar"
    is_ready: bool = True

    @property
    def address(self):
        return f"10.244.0.{self.number}"

    @property
    def node(self):
        return {"reviews-v2": "node-b", "shop-v2": "node-b", "ratings-v1": "node-c"}.get(self.name, "node-a")


def _labels(app, version, locality):
    return {"app": app, "version": version, "istio-locality": locality}


PODS = (
    Member("productpage-v1", 11, _labels("productpage", "v1", "north.a")),
    Member("reviews-v1", 21, _labels("reviews", "v1", "north.a")),
    Member("reviews-v2", 22, _labels("reviews", "v2", "north.b")),
    Member("reviews-v3", 23, _labels("reviews", "v3", "south.a"), proxy=None),
    Member("reviews-v4", 24, _labels("reviews", "v4", "south.a"), proxy=None, is_ready=False),
    Member("ratings-v1", 31, _labels("ratings", "v1", "south.a")),
    Member("shop-v2", 41, _labels("shop", "v2", "north.b"), "other"),
    Member("legacy-v1", 51, _labels("legacy", "v1", "north.a"), proxy=None),
    Member("ingress", 61, {"app": "ingress", "istio": "ingressgateway"}, "istio-system", "gateway"),
    Member("egress", 62, {"app": "egress", "istio": "egressgateway"}, "istio-system", "gateway"),
)
NODES = tuple(manifest("v1", "Node", name, None) for name in sorted({pod.node for pod in PODS}))
APPLICATION_PORTS = (80, 443, 7000, 7070, 8080, 8443, 9000, 9080, 9999)
# Servers outside the mesh. Any name that nothing in the mesh defines resolves to the first.
ELSEWHERE = ("10.244.9.1", "10.244.9.2", "10.244.9.3")
FOREIGN_NAMES = ("api.example.test", "db.example.test", "www.partner.test", "a.wild.test", "b.a.wild.test")
EDGE_NAMES = ("shop.example.test", "books.example.test", "a.books.example.test", "other.test")

_HTTP, _TCP, _UNNAMED = port("http", 9080), port("tcp", 9000), port("unnamed", 7000)
_REVIEWS = [_HTTP, port("http-web", 80, "web"), _TCP, port("tls", 443, 8443), _UNNAMED, port("http2", 7070)]
_EDGE = [port("http", 80, 18080), port("https", 443, 18443), port("tcp", 9000, 19000)]
SERVICES = (
    service("productpage", "10.96.0.10"),
    service("reviews", "10.96.0.20", _REVIEWS),
    service("ratings", "10.96.0.30", [_HTTP, _TCP]),
    service("shop", "10.96.0.40", [_HTTP, _TCP, _UNNAMED], "other"),
    service("reviews", "10.96.0.41", namespace="other", selector={"app": "shop"}),
    service("legacy", "10.96.0.50", [_HTTP, _TCP]),
    service("empty", "10.96.0.70", [_HTTP, _TCP]),
    service("local", "10.96.0.71", [_HTTP, _TCP], selector={"app": "reviews"}, internalTrafficPolicy="Local"),
    annotated(
        service("near", "10.96.0.72", [_HTTP, _TCP], selector={"app": "reviews"}),
        {"networking.istio.io/traffic-distribution": "PreferSameNode"},
    ),
    service("members", "None", [_HTTP, _TCP], selector={"app": "reviews"}),
    external_name("alias", "ratings.book.svc.cluster.local"),
    external_name("partner", "www.partner.test", [port("http", 80)]),
    service("ingress", "10.96.0.61", _EDGE, "istio-system"),
    service("egress", "10.96.0.62", _EDGE, "istio-system"),
)


def full_name(manifest):
    return "{name}.{namespace}.svc.cluster.local".format(**manifest["metadata"])


BY_HOST = {full_name(each): each for each in SERVICES}


def ports_of(host):
    return [each["port"] for each in BY_HOST[host]["spec"]["ports"]] or [9080, 9000]


def ready_pods(manifest):
    wanted, namespace = manifest["spec"].get("selector", {"": ""}).items(), manifest["metadata"]["namespace"]
    return [pod for pod in PODS if pod.is_ready and pod.namespace == namespace and wanted <= pod.labels.items()]


def addresses_of(name, namespace):
    """What a cluster's DNS answers to a pod of this namespace."""
    name = name.lower()
    suffixes = ("", f".{namespace}.svc.cluster.local", ".svc.cluster.local", ".cluster.local")
    candidates = [name[:-1]] if name.endswith(".") else [name + suffix for suffix in suffixes]
    found = next((BY_HOST[each] for each in candidates if each in BY_HOST), None)
    if found is None:
        return [name if name.replace(".", "").isdigit() else ELSEWHERE[0]]
    if target := found["spec"].get("externalName"):
        return addresses_of(target, namespace)
    address = found["spec"]["clusterIP"]
    return [pod.address for pod in ready_pods(found)] if address == "None" else [address]


def _pools():
    """Each Service's pods, for each range of callers that has others."""
    for each in SERVICES:
        if each["spec"].get("internalTrafficPolicy") == "Local":
            for caller in PODS:
                yield each, caller.address, [pod for pod in ready_pods(each) if pod.node == caller.node]
        else:
            yield each, "0.0.0.0/0", ready_pods(each)


def kube_proxy_rules():
    """For iptables-restore: a cluster IP leads to a random ready pod, and otherwise refuses the connection."""
    lines = ["*nat"]
    for each, source, pods in _pools():
        address = each["spec"].get("clusterIP", "None")
        for served in each["spec"]["ports"] if address != "None" else ():
            target = served.get("targetPort", served["port"])
            for position, pod in enumerate(pods):
                lines.append(
                    f"-A PREROUTING -p tcp -s {source} -d {address} --dport {served['port']}"
                    f" -m statistic --mode random --probability {1 / (len(pods) - position)}"
                    f" -j DNAT --to-destination {pod.address}:{8080 if target == 'web' else target}"
                )
    lines += [f"-A POSTROUTING -s {pod.address} -d {pod.address} -j MASQUERADE" for pod in PODS]
    refusal = "-A FORWARD -p tcp -d 10.96.0.0/16 -j REJECT --reject-with tcp-reset"
    return "\n".join([*lines, "COMMIT", "*filter", refusal, "COMMIT", ""])
