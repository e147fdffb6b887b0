"""A simulated proxy, which subscribes and acknowledges over delta xDS in the order that Envoy does."""

import asyncio

from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse

from benchmarks import references
from benchmarks.grpc_connection import GrpcConnection
from benchmarks.references import CDS, ECDS, EDS, LDS, RDS, SDS, VHDS

METHOD = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"
RETRY_SECONDS = 0.5
_BY_NAME = (EDS, RDS, SDS, ECDS, VHDS)


class Proxy:
    """`calls` are the hosts and ports that the pod's application calls as soon as it has started."""

    def __init__(self, fleet, pod, token=None, calls=()):
        self.pod, self.token, self._fleet, self._calls = pod, token, fleet, calls
        self._connection = None
        self._forget()

    def _forget(self):
        self.subscribed = {kind: set() for kind in _BY_NAME}
        self._missing = {kind: set() for kind in _BY_NAME}
        self._listeners = None  # What each refers to, once there are listeners.
        self._cluster_secrets, self._cluster_nonces = set(), []
        self._asked_for = {}  # By cluster, the virtual host that a first call needs next.
        self._wants_listeners = self._awaits_vhds = self.is_on_demand = self._has_called = self.is_configured = False

    async def run(self):
        pod, target = self.pod, self._fleet.target
        headers = {":method": "POST", ":scheme": "https" if target.tls else "http", ":path": METHOD}
        headers |= {":authority": "xds", "te": "trailers", "content-type": "application/grpc"}
        headers |= {"authorization": f"Bearer {self.token}"} if self.token else {}
        first = DeltaDiscoveryRequest(type_url=CDS, node=pod.node() | {"user_agent_name": "envoy"}).SerializeToString()
        try:
            while True:
                try:
                    if not (self._connection and self._connection.is_open):
                        self._connection = await target.connect(lambda: GrpcConnection(self._receive))
                    reason = await self._connection.call(headers, first)
                except OSError as error:
                    reason = str(error)
                self._fleet.lost(self, reason)
                self._forget()
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            if self._connection:
                self._connection.close()

    def _send(self, kind, **fields):
        self._connection.send(DeltaDiscoveryRequest(type_url=kind, **fields).SerializeToString())

    def _receive(self, content):
        response = DeltaDiscoveryResponse.FromString(content)
        kind = response.type_url
        self._fleet.received(self, kind, content)
        if kind == CDS:
            self._take_clusters(response)
            self._cluster_nonces.append(response.nonce)
        else:
            if kind == LDS:
                self._take_listeners(response)
            elif missing := self._missing[kind]:
                missing.difference_update([resource.name for resource in response.resources])
                if kind == RDS:
                    self._take_new_tables(response)
            self._awaits_vhds &= kind != VHDS
            self._send(kind, response_nonce=response.nonce)
        if self._cluster_nonces and not (self._missing[EDS] or self._missing[SDS] & self._cluster_secrets):
            self._finish_warming()
        if not self.is_configured and self._lacks_nothing():
            self._start_application()

    def _lacks_nothing(self):
        return self._listeners is not None and not (self._awaits_vhds or self._asked_for or any(self._missing.values()))

    def _start_application(self):
        if self.is_on_demand and self._calls and not self._has_called:
            self._has_called = True
            self._asked_for = {f"on-demand|{host}": f"{port}/{host}:{port}" for host, port in self._calls}
            self._send(CDS, resource_names_subscribe=self._asked_for)
        else:
            self.is_configured = True
            self._fleet.configured(self)

    def _take_clusters(self, response):
        known, names = self._fleet.references, [resource.name for resource in response.resources]
        known.read_clusters(response.resources, names)
        wanted = self.subscribed[EDS] | known.eds_clusters.intersection(names)
        self._subscribe(EDS, wanted.difference(response.removed_resources))
        self._cluster_secrets.update(*set(map(known.secrets_of.get, names)))
        self._subscribe(SDS, self.subscribed[SDS] | self._cluster_secrets)
        if self._asked_for:
            hosts = {self._asked_for.pop(name) for name in names if name in self._asked_for}
            self._subscribe(VHDS, self.subscribed[VHDS] | hosts)

    def _take_listeners(self, response):
        listeners = (self._listeners or {}) | {
            resource.name: references.of_listener(resource.resource.value) for resource in response.resources
        }
        self._listeners = {name: each for name, each in listeners.items() if name not in response.removed_resources}
        for kind, kept in ((ECDS, set()), (RDS, set()), (SDS, self._cluster_secrets)):
            self._subscribe(kind, kept.union(*(names[kind] for names in self._listeners.values())))

    def _take_new_tables(self, response):
        if not self.is_on_demand and any(map(self._fleet.references.has_vhds, response.resources)):
            self.is_on_demand = self._awaits_vhds = True
            self._send(VHDS)

    def _subscribe(self, kind, names):
        added, dropped = names - self.subscribed[kind], self.subscribed[kind] - names
        if added or dropped:
            self.subscribed[kind], self._missing[kind] = names, (self._missing[kind] | added) - dropped
            self._send(kind, resource_names_subscribe=added, resource_names_unsubscribe=dropped)

    def _finish_warming(self):
        """Envoy acknowledges clusters, and first asks for listeners, once it has their endpoints and secrets."""
        for nonce in self._cluster_nonces:
            self._send(CDS, response_nonce=nonce)
        self._cluster_nonces.clear()
        if not self._wants_listeners:
            self._wants_listeners = True
            self._send(LDS)
