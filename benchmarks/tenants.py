"""A namespace with objects of every kind, none of whose names, addresses or ports has been seen before."""

import ipaddress

from benchmarks.world import INJECTED, SYSTEM, Pod, namespace
from controlplane.config.kinds import KINDS
from tests.support import objects, policies
from tests.support.tokens import Signer

_ADDRESSES = ipaddress.ip_network("10.128.0.0/10")


class Tenant:
    def __init__(self, number, key_pair):
        self.name, self._key_pair = f"t{number}", key_pair
        self._port, self._host = 20_000 + number % 40_000, f"t{number}.example.com"
        self._addresses = [str(_ADDRESSES[8 * number + offset]) for offset in range(1, 6)]
        name, (first, second, third, *_) = self.name, self._addresses
        self.sidecars = [
            Pod(f"{name}-{version}", name, address, {"app": name, "version": f"{name}-{version}", **INJECTED})
            for version, address in (("a", first), ("b", second))
        ]
        self.gateway = Pod(f"{name}-edge", name, third, {"app": f"{name}-edge", "meshctl.io/proxy": "gateway"})
        self.pods = [*self.sidecars, self.gateway]

    def surroundings(self):
        topology = {"topology.kubernetes.io/region": "region", "topology.kubernetes.io/zone": self.name}
        return [namespace(self.name), objects.manifest("v1", "Node", self.name, None, labels=topology)]

    def contents(self):
        name, here = self.name, {"namespace": self.name}
        pods = [pod.manifest() for pod in self.pods]
        for pod in pods:
            pod["spec"]["nodeName"] = name
        tls = {"protocol": "HTTPS", "number": 8443, "tls": {"mode": "SIMPLE", "credentialName": name}}
        servers = [objects.server(self._host, number=8080), objects.server(self._host, **tls)]
        caller = {"principals": [f"cluster.local/ns/{name}/sa/{name}"]}
        machine = {"address": self._addresses[3], "labels": {"app": f"{name}-machine"}}
        selector = {"workloadSelector": {"labels": machine["labels"]}}
        return [
            *pods,
            objects.service(name, ports=self._ports(), **here),
            self._slice(ready=True),
            objects.secret(name, self._key_pair.entries(), name),
            objects.destination_rule(name, f"{name}-a", f"{name}-b", **here),
            self._rule("first"),
            objects.gateway(name, *servers, selector={"app": self.gateway.labels["app"]}, **here),
            objects.service_entry(name, f"machine.{self._host}", ports=[(self._port, "HTTP")], **selector, **here),
            objects.istio("WorkloadEntry", name, name, **machine),
            objects.sidecar(name, "./*", "n0/*", app=name, **here),
            objects.security("PeerAuthentication", name, name, mtls={"mode": "PERMISSIVE"}),
            policies.policy(name, policies.rule(caller, paths=[f"/{name}/*"]), app=name, **here),
            policies.authentication(name, Signer(self._host).rule(), app=name, **here),
            *self._load_balancers(),
            # Those that follow are there for their diagnostics.
            objects.virtual_service(f"{name}-lost", objects.route(f"{name}-nowhere"), **here),
            *(
                objects.manifest(f"{kind.group}/{kind.versions[0]}", kind.name, name, name, spec={})
                for kind in KINDS
                if not kind.parse
            ),
        ]

    def edits(self):
        settings = policies.mesh_settings(SYSTEM, trustDomainAliases=[self._host])
        return [self._rule("second"), self._slice(ready=False), *([settings] if self._port % 10 == 0 else [])]

    def _load_balancers(self):
        name = self.name
        for provider in ("envoy", "haproxy"):
            own, path = f"{name}-{provider}", objects.path(f"/{name}", name, port=self._port)
            yield objects.ingress_class(own, f"meshctl.io/{provider}")
            yield objects.ingress(
                own, objects.host_rule(f"{provider}.{self._host}", path), of_class=own, namespace=name
            )
        for provider in ("meshctl-envoy", "meshctl-ovn"):
            yield objects.handed_to(
                provider, objects.service(f"{name}-{provider}", ports=self._ports(), namespace=name)
            )

    def _ports(self):
        return [objects.port("http", self._port), objects.port("tcp", 9000)]

    def _slice(self, ready):
        endpoints = [self.sidecars[0].endpoint(), self.sidecars[1].endpoint(ready)]
        return objects.endpoint_slice(self.name, self.name, self._ports(), endpoints, self.name)

    def _rule(self, word):
        name = self.name
        matched = objects.route(name, f"{name}-b", self._port, match=[{"uri": {"regex": f"/{name}/{word}/.+"}}])
        rules = matched, objects.route(name, f"{name}-a", self._port)
        return objects.virtual_service(name, *rules, hosts=[name, self._host], gateways=["mesh", name], namespace=name)
