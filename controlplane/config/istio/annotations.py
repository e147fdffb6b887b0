"""Istio's annotations on a Service or one of Istio's own objects: those that are misspelt, misplaced or not served."""

from typing import Any

from controlplane.config import keys
from controlplane.config.diagnostics import Code, Report
from controlplane.config.meta import annotations_of
from controlplane.config.schema.spec import SLIP, likely_field

_SERVED = {
    "networking.istio.io/exportTo": (keys.SERVICE,),
    "networking.istio.io/traffic-distribution": (keys.SERVICE, keys.SERVICE_ENTRY),
    "istio.io/dry-run": (keys.AUTHORIZATION_POLICY,),
}
_BY_PODS = "remove it; clients accept the service accounts of the Service's own pods and WorkloadEntries"
_NOT_SERVED = {
    "alpha.istio.io/kubernetes-serviceaccounts": _BY_PODS,
    "alpha.istio.io/canonical-serviceaccounts": _BY_PODS,
    "traffic.istio.io/nodeSelector": "remove it; it is for gateways between networks, which meshctl does not join",
    "istio.io/use-waypoint-canary-weight": "remove it; meshctl has no waypoints",
}
# Istio and its tools write these for themselves. Nobody expects them to change traffic.
_BOOKKEEPING = (
    *(
        "galley.istio.io/",
        "gateway.istio.io/",
        "internal.istio.io/",
        "operator.istio.io/",
        "install.operator.istio.io/",
    ),
    *("istio.io/rev", "istio.io/autoRegistrationGroup", "istio.io/workloadController", "istio.io/connectedAt"),
    *("istio.io/disconnectedAt", "istio.io/for-service-account", "networking.istio.io/service-type"),
    "proxy.istio.io/health-checks-enabled",
)
_OF_PODS = ("sidecar.istio.io", "proxy.istio.io", "inject.istio.io", "prometheus.istio.io")


def check_annotations(raw: dict[str, Any], report: Report) -> None:
    kind = report.subject.group_kind
    for name in sorted(name for name in annotations_of(raw) if "istio" in name):
        path, domain = ("metadata", "annotations", name), name.partition("/")[0]
        if kind in _SERVED.get(name, ()) or name.startswith(_BOOKKEEPING):
            continue
        if name in _SERVED:
            field = "exportTo" if name.endswith("exportTo") else ""
            hint = f"set spec.{field} instead" if field else f"put it on the {_SERVED[name][0].kind}"
            report.add(Code.NO_EFFECT, path, f"this annotation means nothing on a {kind.kind}", hint)
        elif name in _NOT_SERVED:
            message = "meshctl does not support this annotation; it is ignored"
            report.add(Code.UNSUPPORTED_FIELD, path, message, _NOT_SERVED[name])
        elif domain.endswith(_OF_PODS):
            message = f"this annotation is for pods, and means nothing on a {kind.kind}"
            report.add(Code.NO_EFFECT, path, message, "move it to the workload's spec.template.metadata.annotations")
        else:
            is_istios = f".{domain}".endswith(".istio.io")
            likely = likely_field(name, _SERVED, 0.8 if is_istios else SLIP)
            if likely or is_istios:
                hint = f"did you mean {likely}?" if likely else "remove it, or give it a domain of your own"
                report.add(Code.UNKNOWN_FIELD, path, f"Istio has no annotation {name!r:.80}; it is ignored", hint)
