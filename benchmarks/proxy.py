"""A simulated proxy, which subscribes and acknowledges over delta xDS in the order that Envoy does."""

import asyncio
import functools

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse

from benchmarks.grpc_connection import GrpcConnection
from controlplane.xds.resources import ResourceType

CDS, EDS, LDS, RDS, SDS = (ResourceType[name].value for name in ("CDS", "EDS", "LDS", "RDS", "SDS"))
METHOD = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"
SECRETS = frozenset(["default", "ROOTCA"])
RETRY_SECONDS = 0.5


@functools.lru_cache(maxsize=256)
def _route_tables(listener):
    parsed = Listener.FromString(listener)
    configs = (
        network_filter.typed_config
        for chain in (*parsed.filter_chains, parsed.default_filter_chain)
        for network_filter in chain.filters
    )
    managers = (config.value for config in configs if config.type_url.endswith(".HttpConnectionManager"))
    return {HttpConnectionManager.FromString(manager).rds.route_config_name for manager in managers} - {""}


class Proxy:
    def __init__(self, fleet, pod, token=None):
        self.pod, self._fleet, self._token = pod, fleet, token
        self._connection = None
        self._forget()

    def _forget(self):
        self.subscribed = {EDS: set(), RDS: set(), SDS: set()}
        self._missing = {EDS: set(), RDS: set(), SDS: set()}
        self._tables_of = None  # By listener, once there are listeners.
        self._cluster_nonces = []
        self._wants_listeners = self.is_configured = False

    async def run(self):
        pod, target = self.pod, self._fleet.target
        role = "router" if pod.labels.get("meshctl.io/proxy") == "gateway" else "sidecar"
        node = {
            "id": f"{role}~{pod.address}~{pod.name}.{pod.namespace}~{pod.namespace}.svc.cluster.local",
            "cluster": pod.name,
            "metadata": {"NAMESPACE": pod.namespace, "LABELS": pod.labels, "CLUSTER_ID": "Kubernetes"},
        }
        headers = {":method": "POST", ":scheme": "https" if target.tls else "http", ":path": METHOD}
        headers |= {":authority": "xds", "te": "trailers", "content-type": "application/grpc"}
        headers |= {"authorization": f"Bearer {self._token}"} if self._token else {}
        first = DeltaDiscoveryRequest(type_url=CDS, node=node).SerializeToString()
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
            self._send(kind, response_nonce=response.nonce)
        if self._cluster_nonces and not (self._missing[EDS] or self._missing[SDS]):
            self._finish_warming()
        if not self.is_configured and self._tables_of is not None and not self._missing[RDS]:
            self.is_configured = True
            self._fleet.configured(self)

    def _take_clusters(self, response):
        uses_eds, resources = self._fleet.uses_eds, response.resources
        names = [resource.name for resource in resources]
        if unknown := set(names).difference(uses_eds):
            for resource in resources:
                if resource.name in unknown:
                    uses_eds[resource.name] = Cluster.FromString(resource.resource.value).type == Cluster.EDS
        self._subscribe(EDS, self.subscribed[EDS].union(filter(uses_eds.get, names)) - {*response.removed_resources})
        if self._token:
            self._subscribe(SDS, SECRETS)

    def _take_listeners(self, response):
        tables = (self._tables_of or {}) | {
            resource.name: _route_tables(resource.resource.value) for resource in response.resources
        }
        self._tables_of = {name: routes for name, routes in tables.items() if name not in response.removed_resources}
        self._subscribe(RDS, set().union(*self._tables_of.values()))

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
