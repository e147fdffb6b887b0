"""Envoy's two admin documents, /config_dump and /clusters, with their fields in camelCase.

Envoy dumps `field_names`; istioctl prints `fieldNames`. Only the schema tells a field from a map's key.
Parsing into protobuf messages would do the same, but it loses whatever is newer than our copy of the schema.
"""

import functools
import importlib
import json
import pkgutil
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from controlplane.api import filter_chain_pb2
from meshctl.errors import CommandError

Message = dict[str, Any]

# A dump chooses what gets imported, so only names inside xds-protos' own packages count.
KNOWN_TYPE = re.compile(r"((?:envoy|xds|udpa)(?:\.[a-z][a-z0-9_]*)+)(?:\.[A-Z][A-Za-z0-9]*)+")
WRAPPED_UINT32 = "google.protobuf.UInt32Value"

# For each kind: its section, the field that holds a resource, and the lists of those in force and of those warming.
DYNAMIC_SECTIONS = {
    "cluster": ("Clusters", "cluster", "dynamicActiveClusters", "dynamicWarmingClusters"),
    "endpoint": ("Endpoints", "endpointConfig", "dynamicEndpointConfigs", ""),
    "listener": ("Listeners", "listener", "dynamicListeners", "dynamicListeners"),
    "route": ("Routes", "routeConfig", "dynamicRouteConfigs", ""),
    "secret": ("Secrets", "secret", "dynamicActiveSecrets", "dynamicWarmingSecrets"),
    "filter": ("Ecds", "ecdsFilter", "ecdsFilters", ""),
}


class MalformedDumpError(ValueError):
    pass


def type_name(message: Message) -> str:
    return str(message.get("@type", "")).rpartition("/")[2]


def camel_case(message: Message, full_name: str | None = None) -> Message:
    """Rename the fields of a message of the given type, or of its own `@type`. Either spelling may come in."""
    return _message(message, find_descriptor(full_name or type_name(message)))


@functools.cache
def find_descriptor(full_name: str) -> Descriptor | None:
    known = KNOWN_TYPE.fullmatch(full_name)
    if not known:
        return None
    if known[1] == filter_chain_pb2.DESCRIPTOR.package:
        return _registered(full_name)
    try:
        package = importlib.import_module(known[1])
        for module in pkgutil.iter_modules(getattr(package, "__path__", ())):
            if module.name.endswith("_pb2") and not _registered(full_name):
                importlib.import_module(f"{package.__name__}.{module.name}")
    except ImportError:
        return None
    return _registered(full_name)


def _registered(full_name: str) -> Descriptor | None:
    try:
        descriptor: Descriptor = descriptor_pool.Default().FindMessageTypeByName(full_name)
    except KeyError:
        return None
    return descriptor


@functools.cache
def _fields(descriptor: Descriptor | None) -> dict[str, FieldDescriptor]:
    fields = descriptor.fields if descriptor else ()
    return {spelling: field for field in fields for spelling in (field.name, field.json_name)}


def _message(message: Message, descriptor: Descriptor | None) -> Message:
    fields = _fields(descriptor)
    renamed = {}
    for key, value in message.items():
        if key not in fields:
            # The key is a field's name for certain. What lies below it might be a map, so that stays as it is.
            renamed[re.sub(r"_+(.)", lambda match: match[1].upper(), key)] = value
        elif value is not None:
            renamed[fields[key].json_name] = _field(value, fields[key])
    return renamed


def _field(value: Any, field: FieldDescriptor) -> Any:
    if not field.is_repeated:
        return _element(value, field)
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {key: _element(item, entry) for key, item in sorted(_expect(value, dict, field).items())}
    return [_element(item, field) for item in _expect(value, list, field)]


def _element(value: Any, field: FieldDescriptor) -> Any:
    descriptor = field.message_type
    if field.type == FieldDescriptor.TYPE_UINT32 or (descriptor and descriptor.full_name == WRAPPED_UINT32):
        # Protobuf's JSON also allows "9080" and 9080.0.
        whole = None if isinstance(value, int) else re.fullmatch(r"([0-9]{1,10})(\.0)?", str(value))
        return _expect(int(whole[1]) if whole else value, int, field)
    if descriptor is None:
        return _expect(value, str, field) if field.type == FieldDescriptor.TYPE_STRING else value
    if descriptor.full_name == "google.protobuf.Any":
        return camel_case(_expect(value, dict, field))
    if descriptor.full_name.startswith("google.protobuf."):
        # Structs, durations and wrappers have JSON forms of their own, without field names.
        return _with_sorted_keys(value)
    return _message(_expect(value, dict, field), descriptor)


