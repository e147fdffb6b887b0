"""Generates a mesh's networking objects."""

from tests.differential import cast, http_rules
from tests.support.edge import https, passthrough
from tests.support.objects import destination_rule, gateway, istio, route, server, service_entry, sidecar, to
from tests.support.objects import virtual_service as rules_for
from tests.support.policies import mesh_settings

_EGRESS = "egress.istio-system.svc.cluster.local"
_NO_REUSE = {"maxRequestsPerConnection": 1}  # Or HTTP/2 would stay with the first pod that kube-proxy picks.
_API, _DATABASE = cast.FOREIGN_NAMES[:2]


def traffic(dice, certificate, has_identities):
    return [
        *_virtual_services(dice),
        *_destination_rules(dice, has_identities),
        *_service_entries(dice),
        *_ingress(dice, certificate),
        *_egress(dice, has_identities),
        *_sidecars(dice),
        *([] if has_identities else [_settings(dice)]),  # A cluster's have no status to wait for.
    ]


def _tcp_rules(dice):
    def match():
        return dice.few_fields(
            2,
            port=lambda: dice.one(9000, 7000),
            sourceLabels=lambda: {"version": "v1"},
            destinationSubnets=lambda: [dice.one("10.96.0.20/32", "10.96.0.0/16", "10.244.0.0/16")],
        )

    def rule():
        return {"route": http_rules.destinations(dice, ports=(9000,) * 5 + (9080, 7000))} | dice.fields(
            match=(0.6, lambda: [match()])
        )

    return dice.several(rule, 1, 2)


def _tls_rules(dice, names):
    def rule():
        targets = [to("reviews.book.svc.cluster.local", dice.one("v1", "v2", "v3"), 443)]
        chosen = targets if dice.chance(0.6) else http_rules.destinations(dice, ports=(443, 9000))
        return {"match": [{"sniHosts": dice.some(names), **dice.fields(port=(0.3, 443))}], "route": chosen}

    return dice.several(rule, 1, 2)


def _virtual_services(dice):
    names = ["reviews", "ratings", "productpage", "legacy", "members", "partner", "empty", "alias"]
    hosts = [*(f"{name}.book.svc.cluster.local" for name in names), "shop.other.svc.cluster.local"]
    hosts += ["*.other.svc.cluster.local", "*.wild.test", _DATABASE, hosts[0]]
    for number, host in enumerate(hosts):
        if dice.chance(0.9 if number < 2 else 0.55):
            http = http_rules.rules(dice)
            if dice.chance(0.3):
                delegating = {"match": [{"uri": {"prefix": "/api"}}], "delegate": {"name": f"part-{number}"}}
                http.insert(
                    dice.randrange(len(http)),
                    delegating | {"delegate": {**delegating["delegate"], "namespace": "book"}},
                )
                yield from [rules_for(f"part-{number}", *http_rules.rules(dice), hosts=[])] * dice.chance(0.8)
            more = dice.fields(
                tcp=(0.5, lambda: _tcp_rules(dice)),
                tls=(0.5, _tls_rules(dice, [host])),
                exportTo=(0.15, dice.one(["."], ["other"])),
                namespace=(0.15, "other"),
            )
            yield rules_for(f"rules-{number}", *http, hosts=[host], **more)


def _traffic_policy(dice, has_identities):
    def balancer():
        shares = dice.one({"north/a/*": 70, "south/*": 30}, {"north/b/*": 100})
        return dice.one(
            {"simple": dice.one("ROUND_ROBIN", "RANDOM", "LEAST_REQUEST", "PASSTHROUGH")},
            {"consistentHash": {"httpHeaderName": "x-unique"}},
            {"localityLbSetting": {"distribute": [{"from": "north/*", "to": shares}]}},
        )

    def tls():
        own = {"mode": "SIMPLE", "insecureSkipVerify": True}
        return dice.one({"mode": "DISABLE"}, *([{"mode": "ISTIO_MUTUAL"}] * (3 if has_identities else 1)), own)

    policy = dice.fields(
        loadBalancer=(0.4, balancer),
        # It turns failover between localities on, and never ejects.
        outlierDetection=(0.15, {"consecutive5xxErrors": 10**6}),
        connectionPool=(0.15, {"http": {"h2UpgradePolicy": "UPGRADE", **_NO_REUSE}}),
        tls=(0.3 if has_identities else 0.06, tls),
        portLevelSettings=(0.2 if has_identities else 0.03, lambda: [{"port": {"number": 9080}, "tls": tls()}]),
    )
    is_passed_on = policy.get("loadBalancer") == {"simple": "PASSTHROUGH"}
    return {"connectionPool": {"http": _NO_REUSE}, **policy} if is_passed_on else policy


