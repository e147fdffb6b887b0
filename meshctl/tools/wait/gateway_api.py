"""Whether an object of the Gateway API is live: it is once each of its listeners or parents is."""

import contextlib
from collections.abc import Iterator

from controlplane.config.gatewayapi.gateway import CONTROLLER
from controlplane.config.keys import (
    BACKEND_TLS_POLICY,
    GATEWAY_CLASS,
    KUBERNETES_GATEWAY,
    LISTENER_SET,
    GroupKind,
    ObjectKey,
)
from controlplane.config.kinds import kind_of
from controlplane.config.kubernetes.reported import ACCEPTED, PENDING, PREFIX, PROGRAMMED, REJECTED, RESOLVED_REFS
from controlplane.kube.api import Object
from controlplane.status.conditions import StoredStatus
from controlplane.status.gateway_api import ENTRY_PROGRAMMED, SIGNATURE, has_listeners, is_signed, own_entries
from meshctl.kube import ForbiddenError, KubeCluster
from meshctl.tools.wait.rollout import RolloutState, RolloutStatus, lines, unreported
from meshctl.tools.wait.targets import WaitTarget, read

_NOT_OURS = RolloutStatus(RolloutState.NOT_OURS, [])


def rollout_status(cluster: KubeCluster, target: WaitTarget, resource: Object) -> RolloutStatus:
    key = target.kind.group_kind.key(target.namespace, target.name)
    if key.is_a(GATEWAY_CLASS):
        parts = [_of_class(resource)]
    elif has_listeners(key):
        parts = list(_of_gateway(cluster, key, resource))
    elif key.is_a(BACKEND_TLS_POLICY):
        parts = list(_of_policy(key, resource))
    else:
        parts = list(_of_route(cluster, key, resource))
    state = min((part.state for part in parts), key=lambda state: state.value, default=RolloutState.NOT_OURS)
    deciding = [part for part in parts if part.state is state]
    details = dict.fromkeys(line for part in deciding for line in part.details)
    return RolloutStatus(state, list(details), any(part.may_change for part in deciding))


def _of_class(resource: Object) -> RolloutStatus:
    if resource["spec"]["controllerName"] != CONTROLLER:
        return _NOT_OURS
    return _judged(resource.get("status"), resource["metadata"]["generation"], ACCEPTED)


def _of_gateway(cluster: KubeCluster, key: ObjectKey, resource: Object) -> Iterator[RolloutStatus]:
    status, generation = resource.get("status") or {}, resource["metadata"]["generation"]
    if not is_signed(status):
        is_theirs = _controller_of(cluster, key) not in (None, CONTROLLER)
        yield _NOT_OURS if is_theirs else unreported(generation, "its class exists, and whether ")
        return
    yield _judged(status, generation, PROGRAMMED)
    for listener in status.get("listeners", ()):
        yield _judged(listener, generation, PROGRAMMED, f"listener {listener['name']}: ")


def _of_policy(key: ObjectKey, resource: Object) -> Iterator[RolloutStatus]:
    generation, entries = resource["metadata"]["generation"], own_entries(resource.get("status") or {})
    if not entries:
        yield unreported(generation, "any route leads to its Service, and whether ")
    for entry in entries:
        yield _judged(entry, generation, ENTRY_PROGRAMMED, f"{_named(entry['ancestorRef'], key)}: ")


def _of_route(cluster: KubeCluster, key: ObjectKey, resource: Object) -> Iterator[RolloutStatus]:
    status, generation = resource.get("status") or {}, resource["metadata"]["generation"]
    if not (refs := resource["spec"].get("parentRefs")):
        yield RolloutStatus(RolloutState.NOT_ACCEPTED, ["it has no parentRefs"])
    for ref in refs or ():
        parent = _named(ref, key)
        entries = {entry["controllerName"]: entry for entry in status.get("parents", ()) if entry["parentRef"] == ref}
        if CONTROLLER in entries:
            yield _judged(entries[CONTROLLER], generation, ENTRY_PROGRAMMED, f"{parent}: ")
            continue
        # Every mesh in the cluster reports on a Service, so only a Gateway can be another's alone.
        controller = _controller_of(cluster, parent) or next(iter(entries), None) if has_listeners(parent) else None
        if controller in (None, CONTROLLER):
            yield unreported(generation, f"{parent} exists, and whether ")


def _judged(place: object, generation: int, deciding: str, prefix: str = "") -> RolloutStatus:
    """For an object's own conditions, a listener's or a parent's. It is live if the `deciding` one is true."""
    status = StoredStatus(place)
    names = (ACCEPTED, RESOLVED_REFS, "PartiallyInvalid", deciding)
    accepted, resolved, partial, programmed = (status.get(name, generation) for name in names)
    unresolved = resolved if resolved and resolved.status == "False" else None
    if accepted and accepted.status == "False":
        state, told = RolloutState.NOT_ACCEPTED, lines(accepted, unresolved)
    elif partial and partial.status == "True":
        state, told = RolloutState.NOT_ACCEPTED, lines(partial)
    elif programmed is None:
        return unreported(generation)
    elif programmed.status == "True":
        state, told = RolloutState.LIVE, lines(accepted, unresolved, status.get(f"{PREFIX}Conflicted", generation))
    elif programmed.reason == REJECTED:
        state, told = RolloutState.REJECTED, lines(programmed)
    else:
        state, told = RolloutState.PENDING, lines(programmed, None if programmed.reason == PENDING else unresolved)
    # Status is written at once, and what it lacks may be further down in the same `kubectl apply`.
    may_change = state is not RolloutState.LIVE or unresolved is not None
    return RolloutStatus(state, [prefix + line for line in told if line != SIGNATURE], may_change)


def _named(ref: Object, referrer: ObjectKey) -> ObjectKey:
    kind = GroupKind(ref.get("group", KUBERNETES_GATEWAY.group), ref.get("kind", KUBERNETES_GATEWAY.kind))
    return kind.key(ref.get("namespace") or referrer.namespace, ref["name"])


def _controller_of(cluster: KubeCluster, key: ObjectKey) -> str | None:
    """That of a ListenerSet, a Gateway or a class. None if one on the way is missing, or may not be read."""
    with contextlib.suppress(ForbiddenError):
        if found := read(cluster, WaitTarget(kind_of(key), key.namespace, key.name)):
            if key.is_a(GATEWAY_CLASS):
                return str(found["spec"]["controllerName"])
            if not key.is_a(LISTENER_SET):
                return _controller_of(cluster, GATEWAY_CLASS.key("", found["spec"]["gatewayClassName"]))
            if (parent := _named(found["spec"]["parentRef"], key)).is_a(KUBERNETES_GATEWAY):
                return _controller_of(cluster, parent)
    return None