def _with_sorted_keys(value: Any) -> Any:
    """Sorts maps, which Envoy dumps in another order each time. That would clutter a diff of two outputs."""
    if isinstance(value, dict):
        return {key: _with_sorted_keys(item) for key, item in sorted(value.items())}
    return [_with_sorted_keys(item) for item in value] if isinstance(value, list) else value


def _expect(value: Any, kind: type, field: FieldDescriptor) -> Any:
    if not isinstance(value, kind):
        wanted = {dict: "an object", list: "a list", str: "a string", int: "a whole number"}[kind]
        raise MalformedDumpError(f"{field.full_name} should be {wanted}, not {value!r:.40}")
    return value


class ResourceState(NamedTuple):
    """What Envoy has under one name. `error` is why it rejected the last update."""

    active: Message | None = None
    warming: Message | None = None
    error: str = ""


def _without_type(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "@type"}


def _parse(data: bytes, origin: str) -> Any:
    if not data.strip():
        raise CommandError(f"{origin} is empty")
    try:
        # Given bytes, the parser recognises UTF-8, UTF-16 and UTF-32, with or without a byte order mark.
        return json.loads(data)
    except json.JSONDecodeError as error:
        problem = f"invalid JSON at line {error.lineno}, column {error.colno} ({error.msg})"
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not valid {error.encoding.upper()}"
    except RecursionError:
        problem = "it is nested too deeply"
    raise CommandError(f"{origin} is not an Envoy dump: {problem}")


