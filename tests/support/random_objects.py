"""Seeded objects. Istio's kinds are made from the CRDs' schemas, so a new field is covered as soon as it is declared.

MESHCTL_TEST_CRDS names another file of CRDs, such as Istio's own.
"""

import copy
import functools
import itertools
import json
import os
from collections import Counter
from pathlib import Path

import yaml

from controlplane.config import crds
from controlplane.config.diagnostics import Code, Severity
from controlplane.config.kinds import KINDS
from controlplane.model.proxy import Proxy
from tests.support import ROOT, field_values, objects, policies
from tests.support.compiled import parsed
from tests.support.field_table import SETTINGS, SPECS, by_ending
from tests.support.field_values import NAMESPACES, ODD_NUMBERS, ODD_TEXTS, ODD_VALUES, PORTS, SECRETS, VERSIONS
from tests.support.random_ingresses import EdgeGenerator

NAMES = ["a", "b", "c"]

_EDGE = frozenset({("istio", "ingressgateway"), ("app", "a")})
PROXIES = [
    Proxy("a-v1", "book", ("10.244.0.1",)),
    Proxy("b-v2", "other", ("10.244.0.2", "fd00::2"), labels=frozenset({("app", "b")})),
    Proxy("c-v1", "book", ("10.244.0.3",), labels=frozenset({("app", "c")}), is_authenticated=True),
    Proxy("a-v2", "istio-system", ("10.244.0.4",), True, _EDGE),
    Proxy("edge", "book", ("10.244.0.5", "fd00::5"), True, _EDGE, is_authenticated=True),
]
_WEIGHTS = {"VirtualService": 5, "DestinationRule": 4, "Gateway": 3, "ServiceEntry": 3, "Sidecar": 1.5, SETTINGS: 0.5}
_WEIGHTS["ProxyConfig"] = 0.2
_PROXY_CONFIGS = [
    "tracing: {sampling: 50, customTags: {a: {header: {name: x-a}}}}",
    "gatewayTopology: {numTrustedProxies: 2, proxyProtocol: {}}",
    "gatewayTopology: {numTrustedProxies: some}",
    "proxyHeaders: {attemptCount: {disabled: true}, server: {value: a}}",
    "proxyHeaders: {preserveHttp1HeaderCase: true, xForwardedHost: {enabled: true}}",
]
_BY_TYPE = {"string": ["a", "b"], "integer": [1, 3, 10], "number": [0.5, 10], "boolean": [True, True, False]}
_DISTRIBUTIONS = ["PreferClose", "PreferSameZone", "PreferSameNode", "Other"]
_VERSIONS = {kind.name: f"{kind.group}/{kind.versions[0]}" for kind in KINDS if kind.is_mesh_config and kind.parse}


@functools.cache
def schemas():
    """The schema of `spec` for each kind that we act on, and of the mesh's settings."""
    file = Path(os.environ.get("MESHCTL_TEST_CRDS") or ROOT / "manifests/crds.yaml")
    definitions = [each["spec"] for each in yaml.load_all(file.read_bytes(), yaml.CSafeLoader) if each]
    found = {each["names"]["kind"]: each["versions"][0]["schema"]["openAPIV3Schema"] for each in definitions}
    return {kind: found[kind]["properties"]["spec"] for kind in _VERSIONS} | {
        SETTINGS: crds.json_schema(SPECS[SETTINGS])
    }


def _inner(schema):
    """The schema of a list's items or of a map's values."""
    return schema.get("items") or schema.get("additionalProperties")


def _fields(schema, path):
    for name, field in schema.get("properties", {}).items():
        yield (*path, name)
        yield from _fields(field, (*path, name))
    if _inner(schema):
        yield from _fields(_inner(schema), path)


@functools.cache
def fields_of(kind):
    """Each field at any depth, as the kind and then names: positions in lists and keys of maps are left out."""
    return tuple(_fields(schemas()[kind], (kind,)))


