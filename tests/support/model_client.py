"""A model of Envoy's xDS client that speaks real protocol bytes, and a world of resources for it to follow.

A resource's content is a serial number and the names that it refers to.
"""

import collections
import json

from envoy.service.discovery.v3 import discovery_pb2

from controlplane.xds.resources import CDS, EDS, LDS, RDS, Layer, Resource, ResourceType, View

ROUTING_TYPES = (CDS, EDS, LDS, RDS)


def resource(kind, name, serial=0, uses=(), bad=False):
    return Resource.of(kind, name, json.dumps({"name": name, "serial": serial, "uses": uses, "bad": bad}).encode())


def snapshot_of(resources):
    """`resources` maps each type to a list. Two layers make names move between layers too."""
    return {
        kind: View((Layer(each[::2]), Layer(each[1::2]))) for kind in ResourceType for each in [resources.get(kind, [])]
    }


def _read(content):
    if content.startswith(b"{"):
        return json.loads(content)
    return {"name": content[2:].decode(), "serial": None, "uses": [], "bad": False}  # An empty assignment.


class ModelEnvoy:
    """Warms clusters until their endpoints come and holds CDS requests back meanwhile, as Envoy does.

    With `atomic`, a response with a bad resource is refused whole; otherwise its other resources are applied.
    """

    def __init__(self, delta, atomic):
        self.delta, self.atomic = delta, atomic
        self.held = {kind: {} for kind in ResourceType}
        self.warming = {}
        self.versions = {kind: {} for kind in ResourceType}
        self.nonces = dict.fromkeys(ResourceType, "")
        self.rejections = 0
        self.connect()

    def connect(self):
        self.outbox = collections.deque()
        self._paused = []
        self._announced = {}
        for kind in ROUTING_TYPES:
            if kind in (CDS, LDS) or self._wanted(kind):
                self._request(kind, "" if self.delta else self.nonces[kind])

    def _wanted(self, kind):
        if kind is EDS:
            return self.held[CDS].keys() | self.warming.keys()
        return {name for listener in self.held[LDS].values() for name in listener["uses"]} if kind is RDS else set()

    def _request(self, kind, nonce="", error=None):
        if kind is CDS and self.warming:
            self._paused = [*(self._paused if self.delta else []), (nonce, error)]
            return
        wanted, announced = self._wanted(kind), self._announced.get(kind)
        common = {"type_url": kind.value, "response_nonce": nonce, "error_detail": error and {"message": error}}
        if self.delta:
            request = discovery_pb2.DeltaDiscoveryRequest(
                resource_names_subscribe=sorted(wanted - (announced or set())),
                resource_names_unsubscribe=sorted((announced or set()) - wanted),
                initial_resource_versions=self.versions[kind] if announced is None else {},
                **common,
            )
        else:
            version = "some" if self.held[kind] else ""
            request = discovery_pb2.DiscoveryRequest(resource_names=sorted(wanted), version_info=version, **common)
        self._announced[kind] = wanted
        self.outbox.append(request.SerializeToString())

    def receive(self, content):
        if self.delta:
            response = discovery_pb2.DeltaDiscoveryResponse.FromString(content)
            entries = [(_read(each.resource.value), each.version) for each in response.resources]
            assert [entry["name"] for entry, _ in entries] == [each.name for each in response.resources]
        else:
            response = discovery_pb2.DiscoveryResponse.FromString(content)
            entries = [(_read(each.value), "") for each in response.resources]
        kind = ResourceType(response.type_url)
        if kind in (EDS, RDS):
            entries = [(entry, version) for entry, version in entries if entry["name"] in self._wanted(kind)]
        known = self.held[kind].keys() | (self.warming.keys() if kind is CDS else set())
        absent = known - {entry["name"] for entry, _ in entries} if kind in (CDS, LDS) else set()
        is_refused = any(entry["bad"] for entry, _ in entries)
        if not (is_refused and self.atomic):
            self._apply(kind, entries, response.removed_resources if self.delta else absent)
        self.rejections += is_refused
        self.nonces[kind] = response.nonce
        self._follow_references()
        self._request(kind, response.nonce, "a bad resource" if is_refused else None)
        if not self.warming:
            paused, self._paused = self._paused, []
            for nonce, error in paused:
                self._request(CDS, nonce, error)

    def _apply(self, kind, entries, removed):
        for entry, version in entries:
            name = entry["name"]
            if entry["bad"]:
                continue
            self.versions[kind][name] = version
            if kind is not CDS:
                self.held[kind][name] = entry
            elif entry != self.warming.get(name, self.held[CDS].get(name)):
                self.warming[name] = entry
        for name in removed:
            self.versions[kind].pop(name, None)
            if kind in (CDS, LDS):  # Envoy keeps endpoints and routes until their cluster or listener goes.
                self.held[kind].pop(name, None)
            if kind is CDS:
                self.warming.pop(name, None)
        if kind is EDS:
            for name in self.warming.keys() & {*removed, *(entry["name"] for entry, _ in entries)}:
                self.held[CDS][name] = self.warming.pop(name)

    def _follow_references(self):
        for kind in (EDS, RDS):
            wanted = self._wanted(kind)
            for name in (self.held[kind].keys() | self.versions[kind].keys()) - wanted:
                self.held[kind].pop(name, None)
                self.versions[kind].pop(name, None)
            if wanted != self._announced.get(kind, set()):
                self._request(kind, "" if self.delta else self.nonces[kind])

    def dangling_routes(self):
        """Clusters that a live route uses but that are not ready: each would fail requests."""
        used = {cluster for table in self.held[RDS].values() for cluster in table["uses"]}
        return {name for name in used if name not in self.held[CDS] or name not in self.held[EDS]}
