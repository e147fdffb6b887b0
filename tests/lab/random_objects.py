"""Seeded objects over a handful of names, so that they collide and refer to each other often."""

import copy
import itertools
import json

from controlplane.model.proxy import Proxy
from tests.lab import objects, policies

NAMESPACES = ["book", "other", "istio-system"]
NAMES = ["a", "b", "c"]
VERSIONS = ["v1", "v2"]
PORTS = [80, 9080, 9000, 15001, 15021]
PROXIES = [
    Proxy("a-v1", "book", ("10.244.0.1",)),
    Proxy("b-v2", "other", ("10.244.0.2", "fd00::2"), labels=frozenset({("app", "b")})),
    Proxy("c-v1", "istio-system", ("10.244.0.3",)),
    Proxy("a-v2", "istio-system", ("10.244.0.4",), True, frozenset({("app", "a")})),
    Proxy("b-v1", "book", ("10.244.0.5",), True, frozenset({("app", "b")})),
]
JWKS = json.dumps({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "a", "x": "A" * 43}]})
ODD_VALUES = [
    *(None, "", " ", [], {}, [None], [[]], {"": ""}, True, 0, -1, 1.5, 65536, 2**31 - 1, 2**40, float("nan")),
    *("*", "*.", "**", "a*", "*-x.test", "A.Test.", "%", "%%%", "%NOPE%", "%REQ(a?b):3%", "a\nb", "a\0b", "\ud800"),
    *("é", "\\p{Greek}", "\\x{100}+", "(", "(?<!a)", "(a{1000}){1000}", "\\C", "x" * 9000, "a|b", "a b", "/", "//"),
    *("0s", "1ns", "1ms", "-1s", "1", "200000h", "999999h", ":path", "host", "0.0.0.0", "::", "10.96.0.1", "[::1]"),
]