def places(value, schema, path):
    """Everything in a value, as what holds it, its key there, its field and its schema."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        is_field = key in schema.get("properties", ())
        inner, field = (schema["properties"][key], (*path, key)) if is_field else (_inner(schema) or {}, path)
        yield value, key, field, inner
        yield from places(value[key], inner, field)


def manifest_of(kind, spec, name="one", namespace="book", created=None):
    if kind == SETTINGS:
        return policies.mesh_settings(**{"files": None, **spec})
    return objects.manifest(_VERSIONS[kind], kind, name, namespace, created, spec=spec)


def diagnosed(kind, spec, *codes):
    """The paths, from the top of the spec, that have a diagnostic with one of these codes."""
    found = parsed(manifest_of(kind, spec)).diagnostics
    return [each.path[2 if kind == SETTINGS else 1 :] for each in found if each.code in codes]


def errors_in(kind, spec):
    return diagnosed(kind, spec, *(code for code in Code if code.severity is Severity.ERROR))


def matters(spec, place, meaning):
    """Whether `meaning(spec)` changes without what is in this place."""
    holder, key, _, _ = place
    with_it, value = meaning(spec), holder.pop(key)
    without, holder[key] = meaning(spec), value
    return with_it != without


class Generator:
    """`uses` counts how often each field has been set in an object that has no error."""

    def __init__(self, rng, files=None, names=NAMES):
        self.rng, self.pick, self.files, self.names = rng, rng.choice, files, names
        self.uses, self._made = Counter(), Counter()
        self._pools, self._keys = field_values.plausible(names, files)
        self._wanted, self._restraint = set(), 1

    def some(self, choices, most=2):
        return list(dict.fromkeys(self.rng.sample(choices, self.rng.randint(1, min(most, len(choices))))))

    def maybe(self, chance=0.3, **fields):
        return {name: value for name, value in fields.items() if self.rng.random() < chance}

    def identity(self):
        created = self.pick([None, "2025-01-01T00:00:00Z", "2026-01-01T00:00:00Z"])
        return {"namespace": self.pick(NAMESPACES), "created": created}

    def _value(self, schema, path):
        kind, pool = schema.get("type"), by_ending(self._pools, path)
        if "properties" in schema:
            return self._structure(schema, path)
        if kind == "array":
            items = [self._value(schema["items"], path) for _ in range(self.pick([1, 1, 1, 2, 2, 3]))]
            return [item for position, item in enumerate(items) if item not in items[:position]]
        if kind == "object" and pool and isinstance(pool[0], dict):
            return dict(self.pick(pool))
        if kind == "object":
            keys = self.some(by_ending(self._keys, path, ["a", "b"]))
            return {key: self._value(_inner(schema) or {}, path) for key in keys}
        types = {"string": str, "integer": int, "number": int | float, "boolean": bool}.get(kind, object)
        fitting = [each for each in pool or () if isinstance(each, types)]
        return copy.copy(self.pick(schema.get("enum") or fitting or _BY_TYPE.get(kind, ["a"])))

    def _structure(self, schema, path):
        def chance(name):
            if name in schema.get("required", ()):
                return 2
            usual = by_ending(field_values.CHANCES, (*path, name), 0.3 if len(schema["properties"]) > 3 else 0.6)
            return 1.5 if (*path, name) in self._wanted else usual if usual > 0.8 else usual * self._restraint

        chosen = []
        # Of alternatives, the one that is most wanted usually comes first.
        for name in sorted(schema["properties"], key=lambda name: -chance(name) * self.rng.uniform(0.2, 1)):
            is_excluded = any(name in group and not group.isdisjoint(chosen) for group in field_values.ALTERNATIVES)
            if self.rng.random() < chance(name) * (0.03 if is_excluded else 1):
                chosen += [name, *({field_values.COMPANIONS.get(name)} & schema["properties"].keys())]
        drawn = {name: self._value(schema["properties"][name], (*path, name)) for name in chosen}
        return field_values.harmonised(path[-1], drawn, self.pick) if self.rng.random() < 0.9 else drawn

    def _mend(self, kind, spec, error):
        """Redraw or drop what is wrong, or something around it. The parser knows the rules that span fields."""
        trail, value, schema, path = [], spec, schemas()[kind], (kind,)
        for key in error:
            is_field = key in schema.get("properties", ())
            is_there = isinstance(value, dict | list) and key in (
                value if isinstance(value, dict) else range(len(value))
            )
            if not (is_there or (is_field and isinstance(value, dict))):
                break
            schema, path = (schema["properties"][key], (*path, key)) if is_field else (_inner(schema) or {}, path)
            trail.append((value, key, schema, path))
            value = value[key] if is_there else None
        while trail and self.rng.random() < 0.2:
            trail.pop()
        if not trail:
            return self._value(schemas()[kind], (kind,)) if self.rng.random() < 0.3 or not error else spec
        holder, key, schema, path = trail[-1]
        can_go = key in holder if isinstance(holder, dict) else len(holder) > 1
        if can_go and self.rng.random() < 0.4:
            del holder[key]
        else:
            holder[key] = self._value(schema, path)
        return spec

    def spec(self, kind, wanted=None, restraint=1):
        """Nearly always without errors. It tends to have the `wanted` fields, by default some that are seldom set."""
        self._made[kind] += 1
        if wanted is None:
            rare = [path for path in fields_of(kind) if self.uses[path] * 100 < self._made[kind]]
            wanted = self.rng.sample(rare, min(len(rare), self.pick([1, 5, 40])))
        self._wanted = {path[:length] for path in wanted for length in range(len(path) + 1)}
        self._restraint = restraint
        spec = self._value(schemas()[kind], (kind,))
        for attempt in range(25):
            if not (errors := errors_in(kind, spec)):
                self.uses.update({path for _, _, path, _ in places(spec, schemas()[kind], (kind,))})
                break
            for error in reversed(errors):
                spec = self._mend(kind, spec, error)
            if attempt == 8:
                self._wanted = set()  # They may not go together.
        return spec

    def examples(self, field, attempts=150):
        """Specs without errors that have this field, small ones first, each with the field's first place in it."""
        kind = field[0]
        for attempt in range(attempts):
            spec = self.spec(kind, [field], restraint=min(attempt / 10, 1.2))
            found = [place for place in places(spec, schemas()[kind], (kind,)) if place[2] == field]
            if found and not errors_in(kind, spec):
                yield spec, found[0]

    def spoil(self, value, schema, path):
        """Replace one value or key with something odd. It is mostly of the right type, as an API server insists."""
        if found := list(places(value, schema, path)):
            holder, key, field, _ = self.pick(found)
            same_type = {str: ODD_TEXTS, int: ODD_NUMBERS, float: ODD_NUMBERS, list: [[]], dict: [{}]}
            odd = self.pick(same_type.get(type(holder[key]), ODD_VALUES) if self.rng.random() < 0.85 else ODD_VALUES)
            if self.rng.random() < 0.15 and isinstance(holder, dict):
                holder[self.pick(ODD_TEXTS)] = holder.pop(key)
            elif not is_missing_file(field, odd):
                holder[key] = copy.deepcopy(odd)

    def istio_object(self, oddness=0.0, kinds=None):
        kinds = kinds or list(schemas())
        [kind] = self.rng.choices(kinds, [_WEIGHTS.get(each, 1) for each in kinds])
        spec = self.spec(kind)
        for _ in range(self.pick([1, 1, 2, 5]) if self.rng.random() < oddness else 0):
            self.spoil(spec, schemas()[kind], (kind,))
        manifest = manifest_of(kind, spec, self.pick(["one", "two", "three"]), **self.identity())
        return self.distributed(manifest) if kind == "ServiceEntry" else manifest

    def service(self):
        name, kinds = self.pick(self.names), ["http", "http", "grpc", "tcp", "tls", "x"]
        ports = [
            objects.port(f"{self.pick(kinds)}-{number}", number, self.pick([None, "web", 8080, 15000]))
            for number in self.some(PORTS, 4)
        ]
        if self.rng.random() < 0.15:
            target = self.pick(["localhost", "a.test", f"{self.pick(self.names)}.book.svc.cluster.local"])
            return objects.external_name(name, target, ports, self.pick(NAMESPACES))
        address = self.pick([None, "None", "fd00:96::1", *(f"10.96.0.{number}" for number in range(1, 8))])
        extra = self.maybe(0.15, selector=None, sessionAffinity="ClientIP", publishNotReadyAddresses=True)
        extra |= self.maybe(0.15, internalTrafficPolicy="Local", trafficDistribution=self.pick(_DISTRIBUTIONS))
        written = objects.service(name, address, ports, **self.identity(), **extra)
        written["metadata"] |= self.maybe(0.1, labels={"experimental.istio.io/disable-gateway-port-translation": ""})
        return self.distributed(written)

    def distributed(self, manifest):
        annotations = self.maybe(0.15, **{"networking.istio.io/traffic-distribution": self.pick(_DISTRIBUTIONS)})
        return objects.annotated(manifest, annotations) if annotations else manifest

    def pod(self):
        app, version, number = self.pick(self.names), self.pick(VERSIONS), self.rng.randint(1, 9)
        addresses = [f"10.244.0.{number}", f"fd00::{number}"][: self.rng.randint(1, 2)]
        labels = {"app": self.pick([app, app, *self.names]), "version": version}
        labels |= self.maybe(0.6, **{"meshctl.io/proxy": "sidecar"})
        state = self.maybe(0.15, ready=False, terminating=True, node="node-b")
        written = objects.pod(f"{app}-{version}", addresses, labels, self.pick(NAMESPACES), **state)
        annotations = self.maybe(0.3, **{"proxy.istio.io/config": self.pick(_PROXY_CONFIGS)})
        return objects.annotated(written, annotations) if annotations else written

    def node(self):
        labels = {"topology.kubernetes.io/region": self.pick(["r1", "r2"])}
        labels |= self.maybe(0.8, **{"topology.kubernetes.io/zone": self.pick(["x", "z"])})
        return objects.manifest("v1", "Node", self.pick(["node-a", "node-b"]), None, labels=labels)

    def namespace(self):
        labels = {"app": self.pick(self.names)}
        return self.distributed(objects.manifest("v1", "Namespace", self.pick(NAMESPACES), None, labels=labels))

    def endpoint_slice(self):
        def endpoint():
            target = {"kind": "Pod", "name": f"{self.pick(self.names)}-{self.pick(VERSIONS)}"}
            conditions = self.maybe(ready=False, terminating=True)
            address = self.pick(["10.96.0.1", "10.244.0.1", "10.244.0.2"])
            return {
                "addresses": [address],
                **self.maybe(0.6, targetRef=target, conditions=conditions, nodeName="node-a"),
            }

        ports = [objects.port(f"{kind}-{n}", self.pick(PORTS)) for kind in ("http", "tcp") for n in self.some(PORTS, 9)]
        endpoints = [endpoint() for _ in range(self.rng.randint(0, 3))]
        name, service = self.pick(self.names), self.pick(self.names)
        return objects.endpoint_slice(name, service, ports, endpoints, self.pick(NAMESPACES))

    def secret(self):
        entries = self.files.secret_entries() if self.files else {}
        return objects.secret(self.pick(SECRETS), entries, self.pick(NAMESPACES))

    def kubernetes_object(self, oddness=0.0):
        makers = [self.service, self.pod] * 4 + [self.endpoint_slice, self.node, self.namespace, self.secret]
        makers += [EdgeGenerator(self.rng, self.names).ingress] * 3
        manifest = json.loads(json.dumps(self.pick(makers)()))  # Unlike deepcopy, this separates shared parts.
        if self.rng.random() < oddness:
            self.spoil(manifest, {}, ("",))
        return manifest

    def any_object(self, oddness=0.0):
        return (self.kubernetes_object if self.rng.random() < 0.35 else self.istio_object)(oddness)


