"""Slips outside an object's `spec` that an API server would have refused, but that a file can hold."""

import re
from typing import Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.schema.spec import likely_field

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_WITHOUT_SPEC = ("EndpointSlice", "Secret", "ConfigMap")
_METADATA = (
    "name namespace labels annotations uid resourceVersion generation generateName creationTimestamp deletionTimestamp "
    "deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink"
).split()


def check_envelope(raw: dict[str, Any], value: object, report: Report) -> None:
    for name in sorted(raw.keys() - {*_TOP_LEVEL}) if raw["kind"] not in _WITHOUT_SPEC else ():
        likely = likely_field(name, _TOP_LEVEL)
        hint = f"did you mean {likely}?" if likely else "should it be indented under spec?"
        report.add(Code.UNKNOWN_FIELD, (name,), "there is no such field; it is ignored", hint)
    for name in sorted(raw["metadata"].keys() - {*_METADATA}):
        hint = f"did you mean {likely}?" if (likely := likely_field(name, _METADATA)) else ""
        report.add(Code.UNKNOWN_FIELD, ("metadata", name), "there is no such field; it is ignored", hint)
    if not _NAME.fullmatch(report.subject.name):
        hint = "use lower-case letters, digits, hyphens and dots"
        report.add(Code.INVALID_FIELD, ("metadata", "name"), "a cluster refuses an object with this name", hint)
    if isinstance(value, Pod) and not value.addresses and not value.has_finished:
        report.add(Code.NO_EFFECT, ("status", "podIP"), "without an address, the Pod is no Service's endpoint")