class Generator:
    def __init__(self, rng):
        self.rng = rng
        self.pick = rng.choice

    def some(self, choices, most=2):
        return self.rng.sample(choices, self.rng.randint(1, most))

    def maybe(self, chance=0.3, **fields):
        return {name: value for name, value in fields.items() if self.rng.random() < chance}

    def identity(self):
        created = self.pick([None, "2025-01-01T00:00:00Z", "2026-01-01T00:00:00Z"])
        return {"namespace": self.pick(NAMESPACES), "created": created}

    def host(self):
        return self.pick([*NAMES, *NAMES, f"{self.pick(NAMES)}.{self.pick(NAMESPACES)}.svc.cluster.local"])

    def host_pattern(self):
        odd = ["*", "*.local", "*.book.svc.cluster.local", "*.a", "*.a.book", "a.book", "a.test", "*.test", "10.96.0.1"]
        return self.host() if self.rng.random() < 0.7 else self.pick(odd)

    def export_to(self):
        return self.maybe(0.2, exportTo=self.some([".", "*", "other", "book"]))

    def service(self):
        name, kinds = self.pick(NAMES), ["http", "http", "grpc", "tcp", "x"]
        ports = [
            objects.port(f"{self.pick(kinds)}-{number}", number, self.pick([None, "web", 8080, 15000]))
            for number in self.some(PORTS, 3)
        ]
        if self.rng.random() < 0.15:
            target = self.pick(["localhost", f"{self.pick(NAMES)}.book.svc.cluster.local"])
            return objects.external_name(name, target, ports, self.pick(NAMESPACES))
        address = self.pick([None, "None", "fd00:96::1", *(f"10.96.0.{number}" for number in range(1, 8))])
        extra = self.maybe(0.15, selector=None, sessionAffinity="ClientIP", publishNotReadyAddresses=True)
        return objects.service(name, address, ports, **self.identity(), **extra)

    def pod(self):
        app, version, number = self.pick(NAMES), self.pick(VERSIONS), self.rng.randint(1, 9)
        addresses = [f"10.244.0.{number}", f"fd00::{number}"][: self.rng.randint(1, 2)]
        labels = {"app": self.pick([app, app, *NAMES]), "version": version}
        state = self.maybe(0.15, ready=False, terminating=True, node="node-b")
        return objects.pod(f"{app}-{version}", addresses, labels, self.pick(NAMESPACES), **state)

    def node(self):
        labels = {"topology.kubernetes.io/zone": self.pick(["x", "y"])}
        return objects.manifest("v1", "Node", self.pick(["node-a", "node-b"]), None, labels=labels)

    def endpoint_slice(self):
        def endpoint():
            target = {"kind": "Pod", "name": f"{self.pick(NAMES)}-{self.pick(VERSIONS)}"}
            conditions = self.maybe(ready=False, terminating=True)
            address = self.pick(["10.96.0.1", "10.244.0.1", "10.244.0.2"])
            return {
                "addresses": [address],
                **self.maybe(0.6, targetRef=target, conditions=conditions, nodeName="node-a"),
            }

        ports = [objects.port(f"{kind}-{n}", self.pick(PORTS)) for kind in ("http", "tcp") for n in self.some(PORTS, 5)]
        endpoints = [endpoint() for _ in range(self.rng.randint(0, 3))]
        return objects.endpoint_slice(self.pick(NAMES), self.pick(NAMES), ports, endpoints, self.pick(NAMESPACES))

    def policy(self):
        key = self.pick(
            [
                {"httpHeaderName": "x-user"},
                {"useSourceIp": True},
                {"httpQueryParameterName": "q"},
                {"httpCookie": {"name": "c", "path": "/", "ttl": "1m"}},
            ]
        )
        table = self.maybe(ringHash={"minimumRingSize": 64}, maglev={"tableSize": 101})
        simple = self.pick(["ROUND_ROBIN", "RANDOM", "PASSTHROUGH", "LEAST_CONN"])
        keepalive = {"time": "10s", "interval": "1s", "probes": 3}
        tcp = {"maxConnections": 5, "connectTimeout": "1s", "idleTimeout": "1h", "maxConnectionDuration": "1m"}
        http = {"http2MaxRequests": 5, "maxConcurrentStreams": 5, "maxRequestsPerConnection": 1, "idleTimeout": "1s"}
        http |= self.maybe(h2UpgradePolicy="UPGRADE", useClientProtocol=True)
        outliers = {"consecutive5xxErrors": 3, "interval": "1s", "baseEjectionTime": "1m", "maxEjectionPercent": 50}
        return self.maybe(
            0.5,
            loadBalancer=self.pick([{"simple": simple}, {"consistentHash": key | table}]),
            connectionPool={"tcp": tcp | {"tcpKeepalive": keepalive}, "http": http},
            outlierDetection=outliers,
        )

    def destination_rule(self):
        subsets = [
            {"name": name, "labels": {"version": self.pick(VERSIONS)}, **self.maybe(trafficPolicy=self.policy())}
            for name in self.some(VERSIONS)
        ]
        by_port = self.maybe(portLevelSettings=[{"port": {"number": self.pick(PORTS)}, **self.policy()}])
        spec = {"subsets": subsets, **self.maybe(0.5, trafficPolicy=self.policy() | by_port), **self.export_to()}
        return objects.destination_rule(self.pick(NAMES), host=self.host_pattern(), **self.identity(), **spec)

    def text_match(self):
        return self.pick([{"exact": "/a"}, {"prefix": "/"}, {"regex": "/[a-z]+"}, {"regex": ".*"}, {}])

    def rule(self):
        match = self.maybe(
            uri=self.text_match(),
            method=self.text_match(),
            headers={"x-a": self.text_match()},
            withoutHeaders={"x-b": self.text_match()},
            queryParams={"q": self.text_match()},
            port=self.pick(PORTS),
            gateways=[self.pick(["mesh", "book/a"])],
        )
        edits = {"set": {"x-a": "1"}, "add": {"x-b": "2"}, "remove": ["x-c"]}
        headers = {"request": edits | self.maybe(set={"host": "inner.test"}), "response": edits}
        share = {"percentage": {"value": 12.5}}
        destinations = [
            objects.to(self.host(), self.pick([None, *VERSIONS]), self.pick([None, None, *PORTS]))
            | {"weight": self.pick([0, 1, 50]), **self.maybe(0.1, headers=headers)}
            for _ in range(self.rng.randint(1, 2))
        ]
        return {"route": destinations} | self.maybe(
            name="rule",
            match=[match],
            timeout="1s",
            headers=headers,
            retries={"attempts": 2, "perTryTimeout": "1s", "retryOn": "5xx,409", "backoff": "10ms"},
            fault={"delay": {"fixedDelay": "1s", **share}, "abort": {"httpStatus": 500, **share}},
        )

    def virtual_service(self):
        rules = [self.rule() for _ in range(self.rng.randint(0, 3))]
        hosts = [self.host_pattern() for _ in range(self.rng.randint(1, 2))]
        spec = self.maybe(0.5, gateways=self.some(["mesh", "a", "book/a", "b"], 3)) | self.export_to()
        return objects.virtual_service(self.pick(NAMES), *rules, hosts=hosts, **self.identity(), **spec)

    def gateway(self):
        servers = [
            objects.server(*self.some(["*", "*", "./*", "*.test", "other/*.local"]), number=self.pick(PORTS))
            | self.maybe(0.15, tls={"httpsRedirect": True}, bind="127.0.0.1")
            for _ in range(self.rng.randint(1, 2))
        ]
        selector = self.pick([{"app": "a"}, {"app": "b"}, {}])
        return objects.gateway(self.pick(NAMES[:2]), *servers, selector=selector, **self.identity())

    def policy_target(self):
        service = {"kind": "Service", "name": self.pick(NAMES)}
        gateway = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "a"}
        selector = {"selector": {"matchLabels": {"app": self.pick(NAMES)}}}
        return self.pick([{}, selector, selector, {"targetRef": service}, {"targetRefs": [gateway]}])

    def access_rule(self):
        source = self.maybe(
            principals=["*/sa/a"],
            notNamespaces=["b*"],
            serviceAccounts=["book/a"],
            trustDomains=["*.local"],
            ipBlocks=["10.244.0.0/22"],
            notRemoteIpBlocks=["fd00::/8"],
        )
        if self.rng.random() < 0.5:
            when = self.pick(["connection.sni", "source.principal", "source.namespace"])
            operation = {"ports": [str(self.pick(PORTS))]}
        else:
            when = self.pick(["request.headers[x-a]", "request.auth.claims[a][b]", "experimental.envoy.filters.a[b]"])
            source |= self.maybe(requestPrincipals=["a/*"])
            operation = {"paths": ["/a/{*}"], **self.maybe(notPaths=["/b*"], hosts=["*.test"], methods=["GET"])}
        condition = {"key": when, "values": ["a*"], **self.maybe(notValues=["ab"])}
        return policies.rule(source, **operation) | self.maybe(when=[condition])

    def authorization_policy(self):
        spec = {"action": self.pick(["ALLOW", "DENY", "AUDIT", "CUSTOM"]), **self.maybe(0.15, dry_run="true")}
        spec |= {"provider": {"name": self.pick(NAMES)}} if spec["action"] == "CUSTOM" else {}
        rules = [self.access_rule() for _ in range(self.rng.randint(0, 2))]
        return policies.policy(self.pick(NAMES), *rules, app=None, **self.policy_target(), **self.identity(), **spec)

    def jwt_rule(self):
        # Nothing listens on the proxy's own loopback, so these fetches go nowhere.
        keys = self.pick([{"jwks": JWKS}, {"jwksUri": "http://127.0.0.1:9/a"}, {"jwksUri": "https://localhost:9"}])
        return {"issuer": self.pick(NAMES), **keys} | self.maybe(
            audiences=["a"],
            timeout="1s",
            fromHeaders=[{"name": "x-a", "prefix": "T "}],
            fromParams=["a"],
            fromCookies=["a"],
            presence="REQUIRED",
            forwardOriginalToken=True,
            outputPayloadToHeader="x-b",
            outputClaimToHeaders=[{"claim": "a.b", "header": "x-c"}],
            spaceDelimitedClaims=["a"],
        )

    def request_authentication(self):
        spec = {"jwtRules": [self.jwt_rule() for _ in range(self.rng.randint(1, 2))], **self.policy_target()}
        return objects.security("RequestAuthentication", self.pick(NAMES), **self.identity(), **spec)

    def provider(self, name, is_grpc):
        body = {"maxRequestBytes": 10, "allowPartialMessage": True, "packAsBytes": True}
        server = {"service": f"{name}.book.svc.cluster.local", "port": 9080}
        server |= self.maybe(timeout="1s", failOpen=True, statusOnError="503", includeRequestBodyInCheck=body)
        http = self.maybe(
            pathPrefix="/a",
            includeRequestHeadersInCheck=["x-*"],
            includeAdditionalHeadersInCheck={"x-a": "1"},
            headersToUpstreamOnAllow=["*-a"],
            headersToDownstreamOnAllow=["x-a"],
            headersToDownstreamOnDeny=["x-a"],
        )
        return {"name": name, **({"envoyExtAuthzGrpc": server} if is_grpc else {"envoyExtAuthzHttp": server | http})}

    def mesh_settings(self):
        log = self.pick([{"accessLogFormat": "%PROTOCOL%"}, {"accessLogEncoding": "JSON"}])
        providers = [self.provider(name, self.rng.random() < 0.5) for name in self.some(NAMES, 3)]
        settings = {"extensionProviders": providers, **self.maybe(0.5, accessLogFile="/dev/stdout"), **log}
        return policies.mesh_settings(**(self.spoiled(settings) if self.rng.random() < 0.3 else settings))

    def any_object(self):
        makers = [self.service, self.pod, self.virtual_service, self.destination_rule] * 2
        makers += [self.authorization_policy, self.request_authentication, self.mesh_settings]
        return self.pick([*makers, self.gateway, self.endpoint_slice, self.node])()

    def spoiled(self, manifest):
        """A copy with one value, or one key, replaced by something odd."""
        manifest = json.loads(json.dumps(manifest))  # Unlike deepcopy, this separates parts that were shared.
        _spoil(*self.pick(list(_places(manifest))), self.pick(ODD_VALUES), as_key=self.rng.random() < 0.3)
        return manifest


def every_spoiling(value):
    """Copies of the value with each odd thing in each place."""
    for position, odd, as_key in itertools.product(range(len(list(_places(value)))), ODD_VALUES, (False, True)):
        if isinstance(odd, str) or not as_key:
            spoilt = json.loads(json.dumps(value))
            _spoil(*list(_places(spoilt))[position], odd, as_key)
            yield spoilt


def _spoil(holder, key, odd, as_key):
    if as_key and isinstance(odd, str) and isinstance(holder, dict):
        holder[odd] = holder.pop(key)
    else:
        holder[key] = copy.deepcopy(odd)


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