def is_missing_file(field, value):
    """No control plane can tell whether a proxy has a file, and no test may send one to a file that is not its own."""
    return field[-1] in field_values.FILE_FIELDS and isinstance(value, str) and value != ""


def variants(value):
    """Odd values of the same type."""
    if isinstance(value, list):
        yield from (
            [],
            value * 2,
            *([odd] for item in value[:1] if not isinstance(item, dict) for odd in variants(item)),
        )
    elif isinstance(value, dict):
        yield {}
        for key, item in list(value.items())[:1]:
            yield from ({odd: item} for odd in ODD_TEXTS)
            yield from ({key: odd} for odd in variants(item) if not isinstance(item, dict | list))
    else:
        yield from [not value] if isinstance(value, bool) else ODD_TEXTS if isinstance(value, str) else ODD_NUMBERS


def every_spoiling(value):
    """Copies of the value with each odd thing in each place."""
    for position, odd in itertools.product(range(len(list(places(value, {}, ())))), ODD_VALUES):
        for as_key in (False, True) if isinstance(odd, str) else (False,):
            spoilt = copy.deepcopy(value)
            holder, key, _, _ = list(places(spoilt, {}, ()))[position]
            if as_key and isinstance(holder, dict):
                holder[odd] = holder.pop(key)
            else:
                holder[key] = copy.deepcopy(odd)
            yield spoilt


