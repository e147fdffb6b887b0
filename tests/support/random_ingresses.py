"""Seeded Ingresses, and Gateways and VirtualServices that compete with them for the same hosts and ports."""

from tests.support import objects
from tests.support.edge import https

HOSTS = ["a.test", "b.test", "x.a.test", "*.test", "*.a.test"]
NAMES = ["a.test", "b.test", "c.test", "x.a.test", "y.a.test", "z.y.a.test", "z.b.test", "else.example"]
PATHS = ["/", "/a", "/a/", "/a/b", "/ab", "/a{b", "/%41"]
SECRETS = ["a", "b", "ca"]
_AGES = [f"202{year}-01-01T00:00:00Z" for year in range(5)]


class EdgeGenerator:
    """`services` are the names that backends have."""

    def __init__(self, rng, services, namespaces=("book", "book", "other")):
        self.rng, self.pick, self.services, self.namespaces = rng, rng.choice, services, namespaces

    def _some(self, choices, least=1, most=2):
        return self.rng.sample(choices, self.rng.randint(least, most))

    def _identity(self):
        return {"namespace": self.pick(self.namespaces), "created": self.pick(_AGES)}

    def _path(self):
        text, kind = self.pick(PATHS), self.pick(["Prefix", "Prefix", "Exact", "ImplementationSpecific"])
        text += self.pick(["", ".*"]) if kind == "ImplementationSpecific" else ""
        return objects.path(text, self.pick(self.services), kind, self.pick([9080, 9080, "http", 81]))

    def _tls(self):
        hosts = self._some(HOSTS, 0)
        return {"secretName": self.pick(SECRETS)} | ({"hosts": hosts} if hosts else {})

    def ingress(self):
        rules = [
            objects.host_rule(host, *(self._path() for _ in range(self.rng.randint(0 if host else 1, 3))))
            for host in self._some([*HOSTS, ""], 0, 3)
        ]
        spec = {"tls": [self._tls() for _ in range(self.rng.randint(0, 2))]}
        if not rules or self.rng.random() < 0.25:
            spec["defaultBackend"] = objects.backend(self.pick(self.services))
        of_class = self.pick(["istio"] * 8 + ["mesh", None])
        written = objects.ingress(self.pick("abcdef"), *rules, of_class=of_class, **self._identity(), **spec)
        return objects.annotated(written, {"meshctl.io/share-hosts-with": self.pick(["", "", "*"])})

    def ingress_class(self):
        controller = self.pick(["meshctl.io/envoy", "meshctl.io/haproxy", "example.com/other"])
        is_default = self.pick(["true", "false"])
        written = objects.ingress_class("mesh", controller)
        return objects.annotated(written, {"ingressclass.kubernetes.io/is-default-class": is_default})

    def _server(self):
        hosts = self._some([*HOSTS, "*"])
        if self.rng.random() < 0.5:
            return https(*hosts, number=443, credentialName=self.pick(SECRETS))
        if self.rng.random() < 0.1:
            return objects.server(*hosts, number=self.pick([80, 443]), protocol="TCP")
        return objects.server(*hosts, **self.pick([{}, {}, {"tls": {"httpsRedirect": True}}]))

    def gateway(self):
        servers = [self._server() for _ in range(self.rng.randint(1, 3))]
        return objects.gateway(self.pick(["one", "two"]), *servers, created=self.pick(_AGES))

    def virtual_service(self):
        rule = objects.route(self.pick(self.services), port=9080, match=[{"uri": {"prefix": self.pick(PATHS[:3])}}])
        more = {"hosts": self._some([*HOSTS, "*"]), "gateways": ["one", "two"], "created": self.pick(_AGES)}
        return objects.virtual_service(self.pick(["one", "two"]), rule, **more)

    def any_object(self):
        return self.pick([*[self.ingress] * 5, *[self.gateway, self.virtual_service] * 2, self.ingress_class])()
