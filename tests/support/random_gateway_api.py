"""Seeded objects of the Gateway API, for the `world` of random_objects.py. They collide and name each other often."""

import json

from msgspec.structs import replace

from controlplane.model.proxy import Proxy
from tests.support import objects
from tests.support.field_values import NAMESPACES, SECRETS
from tests.support.gateway_objects import (
    GROUP,
    NAME_LABEL,
    a_filter,
    api_object,
    api_route,
    kubernetes_gateway,
    listener,
    parent,
    passthrough,
    rule,
)
from tests.support.random_objects import NAMES, Generator, world

HOSTS = ["a.test", "b.test", "x.a.test", "*.test", "*.a.test"]
PATHS = ["/", "/a", "/a/", "/a/b", "/ab", "/a/b/c", "/%41", "/a.b+c"]
ROUTE_KINDS = ["HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"]
_PORTS = {"HTTP": [80, 8080], "HTTPS": [443, 8443], "TLS": [443, 8443], "TCP": [9000, 9001], "UDP": [53, 9000]}
_HEADERS = ["x-a", "X-A", "x-b", "cookie", "content-type"]
_DURATIONS = ["0s", "10ms", "1s", "1m30s", "1h"]
_LABELS = {"app": NAMES[0], "meshctl.io/proxy": "gateway"}

# The first is the Gateway a's own proxy. Both are also behind the Service a, to which other Gateways bind.
OWN_PROXY = Proxy("own", "book", ("10.244.0.6",), True, is_authenticated=True)
SHARED_PROXY = Proxy("shared", "book", ("10.244.0.7", "fd00::7"), True, is_authenticated=True)
PROXIES = [
    OWN_PROXY,
    SHARED_PROXY,
    replace(SHARED_PROXY, is_authenticated=False),
    Proxy("a-v1", "book", ("10.244.0.1",), is_authenticated=True),
    Proxy("b-v2", "other", ("10.244.0.2", "fd00::2"), labels=frozenset({("app", "b")})),
]


def gateway_api_world(files):
    """Istio's world, with a Gateway that has a listener and a route of each kind."""
    listeners = [
        listener("http", 8080),
        listener("https", 8443, "HTTPS", secret=SECRETS[0]),
        passthrough("tls", 8443, "*.a.test"),
        listener("tcp", 9001, "TCP"),
        listener("udp", 53, "UDP"),
    ]
    last, to_a = {"created": "2027-01-01T00:00:00Z"}, [parent("a", "book")]
    backends = {"TLSRoute": 443, "TCPRoute": 9000, "UDPRoute": 53}
    ports = [objects.port("http", 9080), objects.port("grpc", 80, "web"), objects.port("tcp", 9000)]
    ports += [objects.port("tls", 443), objects.port("dns", 53, protocol="UDP"), objects.port("any", 7000)]
    own_pod = objects.pod("own", "10.244.0.6", _LABELS | {NAME_LABEL: "a"})
    own_pod["spec"]["serviceAccountName"] = "a-meshctl"
    return [
        *world(files),
        objects.service("b", "10.96.0.3", ports),
        *(objects.secret(name, files.secret_entries(), "other") for name in SECRETS),
        objects.manifest("v1", "ConfigMap", "ca", data={"ca.crt": files.pair.certificate.read_text()}),
        own_pod,
        objects.pod("shared", list(SHARED_PROXY.addresses), _LABELS | {"istio": "ingressgateway"}),
        kubernetes_gateway(
            *listeners, name="a", namespace="book", allowedListeners={"namespaces": {"from": "All"}}, **last
        ),
        kubernetes_gateway(listener(port=8081), name="b", namespace="book", bound_to="a", **last),
        *(
            api_route("last", rule({"name": "b", "port": backends.get(kind, 9080)}), kind=kind, parents=to_a, **last)
            for kind in ROUTE_KINDS
        ),
    ]