def world(files=None):
    """What generated objects most often refer to. They may replace any of it."""
    ports = [
        objects.port("http", 9080),
        objects.port("grpc", 80, "web"),
        objects.port("tcp", 9000),
        objects.port("tls", 443),
    ]
    servers = [
        objects.server("*"),
        objects.server("*", number=9000, protocol="TCP"),
        objects.server("*", number=443, protocol="TLS", tls={"mode": "PASSTHROUGH"}),
    ]
    # A server that has no route has no filter chain, and a gateway has only the clusters that it routes to.
    for_any_server = objects.virtual_service(
        "edge",
        objects.route("a", port=9080),
        objects.route("b", "v1", 80),
        hosts=["*"],
        gateways=["edge", "one", "two", "istio-system/one", "other/one"],
        tcp=[objects.route("a", port=9000)],
        tls=[objects.route("b", port=443, match=[{"sniHosts": ["*.test"]}])],
        created="2027-01-01T00:00:00Z",
    )
    found = [
        objects.gateway("edge", *servers, created="2027-01-01T00:00:00Z"),
        for_any_server,
    ]
    for node, region, zone in (("node-a", "r1", "x"), ("node-b", "r1", "z"), ("node-c", "r2", "x")):
        labels = {"topology.kubernetes.io/region": region, "topology.kubernetes.io/zone": zone}
        found.append(objects.manifest("v1", "Node", node, None, labels=labels))
    for number, name in enumerate(NAMES, 1):
        labels = {"app": name, "version": "v1", "meshctl.io/proxy": "sidecar"}
        found += [
            objects.service(name, f"10.96.0.{number + 1}", ports),
            objects.pod(f"{name}-v1", f"10.244.0.{number}", labels),
            objects.pod(f"{name}-v2", f"10.244.1.{number}", labels | {"version": "v2"}, node="node-b"),
            objects.pod(f"{name}-far", f"10.244.2.{number}", {"app": name, "version": "v1"}, node="node-c"),
            objects.destination_rule(name, *VERSIONS, created="2027-01-01T00:00:00Z"),
        ]
    return found + [objects.secret(name, files.secret_entries(), "book") for name in SECRETS if files]


def on_node_proxy(manifest):
    """A Service is handed to meshctl-envoy, with node ports, and by its name one of the policies Local."""
    if manifest["kind"] != "Service":
        return manifest
    spec, offset = (
        manifest["spec"],
        NAMES.index(manifest["metadata"]["name"]) if manifest["metadata"]["name"] in NAMES else 0,
    )
    policy = [{}, {"internalTrafficPolicy": "Local"}, {"externalTrafficPolicy": "Local"}][offset]
    ports = [each | {"nodePort": 30000 + 10 * offset + position} for position, each in enumerate(spec["ports"])]
    return objects.handed_to(
        "meshctl-envoy", manifest | {"spec": {"type": "NodePort"} | spec | policy | {"ports": ports}}
    )
