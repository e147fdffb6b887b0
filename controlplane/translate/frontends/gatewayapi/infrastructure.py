"""What a managed Gateway asks of its own proxies: its class's parameters, its `infrastructure`, and its own."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, get_args

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report, Severity
from controlplane.config.gatewayapi import propagation
from controlplane.config.gatewayapi.gateway import Gateway
from controlplane.config.gatewayapi.parameters import (
    ACCOUNT,
    AUTOSCALER,
    DEPLOYMENT,
    DISRUPTION_BUDGET,
    SERVICE,
    UNUSABLE,
    Patch,
    ServiceType,
    merged,
    part_of,
    read_patches,
)
from controlplane.config.gatewayapi.references import Fault, Reference
from controlplane.config.istio.policy_target import GATEWAY_NAME_LABEL
from controlplane.config.keys import CONFIG_MAP, GATEWAY_API, GATEWAY_CLASS, ObjectKey
from controlplane.config.kubernetes.namespace import INJECT
from controlplane.config.kubernetes.pod import PROXY_LABEL
from controlplane.config.mesh import proxy_config
from controlplane.config.mesh.mesh_config import NAME as SETTINGS_NAME
from controlplane.config.schema.scalars import ip_address
from controlplane.config.schema.spec import Invalid
from controlplane.incremental import Database, query
from controlplane.model.value import Value
from controlplane.model.workload import CANONICAL_NAME, canonical_labels
from controlplane.ports import PROXY_OWN, PROXY_READINESS
from controlplane.translate.frontends.gatewayapi.classes import our_gateway
from controlplane.translate.frontends.gatewayapi.listeners import open_ports
from controlplane.translate.registry.workloads import services_selecting
from controlplane.translate.tables import CLASS_DEFAULTS, GATEWAY_CLASSES, config_map, naming

NAME_LABEL, CLASS_LABEL = GATEWAY_NAME_LABEL, f"{GATEWAY_API}/gateway-class-name"
INVALID_PARAMETERS = "InvalidParameters"
_MAX_LABEL_LENGTH = 63
_MOST_PROBLEMS = 50
_POD = (DEPLOYMENT, "spec", "template")
_WRITTEN = ("spec", "infrastructure")


class Infrastructure(Value, frozen=True):
    """All that a Gateway's objects are made from. The labels and annotations are in `patches`."""

    gateway: ObjectKey
    uid: str
    class_name: str
    name: str
    ports: tuple[tuple[int, str], ...]
    addresses: tuple[str, ...]
    patches: dict[str, Patch]

    @property
    def service_type(self) -> str:
        return part_of(self.patches, SERVICE, "spec").get("type") or "LoadBalancer"


class Settled(NamedTuple):
    """With any `faults`, the Gateway is not accepted, and its objects are neither made nor changed."""

    infrastructure: Infrastructure
    faults: tuple[Fault, ...]
    warnings: tuple[Diagnostic, ...]


def _screened(
    section: propagation.Section, written: Mapping[str, str], path: FieldPath, is_of_class: bool, report: Report
) -> dict[str, str]:
    kept = {}
    for name, value in written.items():
        if refusal := propagation.refusal(section, name, value, is_of_class=is_of_class):
            report.add(Code.UNSUPPORTED_FIELD, (*path, name), f"{refusal[0]}; it is left out", refusal[1])
        else:
            kept[name] = value
    if settings := propagation.without_variables(kept.get(proxy_config.ANNOTATION, "")):
        kept[proxy_config.ANNOTATION] = settings
        message = "a Gateway may not set the variables of its proxies; proxyMetadata is left out"
        report.add(Code.UNSUPPORTED_FIELD, (*path, proxy_config.ANNOTATION), message, "set them in a ProxyConfig")
    return kept


@query
def _patches_in(db: Database, key: ObjectKey, is_of_class: bool) -> tuple[dict[str, Patch], list[Diagnostic]] | None:
    if (found := config_map(db, key)) is None:
        return None
    report = Report(key)
    patches = read_patches(found.parameters, report)
    for path in (*((entry, "metadata") for entry in patches), (*_POD, "metadata")):
        metadata = part_of(patches, *path)
        for section in get_args(propagation.Section):
            written = metadata.pop(section, None) or {}
            metadata[section] = _screened(section, written, (*path, section), is_of_class, report)
    if not is_of_class and part_of(patches, *_POD, "spec").pop("priorityClassName", None):
        message = "with this, the proxies could evict other pods; it is ignored"
        hint = "have the cluster's operator set it in the parameters of a GatewayClass"
        report.add(Code.UNSUPPORTED_FIELD, (*_POD, "spec", "priorityClassName"), message, hint)
    # Every Gateway that names it repeats these.
    errors_first = sorted(report.diagnostics, key=lambda problem: problem.code.severity is not Severity.ERROR)
    return patches, errors_first[:_MOST_PROBLEMS]