def _destination_rules(dice, has_identities):
    for name in ("reviews", "ratings", "members", "legacy", "shop"):
        if name == "reviews" or dice.chance(0.7):
            namespace = "other" if name == "shop" else "book"
            policy = _traffic_policy(dice, has_identities)
            rule = destination_rule(name, "v1", "v2", "v3", "v4", namespace=namespace, trafficPolicy=policy)
            rule["spec"]["subsets"].append({"name": "all"})
            if dice.chance(0.3):
                places = {"topology.kubernetes.io/region": "north"}, {"kubernetes.io/hostname": "node-a"}
                rule["spec"]["subsets"][1]["labels"] = dice.choice(places)
            rule["spec"] |= dice.fields(exportTo=(0.2, [".", "*"]))
            dice.choice(rule["spec"]["subsets"])["trafficPolicy"] = _traffic_policy(dice, has_identities)
            yield rule
    if dice.chance(0.3):
        swapped = [{"name": "v1", "labels": {"version": "v2"}}, {"name": "v2", "labels": {"version": "v1"}}]
        yield destination_rule("theirs", host="reviews.book.svc.cluster.local", namespace="other", subsets=swapped)
    for name, labels in (("by-app", {"app": "productpage"}), ("by-zone", {"topology.kubernetes.io/zone": "a"})):
        if dice.chance(0.25):
            versions, selector = dice.some(("v1", "v2", "v3"), 3), {"matchLabels": labels}
            yield destination_rule(name, *versions, host="reviews", workloadSelector=selector)


def _service_entries(dice):
    def resolution(can_look_up=True):
        return dice.one(
            {"resolution": "NONE"},
            {"endpoints": dice.some(cast.ELSEWHERE)},
            {"endpoints": dice.some([cast.ELSEWHERE[1], "10.244.0.51", "10.244.0.31"])},
            {"workloadSelector": {"labels": {"app": "ratings"}}, "location": "MESH_INTERNAL"},
            *[{"resolution": dice.one("DNS", "DNS_ROUND_ROBIN") if can_look_up else "DYNAMIC_DNS"}] * 2,
        ) | dice.fields(exportTo=(0.15, ["."]))

    machine = {"address": cast.ELSEWHERE[1], "labels": {"app": dice.one("ratings", "legacy", "none"), "version": "v2"}}
    yield istio("WorkloadEntry", "machine", **machine, **dice.fields(ports=(0.3, {"http": 9999}), weight=(0.3, 2)))
    web = (dice.one((80, "HTTP"), (80, "HTTP", 8080)), (443, "TLS"))
    yield service_entry("api", _API, ports=web, **resolution())
    if dice.chance(0.5):
        yield service_entry("api-more", _API, ports=(dice.one((9080, "HTTP"), (9080, "HTTP", 9080)),), **resolution())
    if dice.chance(0.7):
        addresses = dice.fields(addresses=(0.7, [dice.one(cast.ELSEWHERE[2], "10.244.9.2/31")]))
        yield service_entry("db", _DATABASE, ports=((9000, "TCP"), (9080, "HTTP")), **addresses, **resolution())
    if dice.chance(0.7):
        yield service_entry("wild", "*.wild.test", ports=web, **resolution(can_look_up=False))