class ConfigDump:
    def __init__(self, data: bytes, origin: str) -> None:
        self.origin = origin
        document = _parse(data, origin)
        self._document: Message = document if isinstance(document, dict) else {}
        self._configs = self._document.get("configs", [])
        self._sections: dict[str, Message | None] = {}
        # An Envoy without a single cluster answers /clusters with {}.
        self.has_cluster_statuses = document == {} or bool({"cluster_statuses", "clusterStatuses"} & {*self._document})
        well_formed = isinstance(self._configs, list) and all(isinstance(config, dict) for config in self._configs)
        if not well_formed or not ("configs" in self._document or self.has_cluster_statuses):
            raise CommandError(
                f"{origin} is not an Envoy dump: expected the output of /config_dump, "
                "/clusters?format=json or `meshctl pc all -o json`"
            )

    def _camel_case(self, message: Message, full_name: str | None = None) -> Message:
        try:
            return camel_case(message, full_name)
        except MalformedDumpError as error:
            raise CommandError(f"{self.origin} is not an Envoy dump: {error}") from None

    def _find_section(self, name: str) -> Message | None:
        if name not in self._sections:
            found = (config for config in self._configs if type_name(config) == f"envoy.admin.v3.{name}ConfigDump")
            sections = [*map(self._camel_case, found)]
            if name == "Ecds" and sections:  # Each kind of filter has one of its own.
                filters = [extension for section in sections for extension in section.get("ecdsFilters", ())]
                sections = [{"ecdsFilters": filters}]
            self._sections[name] = next(iter(sections), None)
        return self._sections[name]

    def _section(self, name: str) -> Message:
        section = self._find_section(name)
        if section is not None:
            return section
        # Envoy leaves out the sections that it has no use for, such as routes when it only proxies TCP.
        if self._find_section("Bootstrap") is not None:
            return {}
        raise CommandError(f"{self.origin} holds no {name.lower()}: save Envoy's whole /config_dump")

    def _resources(self, section: str, key: str, *lists: str) -> list[Message]:
        entries = [entry for name in lists for entry in self._section(section).get(name, ())]
        states = [entry.get("activeState", entry) for entry in entries]
        return [_without_type(state[key]) for state in states if key in state]

    def whole(self) -> Message:
        self._section("Clusters")
        return {"configs": [self._camel_case(config) for config in self._configs]}

    def bootstrap(self) -> Message:
        return _without_type(self._section("Bootstrap"))

    def node_id(self) -> str:
        if node_id := self.bootstrap().get("bootstrap", {}).get("node", {}).get("id"):
            return str(node_id)
        raise CommandError(f"{self.origin} names no node, so it is not of a proxy in the mesh")

    def listeners(self) -> list[Message]:
        return self._resources("Listeners", "listener", "dynamicListeners", "staticListeners")

    def routes(self) -> list[Message]:
        return self._resources("Routes", "routeConfig", "dynamicRouteConfigs", "staticRouteConfigs")

    def clusters(self) -> list[Message]:
        return self._resources("Clusters", "cluster", "dynamicActiveClusters", "staticClusters")

    def filters(self) -> list[Message]:
        """The filters that came by ECDS."""
        return sorted(
            self._resources("Ecds", "ecdsFilter", "ecdsFilters"), key=lambda extension: extension.get("name", "")
        )

    def secrets(self) -> list[tuple[Message, bool]]:
        """Each secret, and whether the proxy is still waiting for it."""
        held = self._resources("Secrets", "secret", "dynamicActiveSecrets", "staticSecrets")
        awaited = self._section("Secrets").get("dynamicWarmingSecrets", ())
        return [*((secret, False) for secret in held), *((entry, True) for entry in awaited)]

    @property
    def has_endpoints(self) -> bool:
        return self.has_cluster_statuses or self._find_section("Endpoints") is not None

    def cluster_statuses(self) -> list[Message]:
        """What /clusters says, or as much of it as a config dump tells."""
        if self.has_cluster_statuses:
            return list(self._camel_case(self._document, "envoy.admin.v3.Clusters").get("clusterStatuses", ()))
        if not self.has_endpoints:
            raise CommandError(
                f"{self.origin} holds no endpoints: save Envoy's /clusters?format=json or /config_dump?include_eds"
            )
        assignments = self._resources("Endpoints", "endpointConfig", "dynamicEndpointConfigs", "staticEndpointConfigs")
        # An assignment goes by its EDS service name, which several clusters may share.
        users: dict[str, list[str]] = {}
        if self._find_section("Clusters"):
            for cluster in self.clusters():
                name = cluster.get("name", "")
                users.setdefault(cluster.get("edsClusterConfig", {}).get("serviceName") or name, []).append(name)
        by_name = {assignment.get("clusterName", ""): assignment for assignment in assignments}
        return [
            {"name": cluster, "hostStatuses": list(_host_statuses(assignment))}
            for name, assignment in by_name.items()
            for cluster in users.get(name, [name])
        ]

    def resource_states(self, kind: str) -> dict[str, ResourceState]:
        """The resources that came over xDS, by name."""
        if kind == "endpoint" and not self.has_endpoints and self._section("Clusters").get("dynamicActiveClusters"):
            raise CommandError(f"{self.origin} holds no endpoints: save Envoy's /config_dump?include_eds")
        section_name, key, *lists = DYNAMIC_SECTIONS[kind]
        section = self._section(section_name)
        found: dict[str, ResourceState] = {}
        for state, listed in zip(("active", "warming"), lists, strict=True):
            for entry in section.get(listed, ()):
                resource = entry.get(f"{state}State", entry).get(key)
                named = entry | (resource or {})
                name = named.get("name") or named.get("clusterName", "")
                active, warming, error = found.get(name, ResourceState())
                if "errorState" in entry:
                    error = entry["errorState"].get("details", "no reason given").strip()
                own = resource and _without_type(resource)
                found[name] = (
                    ResourceState(own, warming, error) if state == "active" else ResourceState(active, own, error)
                )
        return found

    def not_in_force(self, kind: str) -> Iterator[str]:
        """A sentence for each listener, route or cluster that Envoy has received but does not use."""
        for name, resource in self.resource_states(kind).items():
            if resource.warming is not None:
                yield f"{kind} {name} has an update that is still warming"
            if resource.error:
                yield f"{kind} {name} has an update that Envoy rejected: {resource.error}"


def _host_statuses(assignment: Message) -> Iterator[Message]:
    for group in assignment.get("endpoints", ()):
        for member in group.get("lbEndpoints", ()):
            endpoint = member.get("endpoint", {})
            status = {
                "address": endpoint.get("address"),
                "healthStatus": {"edsHealthStatus": member.get("healthStatus", "UNKNOWN")},
                "weight": member.get("loadBalancingWeight"),
                "hostname": endpoint.get("hostname"),
                "priority": group.get("priority"),
                "locality": group.get("locality"),
            }
            yield {key: value for key, value in status.items() if value is not None}