def parameters(db: Database, reference: Reference, report: Report, *, is_of_class: bool) -> dict[str, Patch] | None:
    """The patches of a Gateway or a GatewayClass, or None if they cannot be used."""
    key, path = reference.key, reference.path
    if not key.is_a(CONFIG_MAP):
        message = f"meshctl takes no {key.kind} as parameters; {UNUSABLE}"
        report.add(Code.UNSUPPORTED_KIND, path, message, 'name a ConfigMap, with group: ""')
        return None
    if not (key.namespace if is_of_class else key.namespace == report.subject.namespace):
        hint = "write the ConfigMap's namespace" if is_of_class else "keep it in the Gateway's own namespace"
        report.add(Code.INVALID_FIELD, path, f"the ConfigMap cannot be there; {UNUSABLE}", hint)
        return None
    if (found := _patches_in(db, key, is_of_class)) is None:
        hint = "give it another name than that of the mesh's settings" if key.name == SETTINGS_NAME else "create it"
        report.add(Code.MISSING_CONFIG_MAP, path, f"there is no {key}; {UNUSABLE}", hint, [key])
        return None
    patches, problems = found
    for problem in problems:
        report.add(problem.code, path, f"in {key}, {problem.field:.400}: {problem.message}", problem.hint)
    return None if any(problem.code.severity is Severity.ERROR for problem in problems) else patches


def _written_metadata(gateway: Gateway, entries: Iterable[str], report: Report) -> dict[str, Patch]:
    """The patches that the Gateway's own text stands for."""
    labels = _screened("labels", dict(gateway.labels), (*_WRITTEN, "labels"), False, report)
    written = _screened("annotations", dict(gateway.annotations), (*_WRITTEN, "annotations"), False, report)
    # As in Istio, a Gateway's own annotations stand in. One of them may be what keeps its load balancer internal.
    own = {} if gateway.annotations else dict(gateway.own_annotations)
    own = _screened("annotations", own, ("metadata", "annotations"), False, report)
    for_proxy = {name: own.pop(name) for name in list(own) if propagation.is_for_proxy(name)}
    shared = {name: value for name, value in written.items() if not propagation.is_for_proxy(name)}
    patches = {entry: {"metadata": {"labels": labels, "annotations": shared}} for entry in entries}
    pod = {"metadata": {"labels": labels, "annotations": for_proxy | written}}
    return merged(patches, {SERVICE: {"metadata": {"annotations": own}}, DEPLOYMENT: {"spec": {"template": pod}}})


def _service_type(gateway: Gateway, report: Report) -> dict[str, Patch]:
    name, types = propagation.SERVICE_TYPE, get_args(ServiceType)
    for path, annotations in ((_WRITTEN, gateway.annotations), (("metadata",), gateway.own_annotations)):
        if (written := dict(annotations).get(name)) in types:
            return {SERVICE: {"spec": {"type": written}}}
        if written is not None:
            message = f"{written!r:.80} is not a type of Service; {UNUSABLE}"
            report.add(Code.INVALID_FIELD, (*path, "annotations", name), message, f"use one of {', '.join(types)}")
    return {}


def _drop_selected_labels(
    db: Database, gateway: Gateway, labels: dict[str, str], defaults: Mapping[str, str], report: Report
) -> None:
    """With the labels of an application's pods, the proxies would get a share of its Service's traffic."""
    if not labels:
        return
    on_pods = {**defaults, **labels, PROXY_LABEL: "gateway", INJECT: "false", CLASS_LABEL: gateway.class_name}
    on_pods |= canonical_labels(on_pods, gateway.workload_name)
    for service in services_selecting(db, gateway.meta.namespace, frozenset(on_pods.items())):
        if not (names := sorted(labels.keys() & dict(service.selector))):
            continue
        message = f"{service.meta.key} would select the proxies by {', '.join(names)}; the pods do not get those labels"
        report.add(Code.CONFLICT, _WRITTEN, message, f"choose other labels, or add {NAME_LABEL} to that selector")
        for name in names:
            labels.pop(name, None)