def _ingress(dice, certificate):
    names = (*cast.EDGE_NAMES[:2], "*.example.test", "*.books.example.test", "*")
    shop, books = names[:2]
    files = {"serverCertificate": str(certificate), "privateKey": str(certificate)}
    servers = [server(*dice.some(names, 4), shop), https(*dice.some(names[2:]), shop, number=443, **files)]
    optional = [
        server(books, tls={"httpsRedirect": True}),
        dice.one(passthrough(books, number=443), https(books, protocol="TLS", number=443, **files)),
        https("other.test", number=443, mode="MUTUAL", caCertificates=str(certificate), **files),
        server("*", number=9000, protocol="TCP"),
    ]
    yield gateway("front", *servers, *(each for each in optional if dice.chance(0.6)))
    for number in range(4):
        hosts = dice.some(names) if number else [shop]
        more = dice.fields(tcp=(0.5, lambda: _tcp_rules(dice)), tls=(0.6, _tls_rules(dice, hosts)))
        http = http_rules.rules(dice, is_at_gateway=True)
        yield rules_for(f"edge-{number}", *http, hosts=hosts, gateways=["front", *["mesh"] * dice.chance(0.2)], **more)


def _egress(dice, has_identities):
    """The gateway sends nothing back to a gateway, or a request would go round for ever."""
    if dice.chance(0.25):
        return
    is_mutual = has_identities and dice.chance(0.6)
    number = 443 if is_mutual else 80
    servers = (
        [https(_API, number=443, mode="ISTIO_MUTUAL")] if is_mutual else [server(_API), passthrough(_API, number=443)]
    )
    yield gateway("out", *servers, selector={"istio": "egressgateway"})
    if is_mutual and dice.chance(0.85):
        yield destination_rule("out", host=_EGRESS, trafficPolicy={"tls": {"mode": "ISTIO_MUTUAL", "sni": _API}})
    at_gateway = [{"gateways": ["out"], **http_rules.match(dice)}]
    http = [
        route(_EGRESS, port=number, match=[{"gateways": ["mesh"]}]),
        http_rules.rule(dice) | {"match": at_gateway},
        route(_API, port=80),
    ]
    tls = [
        {"match": [{"gateways": [where], "sniHosts": [_API]}], "route": [to(host, port=443)]}
        for where, host in (("mesh", _EGRESS), ("out", _API))
    ]
    yield istio("VirtualService", "out", hosts=[_API], gateways=["mesh", "out"], http=http, tls=tls)


def _sidecars(dice):
    def egress():
        some = ("./*", "other/*", "istio-system/*", "book/reviews.book.svc.cluster.local", f"*/{_API}", "~other/*")
        rest = {"hosts": dice.one(["*/*"], ["book/*", *dice.some(some, 3)], dice.some(some, 4))}
        own_port = {"port": {"number": 9080, "protocol": "HTTP", "name": "http"}, "hosts": ["book/*"]}
        return [own_port, rest] if dice.chance(0.15) else [rest]

    legacy = {"host": "legacy.book.svc.cluster.local", "port": {"number": 9080}}
    policies = ({"mode": "REGISTRY_ONLY"}, {"mode": "REGISTRY_ONLY"}, {"mode": "ALLOW_ANY", "egressProxy": legacy})
    ingress = [{"port": {"number": 9080, "protocol": "HTTP", "name": "http"}, "defaultEndpoint": ":8080"}]
    for app, namespace in (("productpage", "book"), ("ratings", "book"), (None, "other")):
        if app == "ratings" or dice.chance(0.45):
            more = dice.fields(
                outboundTrafficPolicy=(0.6, dice.choice(policies)), ingress=(0.25 if app else 0, ingress)
            )
            yield sidecar(app or "default", app=app, namespace=namespace, egress=egress(), **more)


def _settings(dice):
    topology = {"gatewayTopology": {"numTrustedProxies": dice.one(1, 2)}}
    return mesh_settings(
        **dice.fields(outboundTrafficPolicy=(0.2, {"mode": "REGISTRY_ONLY"}), defaultConfig=(0.4, topology))
    )
