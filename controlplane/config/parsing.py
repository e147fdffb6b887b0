"""Turns a raw object into a `Parsed`, whether it comes from an API server or from a file."""

import marshal
import re
from functools import partial
from typing import Annotated, Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.annotations import check_annotations
from controlplane.config.keys import (
    CONFIG_MAP,
    ENDPOINT_SLICE,
    ENDPOINTS,
    GATEWAY_API,
    INGRESS,
    MESHCTL,
    SECRET,
    SERVICE,
    ObjectKey,
)
from controlplane.config.kinds import KINDS, Kind, Parsed, kind_written, kinds_named
from controlplane.config.kubernetes.config_map import ConfigMap
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.mesh.mesh_config import NAME
from controlplane.config.meta import Meta, annotations_of
from controlplane.config.schema.scalars import DnsLabel, OptionalDnsLabel, matching
from controlplane.config.schema.spec import REQUIRED, SLIP, PartialSpec, decode, likely_field
from controlplane.model.names import Naming

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_WITHOUT_SPEC = (ENDPOINT_SLICE, ENDPOINTS, SECRET, CONFIG_MAP)
_METADATA = (
    "name namespace labels annotations uid resourceVersion generation generateName creationTimestamp deletionTimestamp "
    "deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink"
).split()
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LEFT_OUT = "the object is left out"


def _check_envelope(raw: dict[str, Any], value: object, report: Report) -> None:
    """Report slips outside an object's `spec`, which an API server would have refused but a file can hold."""
    if report.subject.group_kind not in _WITHOUT_SPEC:
        for name in sorted(raw.keys() - {*_TOP_LEVEL}):
            likely = likely_field(name, _TOP_LEVEL)
            hint = f"did you mean {likely}?" if likely else "should it be indented under spec?"
            report.add(Code.UNKNOWN_FIELD, (name,), "there is no such field; it is ignored", hint)
    for name in sorted(raw["metadata"].keys() - {*_METADATA}):
        hint = (
            f"did you mean {likely}?"
            if (likely := likely_field(name, _METADATA))
            else "is it a label or an annotation?"
        )
        report.add(Code.UNKNOWN_FIELD, ("metadata", name), "there is no such field; it is ignored", hint)
    if not _NAME.fullmatch(report.subject.name):
        hint = "use lower-case letters, digits, hyphens and dots"
        report.add(Code.INVALID_FIELD, ("metadata", "name"), "a cluster refuses an object with this name", hint)
    if isinstance(value, ConfigMap) and not value.entries:
        hint = f"if it has the mesh's settings, name it {NAME}"
        report.add(Code.UNRELATED_KIND, ("kind",), "meshctl reads no entry of this ConfigMap", hint)
    if isinstance(value, Pod) and not value.addresses and not value.has_finished:
        message, hint = "without an address, the Pod is no Service's endpoint", "write the address at which it listens"
        report.add(Code.NO_EFFECT, ("status", "podIP"), message, hint)


class _Metadata(PartialSpec, frozen=True):
    name: Annotated[str, matching(r"(?s).{1,253}", "a name of 1 to 253 characters"), REQUIRED] = ""
    namespace: OptionalDnsLabel = ""
    creation_timestamp: str = ""
    generation: int = 0


class _ServiceMetadata(_Metadata, frozen=True):
    name: Annotated[DnsLabel, REQUIRED] = ""  # It becomes part of host names.


class _Header(PartialSpec, frozen=True):
    api_version: Annotated[str, REQUIRED] = ""
    kind: Annotated[str, REQUIRED] = ""


def parse_as(kind: Kind, raw: dict[str, Any], unnamed: ObjectKey | None = None) -> Parsed:
    """Parse an object of a known kind. If it has no usable name, it is reported as `unnamed`."""
    naming = Report(unnamed or kind.group_kind.key("", "?"))
    spec = _ServiceMetadata if kind.group_kind == SERVICE else _Metadata
    metadata = decode(spec, raw.get("metadata"), ("metadata",), naming, _LEFT_OUT)
    if metadata.broken:
        return Parsed(naming.subject, None, tuple(naming.diagnostics))
    key = kind.group_kind.key((metadata.namespace or "default") if kind.is_namespaced else "", metadata.name)
    report, value, renamed = Report(key), None, None
    if kind.parse:
        value = kind.parse(Meta(metadata.creation_timestamp, key), raw, report)
        if kind.is_istio or kind.group_kind == SERVICE:
            check_annotations(raw, report)
        if kind.depends_on_naming:
            renamed = partial(_parse_again, kind, key, metadata.creation_timestamp, _packed(kind, raw))
    else:
        message = f"meshctl does not support {kind.name}; the object has no effect"
        report.add(Code.UNSUPPORTED_KIND, ("kind",), message, kind.instead)
    return Parsed(key, value, tuple(report.diagnostics), None, metadata.generation, renamed)