def _addresses(gateway: Gateway, report: Report) -> tuple[str, ...]:
    """Those that it asks for by value. A Gateway that names Services can ask for none."""
    usable, found = "Hostname" if gateway.service_hosts else "IPAddress", []
    for path, kind, value in gateway.addresses:
        if kind != usable and (kind != "Hostname" or value):
            message = f"meshctl does not support an address of the type {kind!r:.80}"
            if kind == "IPAddress":
                message = "a Gateway that names a Service by a Hostname has that Service's addresses, and no others"
            report.add(Code.UNSUPPORTED_FIELD, (*path, "type"), message, "remove this address")
        elif kind == "IPAddress" and value:
            try:
                found.append(ip_address(value))
            except Invalid as error:
                report.add(Code.INVALID_FIELD, (*path, "value"), f"{error}; {UNUSABLE}", error.hint)
    return tuple(dict.fromkeys(found))


def _ports(db: Database, key: ObjectKey) -> tuple[tuple[int, str], ...]:
    return tuple(sorted((port, protocol) for port, protocol in open_ports(db, key) if port not in PROXY_OWN))


def _class_parameters(db: Database, name: str) -> Reference | None:
    """Those that the class names, or else Istio's defaults for it."""
    if (gateway_class := db.get(GATEWAY_CLASSES, GATEWAY_CLASS.key("", name))) and gateway_class.parameters:
        return gateway_class.parameters
    labelled = db.find(CLASS_DEFAULTS, (naming(db).root_namespace, name))
    return Reference((), min(labelled).key) if labelled else None


def _patches(db: Database, gateway: Gateway, unusable: Report, report: Report) -> dict[str, Patch]:
    def of(reference: Reference | None, own: Report, *, is_of_class: bool) -> dict[str, Patch] | None:
        return parameters(db, reference, own, is_of_class=is_of_class) if reference else {}

    defaults = of(_class_parameters(db, gateway.class_name), problems := Report(report.subject), is_of_class=True)
    at_class = [replace(problem, path=("spec", "gatewayClassName")) for problem in problems.diagnostics]
    (unusable if defaults is None else report).diagnostics += at_class
    own = of(gateway.parameters, problems := Report(report.subject), is_of_class=False)
    (unusable if own is None else report).diagnostics += problems.diagnostics
    optional = {*(defaults or ()), *(own or ())} & {AUTOSCALER, DISRUPTION_BUDGET}
    written = _written_metadata(gateway, (ACCOUNT, SERVICE, DEPLOYMENT, *optional), report)
    asked = merged(written, _service_type(gateway, unusable), own or {})
    named = {DEPLOYMENT: {"spec": {"template": {"metadata": {"labels": {CANONICAL_NAME: gateway.workload_name}}}}}}
    base = merged(named, defaults or {})
    labels, default_labels = (part_of(patches, *_POD, "metadata", "labels") for patches in (asked, base))
    _drop_selected_labels(db, gateway, labels, default_labels, report)
    opened = {f"{port}/{protocol}" for port, protocol in (*_ports(db, gateway.meta.key), (PROXY_READINESS, "TCP"))}
    for port, patch in part_of(asked, SERVICE, "spec", "ports").items():
        if patch and port not in opened:
            message = f"the parameters shape the Service's port {port}, which no listener has"
            report.add(Code.NO_EFFECT, (*_WRITTEN, "parametersRef"), message, "add a listener, or remove that entry")
    return merged(base, asked)


@query
def settled_infrastructure(db: Database, key: ObjectKey) -> Settled | None:
    """None if the Gateway is not ours. For one that binds to gateways, only what is wrong counts."""
    if (gateway := our_gateway(db, key)) is None:
        return None
    report, of_name, of_addresses, of_parameters = (Report(key) for _ in range(4))
    addresses, patches = _addresses(gateway, of_addresses), dict[str, Patch]()
    if not gateway.service_hosts:
        patches = _patches(db, gateway, of_parameters, report)
        if max(len(key.name), len(gateway.class_name)) > _MAX_LABEL_LENGTH:
            message = "the Gateway gets no proxies, because its name or its class's is too long for their labels"
            of_name.add(Code.UNUSABLE_VALUE, ("metadata", "name"), message, "use at most 63 characters")
    elif gateway.labels or gateway.annotations or gateway.parameters:
        report.add(Code.NO_EFFECT, _WRITTEN, "a Gateway that names Services gets no objects to shape", "remove it")
    ports = _ports(db, key)
    wanted = Infrastructure(key, gateway.uid, gateway.class_name, gateway.workload_name, ports, addresses, patches)
    by_reason = {"Invalid": of_name, "UnsupportedAddress": of_addresses, INVALID_PARAMETERS: of_parameters}
    faults = tuple(Fault(reason, problem) for reason, own in by_reason.items() for problem in own.diagnostics)
    return Settled(wanted, faults, tuple(report.diagnostics))