class GatewayApiGenerator(Generator):
    """Most of what it writes is valid. Each method gives the field or the spec that it is named for."""

    def _list(self, make, most=2):
        return [make() for _ in range(self.rng.randint(1, most))]

    def _seldom(self, usual, *unusual):
        return self.pick(unusual) if self.rng.random() < 0.07 else usual

    def _reference(self, kind, names):
        written = {"name": self._seldom(self.pick(names), "absent")}
        kinds = self.maybe(0.15, group=self._seldom("", "core", "a.test"), kind=self._seldom(kind, "Secret", "Other"))
        return written | kinds | self.maybe(0.15, namespace=self.pick(NAMESPACES))

    def _namespaces(self):
        expression = {"key": "kubernetes.io/metadata.name", "operator": self.pick(["In", "NotIn"]), "values": ["book"]}
        selector = self.pick([{"matchLabels": {"app": self.pick(self.names)}}, {"matchExpressions": [expression]}])
        origins = [*[{"from": "All"}] * 3, {"from": "Same"}, {"from": "Selector", "selector": selector}]
        return self._seldom(self.pick(origins), {"from": "None"}, {})

    def _listener(self):
        protocol = self.pick(["HTTP", "HTTP", "HTTPS", "HTTPS", "TLS", "TLS", "TCP", "UDP"])
        written = {
            "name": self.pick([protocol.lower(), protocol.lower(), "one", "two"]),
            "port": self._seldom(self.pick(_PORTS[protocol]), 80, 443, 15021),
            "protocol": self._seldom(protocol, "HTTP", "a.test/other"),
        }
        if protocol not in ("TCP", "UDP"):
            written |= self.maybe(0.7, hostname=self.pick(HOSTS))
        if protocol in ("HTTPS", "TLS"):
            certificates = {"certificateRefs": self._list(lambda: self._reference("Secret", SECRETS))}
            modes = [certificates, certificates | {"mode": "Terminate"}, {"mode": "Passthrough"}]
            written["tls"] = self.pick(modes[: 2 + (protocol == "TLS")] + modes[2:] * (protocol == "TLS"))
            written["tls"] |= self.maybe(0.05, options={"a.test/option": "a"})
        kinds = [{"kind": kind} | self.maybe(group=GROUP) for kind in self.some(ROUTE_KINDS, 4)]
        allowed = {"namespaces": self._namespaces()} | self.maybe(0.15, kinds=kinds)
        return written | self.maybe(0.8, allowedRoutes=allowed)

    def _validation(self):
        sources = [self._reference("ConfigMap", ["ca"]), {"kind": "Secret", "name": "one"}]
        references = self.rng.sample(sources, self.rng.randint(1, 2))
        mode = self.maybe(mode=self.pick(["AllowValidOnly", "AllowInsecureFallback"]))
        return self.maybe(0.8, validation={"caCertificateRefs": references} | mode)

    def _gateway(self):
        per_port = [{"port": port, "tls": self._validation()} for port in self.some(_PORTS["HTTPS"])]
        frontend = {"default": self._validation()} | self.maybe(perPort=per_port)
        backend = {"clientCertificateRef": self._reference("Secret", SECRETS)}
        address = self._seldom({"type": "Hostname", "value": "a"}, {"value": "10.9.9.9"}, {"type": "Hostname"})
        infrastructure = self.maybe(0.5, labels={"team": "a"}, annotations={"a.test/note": "b"})
        infrastructure |= self.maybe(parametersRef={"group": "", "kind": "ConfigMap", "name": "ca"})
        return {
            "gatewayClassName": self._seldom("meshctl", "istio", "a", "b"),
            "listeners": self._list(self._listener, 6),
            **self.maybe(0.5, addresses=[address], allowedListeners={"namespaces": self._namespaces()}),
            **self.maybe(0.4, tls=self.maybe(0.6, frontend=frontend, backend=backend)),
            **self.maybe(0.15, infrastructure=infrastructure),
        }

    def _gateway_class(self):
        controller = self.pick(["meshctl.io/gateway-controller"] * 3 + ["a.test/other"])
        parameters = {"group": "", "kind": "ConfigMap", "name": "ca", "namespace": "book"}
        return {"controllerName": controller, **self.maybe(description="a", parametersRef=parameters)}

    def _listener_set(self):
        gateway = parent(self.pick("aab"), "book", **self.maybe(group=GROUP, kind="Gateway"))
        return {"parentRef": gateway, "listeners": self._list(self._listener, 3)}

    def _reference_grant(self):
        kinds = self.some([*ROUTE_KINDS, "HTTPRoute", "Gateway", "ListenerSet"], 6)
        referrers = [{"group": GROUP, "kind": kind, "namespace": self.pick(NAMESPACES)} for kind in kinds]
        targets = self.some(["Service", "Secret", "ConfigMap"], 3)
        named = self.maybe(0.2, name=self.pick([*self.names, *SECRETS]))
        return {"from": referrers, "to": [{"group": "", "kind": kind, **named} for kind in targets]}

    def _backend_tls_policy(self):
        targets = self._list(lambda: {"group": "", "kind": "Service", "name": self.pick(self.names)})
        authorities = [{"group": "", "kind": self._seldom("ConfigMap", "Secret"), "name": self._seldom("ca", "one")}]
        roots = self.pick([{"caCertificateRefs": authorities}] * 2 + [{"wellKnownCACertificates": "System"}])
        names = [{"type": "Hostname", "hostname": self.pick(HOSTS)}, {"type": "URI", "uri": "spiffe://a.test/a"}]
        return {
            "targetRefs": [target | self.maybe(sectionName=self.pick(["http", "tcp", "tls"])) for target in targets],
            "validation": {"hostname": self.pick(HOSTS[:3]), **roots, **self.maybe(subjectAltNames=names)},
            **self.maybe(0.05, options={"a.test/option": "a"}),
        }

    def _parent(self):
        if self.rng.random() < 0.3:
            ports = self.maybe(0.2, port=self.pick([9080, 80, 9000, 443, 7000]), sectionName=self.pick(["http", "tcp"]))
            return {"group": "", "kind": "Service", "name": self.pick(self.names), "namespace": "book", **ports}
        section = self.pick(["http", "https", "tls", "tcp", "udp", "one"])
        narrowing = self.maybe(0.1, port=self.pick([80, 443, 8080, 8443, 53]), sectionName=section)
        return parent(self.pick("aab"), "book", **narrowing, **self.maybe(0.12, kind="ListenerSet"))

    def _backend(self, port):
        if self.rng.random() < 0.05:
            return {"group": "networking.istio.io", "kind": "Hostname", "name": self.pick(HOSTS), "port": 80}
        names = ["b"] if port == 53 else self.names
        return self._reference("Service", names) | {"port": self._seldom(port, 81, 7000, 9000)}

    def _weighted(self, port):
        return self._backend(port) | self.maybe(0.4, weight=self.pick([0, 1, 9, 1_000_000]))

    def _named_matches(self, names):
        values = [{"value": "a"}, {"type": "Exact", "value": "b"}, {"type": "RegularExpression", "value": "[a-z]+"}]
        return [{"name": name, **self.pick(values)} for name in self.some(names)]

    def _http_match(self):
        path = {"value": self.pick(PATHS), **self.maybe(0.8, type=self.pick(["PathPrefix", "PathPrefix", "Exact"]))}
        path = self._seldom(path, {"type": "RegularExpression", "value": "/(a|b)/.*"})
        conditions = {"headers": self._named_matches([*_HEADERS, "Host"]), "queryParams": self._named_matches("aAb")}
        return self.maybe(0.9, path=path) | self.maybe(0.25, method=self.pick(["GET", "POST", "CONNECT"]), **conditions)

    def _grpc_match(self):
        exact = self.maybe(0.7, service=self.pick(["a.Shop", ".Shop"]), method="Buy") or {"method": "Sell"}
        method = self.pick([exact, exact, {"type": "RegularExpression", "service": "^a.*$", "method": "B|S"}])
        return self.maybe(0.8, method=method) | self.maybe(headers=self._named_matches(_HEADERS))

    def _header_filter(self):
        def entries():
            values = ["1", "a b", "100%", "%REQ(a)%"]
            return [{"name": self._seldom(name, "Host"), "value": self.pick(values)} for name in self.some(_HEADERS)]

        edits = self.maybe(0.6, set=entries(), add=entries(), remove=self.some(_HEADERS))
        return a_filter(self.pick(["RequestHeaderModifier", "ResponseHeaderModifier"]), **edits)

    def _mirror_filter(self):
        fraction = {"numerator": self.pick([0, 1, 3])} | self.maybe(0.5, denominator=self.pick([3, 2**31 - 1]))
        share = self.pick([{}, {"percent": self.pick([0, 50, 100])}, {"fraction": fraction}])
        return a_filter("RequestMirror", backendRef=self._backend(9080), **share)

    def _http_filter(self):
        kind = self.pick(["ReplaceFullPath", "ReplacePrefixMatch"])
        path = {"type": kind, f"r{kind[1:]}": self.pick(["", "/", "/b", "/b/", "/\\1", "/b?c=%d"])}
        target = self.maybe(0.6, hostname="b.test", path=path)
        redirect = self.maybe(0.4, scheme=self.pick(["http", "https"]), port=self.pick([80, 443, 81]), statusCode=308)
        cors = self.maybe(
            0.6,
            allowOrigins=self.some(["*", "https://a.test", "http://*.test:81", "https://*"]),
            allowMethods=self.some(["GET", "POST", "*"]),
            allowHeaders=self.some([*_HEADERS, "*"]),
            exposeHeaders=self.some(_HEADERS),
            allowCredentials=self.pick([True, False]),
            maxAge=self.pick([1, 2**31 - 1]),
        )
        usual = [a_filter("URLRewrite", **target), a_filter("RequestRedirect", **target, **redirect)]
        usual += [a_filter("CORS", **cors), self._header_filter(), self._mirror_filter()]
        extension = a_filter("ExtensionRef", group="a.test", kind="Filter", name="a")
        return self._seldom(self.pick(usual), extension, a_filter("ExternalAuth", protocol="HTTP"))

    def _request_rule(self, match, filters, port):
        backends = self._list(lambda: self._weighted(port) | self.maybe(0.15, filters=[self._header_filter()]), 3)
        return {
            **self.maybe(0.85, backendRefs=backends, matches=self._list(match, self.pick([1, 1, 3]))),
            **self.maybe(0.5, filters=list({each["type"]: each for each in filters}.values())),
            **self.maybe(0.2, name=self.pick(["one", "two"])),
        }

    def _http_rule(self):
        timeouts = self.maybe(0.7, request=self.pick(_DURATIONS), backendRequest=self.pick(_DURATIONS))
        retry = self.maybe(0.7, codes=self.some([429, 500, 503]), attempts=self.pick([0, 1, 3]))
        retry |= self.maybe(0.5, backoff=self.pick(_DURATIONS))
        written = self._request_rule(self._http_match, self._list(self._http_filter, 3), 9080)
        return written | self.maybe(0.25, timeouts=timeouts, retry=retry)

    def _grpc_rule(self):
        filters = self._list(lambda: self.pick([self._header_filter, self._mirror_filter])())
        return self._request_rule(self._grpc_match, filters, self.pick([80, 7000, 9080]))

    def _route(self, kind):
        def connection_rule():
            port = {"TLSRoute": 443, "TCPRoute": 9000, "UDPRoute": 53}[kind]
            return {"backendRefs": self._list(lambda: self._weighted(port)), **self.maybe(name="one")}

        make = {"HTTPRoute": self._http_rule, "GRPCRoute": self._grpc_rule}.get(kind)
        rules = self._list(make, 3) if make else self._list(connection_rule, self._seldom(1, 2))
        hosts = self.maybe(0.7, hostnames=self.some(HOSTS, 3)) if kind in ROUTE_KINDS[:3] else {}
        return {"parentRefs": self._list(self._parent), "rules": rules, **hosts}

    def api_spec(self, kind):
        makers = {
            "Gateway": self._gateway,
            "GatewayClass": self._gateway_class,
            "ListenerSet": self._listener_set,
            "ReferenceGrant": self._reference_grant,
            "BackendTLSPolicy": self._backend_tls_policy,
        }
        # Unlike deepcopy, this separates shared parts.
        return json.loads(json.dumps(self._route(kind) if kind in ROUTE_KINDS else makers[kind]()))

    def api_object(self, oddness=0.0):
        [kind] = self.rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        spec, identity = self.api_spec(kind), self.identity()
        for _ in range(self.pick([1, 1, 2, 5]) if self.rng.random() < oddness else 0):
            self.spoil(spec, {}, ("",))
        if kind in ("Gateway", "GatewayClass"):
            identity["namespace"] = self._seldom("book", "other") if kind == "Gateway" else None
        name = self.pick("abc" if kind in ("Gateway", "GatewayClass", "ListenerSet") else "abcdef")
        return api_object(kind, name, **identity) | {"spec": spec}

    def mixed_object(self, oddness=0.0):
        return (self.api_object if self.rng.random() < 0.75 else self.any_object)(oddness)


WEIGHTS = {"HTTPRoute": 10, "GRPCRoute": 3, "TLSRoute": 3, "TCPRoute": 2, "UDPRoute": 1.5, "Gateway": 3}
WEIGHTS |= {"ListenerSet": 2, "ReferenceGrant": 2, "BackendTLSPolicy": 1.5, "GatewayClass": 0.5}