def _packed(kind: Kind, raw: dict[str, Any]) -> bytes:
    """All that parsing reads, in a tenth of the memory that it takes as objects."""
    annotations = {name: text for name, text in annotations_of(raw).items() if name != _LAST_APPLIED}
    metadata = {name: raw["metadata"].get(name) for name in ("labels", "uid", "deletionTimestamp")}
    metadata["annotations"] = annotations
    return marshal.dumps(raw | {"metadata": metadata, "status": None if kind.has_status else raw.get("status")})


def _parse_again(kind: Kind, key: ObjectKey, created: str, packed: bytes, naming: Naming) -> object:
    return kind.parse and kind.parse(Meta(created, key, naming), marshal.loads(packed), Report(key))


def is_routing_test(raw: object) -> bool:
    """Whether it is meant for `meshctl test`. A near miss counts, so that it is reported there and not passed over."""
    if not (isinstance(raw, dict) and isinstance(kind := raw.get("kind"), str)) or kinds_named(kind):
        return False
    has_cases = isinstance(spec := raw.get("spec"), dict) and "cases" in spec
    is_ours = str(raw.get("apiVersion")).startswith("meshctl")
    return (is_ours and has_cases) or bool(likely_field(kind, ["RoutingTest"], 0.7 if is_ours else SLIP))


def parse(raw: object, unnamed: ObjectKey) -> Parsed:
    """Parse anything that a file can hold."""
    if is_routing_test(raw):
        return Parsed(unnamed, None)
    report = Report(unnamed)
    header = decode(_Header, raw, (), report, _LEFT_OUT)
    if header.broken or not isinstance(raw, dict):
        return Parsed(unnamed, None, tuple(report.diagnostics))
    group, _, version = header.api_version.rpartition("/")
    kind = kind_written(raw)
    is_istio = group.endswith(".istio.io")
    if kind and kind.group == group and (version in kind.versions or not kind.parse):
        parsed = parse_as(kind, raw, unnamed)
        if parsed.key != unnamed:
            _check_envelope(raw, parsed.value, report := Report(parsed.key))
        return parsed._replace(diagnostics=(*parsed.diagnostics, *report.diagnostics))
    is_gateway_api = bool(likely_field(group, [GATEWAY_API], SLIP)) or group == INGRESS.group
    if is_gateway_api:  # Both APIs have a Gateway.
        kind = next((own for own in kinds_named(header.kind) if own.group == GATEWAY_API), kind)
    if kind and (is_istio or is_gateway_api or "." not in group or group in (kind.group, MESHCTL)):
        expected = f"{kind.group}/{kind.versions[0]}".lstrip("/")
        message = f"{header.api_version!r:.80} has no {kind.name}; {_LEFT_OUT}"
        report.add(Code.INVALID_OBJECT, ("apiVersion",), message, f"use {expected}")
    elif is_istio:
        message = f"meshctl does not support the kind {header.kind!r:.80}; the object has no effect"
        likely = likely_field(header.kind, (known.name for known in KINDS if known.is_istio))
        hint = f"did you mean {likely}?" if likely else "delete the object once Istio is gone"
        report.add(Code.UNSUPPORTED_KIND, ("kind",), message, hint)
    elif group == MESHCTL:
        own = ", ".join(known.name for known in KINDS if known.group == group)
        message = f"{header.api_version!r:.80} has no {header.kind!r:.80}; {_LEFT_OUT}"
        report.add(Code.INVALID_OBJECT, ("kind",), message, f"use {own} or RoutingTest")
    elif likely := likely_field(header.kind, (known.name for known in KINDS if known.group == group), SLIP):
        message = f"{header.api_version!r:.80} has no {header.kind!r:.80}; {_LEFT_OUT}"
        report.add(Code.INVALID_OBJECT, ("kind",), message, f"did you mean {likely}?")
    elif group == GATEWAY_API:
        message = f"meshctl does not support the kind {header.kind!r:.80}; the object has no effect"
        likely = likely_field(header.kind, (known.name for known in KINDS if known.group == group))
        report.add(Code.UNSUPPORTED_KIND, ("kind",), message, f"did you mean {likely}?" if likely else "remove it")
    else:
        for_workloads = "with --config, a Pod that has status.podIP stands for each workload"
        hint = for_workloads if group == "apps" else "it does no harm, and can be left out of these files"
        report.add(Code.UNRELATED_KIND, ("kind",), f"meshctl does not read {header.kind!r:.80} objects", hint)
    return Parsed(unnamed, None, tuple(report.diagnostics))
