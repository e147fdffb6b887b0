"""What the compiler does not say of the Gateway API's objects: kinds that it does not read, and other classes."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.gatewayapi.gateway import ISTIO_CLASS, OWN_CLASS
from controlplane.config.keys import GATEWAY_API, GATEWAY_CLASS, KUBERNETES_GATEWAY, GroupKind, ObjectKey
from controlplane.config.kinds import Kind
from controlplane.explain.gateway_api import controller_of, why_not_ours
from controlplane.incremental import Database
from meshctl.inputs.raw import at, list_at, text_at

_EXPERIMENTAL = "gateway.networking.x-k8s.io"
_FOR_BACKENDS = "set this in a DestinationRule"
_INSTEAD = {
    GroupKind(_EXPERIMENTAL, "XListenerSet"): f"write it as a ListenerSet of {GATEWAY_API}/v1",
    GroupKind(_EXPERIMENTAL, "XBackendTrafficPolicy"): _FOR_BACKENDS,
    GroupKind(_EXPERIMENTAL, "XBackend"): "write a ServiceEntry, and name its host in a backend of the kind Hostname",
    GroupKind(GATEWAY_API, "BackendLBPolicy"): _FOR_BACKENDS,
}
UNSUPPORTED_KINDS = tuple(
    Kind(kind, versions=("v1alpha2" if kind.group == GATEWAY_API else "v1alpha1",), is_often_absent=True)
    for kind in _INSTEAD
)


def check_kind(db: Database, key: ObjectKey, raw: object, report: Report) -> None:
    """Nothing is said of an object whose parents are all another controller's."""
    if key.group_kind not in _INSTEAD and not (key.group == _EXPERIMENTAL and key.kind.startswith("X")):
        return
    written = [*list_at(raw, "spec", "parentRefs"), *filter(None, [at(raw, "spec", "parentRef")])]
    parents = [
        KUBERNETES_GATEWAY.key(text_at(own, "namespace") or key.namespace, text_at(own, "name")) for own in written
    ]
    if not (parents and all(why_not_ours(db, parent) for parent in parents)):
        message = f"meshctl does not support {key.kind:.80}; the object has no effect on its proxies"
        hint = _INSTEAD.get(key.group_kind, "remove it, or leave it to another controller")
        report.add(Code.UNSUPPORTED_KIND, ("kind",), message, hint)


def check_class(db: Database, key: ObjectKey, raw: object, report: Report) -> None:
    """Of Istio's classes, meshctl takes over only one."""
    name = text_at(raw, "spec", "gatewayClassName") if key.is_a(KUBERNETES_GATEWAY) else ""
    controller = controller_of(db, GATEWAY_CLASS.key("", name))
    is_istios = controller.startswith("istio.io/") if controller else name.startswith(f"{ISTIO_CLASS}-")
    if is_istios and name != ISTIO_CLASS:
        message = f"meshctl does not serve Istio's class {name:.80}; the Gateway has no effect on its proxies"
        hint = f"use the class {OWN_CLASS}"
        if "waypoint" in name:
            hint = "meshctl has no ambient mode; give the pods sidecars, and remove the Gateway"
        report.add(Code.UNSUPPORTED_FIELD, ("spec", "gatewayClassName"), message, hint)
