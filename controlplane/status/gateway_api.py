"""The status of the Gateway API's objects, and how it is merged into the status that they have. It does no I/O."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from controlplane.config.gatewayapi import features
from controlplane.config.gatewayapi.features import ClassDefinition
from controlplane.config.gatewayapi.gateway import CONTROLLER
from controlplane.config.gatewayapi.status import ListenerStatus, Status
from controlplane.config.keys import BACKEND_TLS_POLICY, GATEWAY_CLASS, KUBERNETES_GATEWAY, LISTENER_SET, ObjectKey
from controlplane.config.kubernetes.reported import ACCEPTED, PENDING, PREFIX, PROGRAMMED, StatusCondition
from controlplane.kube.api import Object
from controlplane.status.conditions import LIVE, UNUSED, StoredStatus, shortened, stamped

# The specification has no such condition for routes and policies, so ours has a prefix.
ENTRY_PROGRAMMED = PREFIX + PROGRAMMED
SUPPORTED_VERSION = "SupportedVersion"
# A Gateway's status names no controller. This last line of Accepted tells ours from that of the next one.
SIGNATURE = f"handled by {CONTROLLER}"

# The specification leaves these types to an object's controller. Any other without our prefix is somebody else's.
_OWN_TYPES = frozenset(
    (
        "Accepted Conflicted Detached InsecureFrontendValidationMode OverlappingTLSConfig PartiallyInvalid Programmed "
        "Ready ResolvedRefs Scheduled SupportedVersion"
    ).split()
)
_UNCLAIMED = tuple(
    StatusCondition(name, "Unknown", PENDING, "no controller has claimed it") for name in (ACCEPTED, PROGRAMMED)
)
# The CRDs refuse a status with more than these.
_MAX_CONDITIONS, _MAX_LISTENERS, _MAX_KINDS, _MAX_ADDRESSES, _MAX_PARENTS, _MAX_ANCESTORS = 8, 64, 8, 16, 32, 16

_Conditions = tuple[StatusCondition, ...]


def has_listeners(key: ObjectKey) -> bool:
    return key.group_kind in (KUBERNETES_GATEWAY, LISTENER_SET)


def is_signed(status: Object) -> bool:
    """Whether a Gateway's or a ListenerSet's status is one that we wrote."""
    return any(raw["type"] == ACCEPTED and raw["message"].endswith(SIGNATURE) for raw in status.get("conditions", ()))


def own_entries(status: Object) -> list[Object]:
    """Our entries in a route's `parents` or a policy's `ancestors`."""
    entries = (*status.get("parents", ()), *status.get("ancestors", ()))
    return [entry for entry in entries if entry.get("controllerName") == CONTROLLER]


def says_programmed(status: Object, generation: int) -> bool:
    places = [(status, PROGRAMMED), *((entry, ENTRY_PROGRAMMED) for entry in own_entries(status))]
    return any(StoredStatus(place).get(name, generation) == replace(LIVE, type=name) for place, name in places)


def _merged(ours: Sequence[StatusCondition], stored: Object, generation: int) -> list[Object]:
    """The new `conditions` of an object, a listener or an entry. Those that others have added stay."""
    types = _OWN_TYPES.union(condition.type for condition in ours)
    listed = stored.get("conditions", ())
    theirs = [raw for raw in listed if raw["type"] not in types and not raw["type"].startswith(PREFIX)]
    timed = stamped(ours[: _MAX_CONDITIONS - len(theirs)], (msgspec.convert(raw, StatusCondition) for raw in listed))
    merged = [*(msgspec.to_builtins(condition) | {"observedGeneration": generation} for condition in timed), *theirs]
    return _in_stored_order(merged, listed)


def _in_stored_order(wanted: list[Any], stored: list[Any]) -> list[Any]:
    """Order is no reason to write, or two controllers would each move their own items for ever."""
    return stored if len(wanted) == len(stored) and all(item in stored for item in wanted) else wanted


class StatusMerge:
    """Works out what to merge into one object's status, which the API server has checked against the CRD.

    `programmed` is what proxies' answers make of the object. `is_pending` tells afterwards whether the status says
    anywhere that it waits for them.
    """

    def __init__(self, stored: Object, generation: int, programmed: StatusCondition) -> None:
        self._stored, self._generation, self._programmed = stored, generation, programmed
        self.is_pending = False

    def patch(self, key: ObjectKey, status: Status | None, definition: ClassDefinition | None) -> Object:
        """Empty if nothing differs. `status` is None for an object that is not ours."""
        if key.is_a(GATEWAY_CLASS):
            fields = self._of_class(status, definition) if status and definition else {}
        elif has_listeners(key):
            fields = self._of_gateway(status) if status else self._released()
        elif key.is_a(BACKEND_TLS_POLICY):
            fields = self._of_entries(status or Status(), "ancestors", "ancestorRef", _MAX_ANCESTORS)
        else:
            fields = self._of_entries(status or Status(), "parents", "parentRef", _MAX_PARENTS)
        # An empty field is as good as none, and an older CRD drops `attachedListenerSets`.
        differs = any((value or None) != (self._stored.get(name) or None) for name, value in fields.items())
        return fields if differs else {}

    def _of_class(self, status: Status, definition: ClassDefinition) -> Object:
        ours = [*_shortened(status.conditions), *_supported_version(definition.bundle_version)]
        fields: Object = {"conditions": _merged(ours, self._stored, self._generation)}
        if definition.takes_features:
            fields["supportedFeatures"] = [{"name": name} for name in features.FEATURES]
        return fields

    def _of_gateway(self, status: Status) -> Object:
        signed = tuple(
            replace(condition, message=f"{condition.message}\n{SIGNATURE}".lstrip())
            if condition.type == ACCEPTED
            else condition
            for condition in _shortened(status.conditions)
        )
        stored = {listener["name"]: listener for listener in self._stored.get("listeners", ())}
        listeners = {listener.name: listener for listener in status.listeners[:_MAX_LISTENERS]}
        addresses = [{"type": kind, "value": value} for kind, value in status.addresses[:_MAX_ADDRESSES]]
        return {
            "conditions": self._conditions(signed, self._stored),
            "listeners": [self._listener(listener, stored.get(name, {})) for name, listener in listeners.items()],
            **self._optional(addresses=addresses or None, attachedListenerSets=status.attached_listener_sets),
        }

    def _optional(self, **fields: object) -> Object:
        """Without those that are to be absent and already are, which a kind's CRD may not know."""
        return {name: value for name, value in fields.items() if value is not None or name in self._stored}

    def _listener(self, listener: ListenerStatus, stored: Object) -> Object:
        return {
            "name": listener.name,
            "supportedKinds": [kind._asdict() for kind in listener.supported_kinds[:_MAX_KINDS]],
            "attachedRoutes": listener.attached_routes,
            "conditions": self._conditions(_shortened(listener.conditions), stored),
        }

    def _released(self) -> Object:
        """Takes back what we said of a Gateway that is no longer ours, unless another controller has written since."""
        if not is_signed(self._stored):
            return {}
        gone = self._optional(listeners=None, addresses=None, attachedListenerSets=None)
        return {"conditions": _merged(_UNCLAIMED, self._stored, self._generation), **gone}

    def _of_entries(self, status: Status, field: str, ref_field: str, most: int) -> Object:
        stored = self._stored.get(field, [])
        theirs = [entry for entry in stored if entry.get("controllerName") != CONTROLLER]
        earlier, ours = own_entries(self._stored), []
        for parent in list({parent.ref: parent for parent in status.parents}.values())[: most - len(theirs)]:
            ref = parent.ref.as_json()
            entry = next((entry for entry in earlier if entry[ref_field] == ref), {})
            is_used = all(condition.status == "True" for condition in parent.conditions if condition.type == ACCEPTED)
            programmed = replace(LIVE if is_used else UNUSED, type=ENTRY_PROGRAMMED)
            by_type = {own.type: own for own in _shortened(parent.conditions)}
            by_type.setdefault(ENTRY_PROGRAMMED, programmed)
            conditions = self._conditions(tuple(by_type.values()), entry)
            ours.append({ref_field: ref, "controllerName": CONTROLLER, "conditions": conditions})
        return {field: _in_stored_order([*theirs, *ours], stored)}

    def _conditions(self, compiled: _Conditions, stored: Object) -> list[Object]:
        ours = self._with_programmed(compiled, LIVE)
        if self._programmed != LIVE and ours != (lowered := self._with_programmed(compiled, self._programmed)):
            # What was live and has not changed stays so while proxies fetch another listener or parent.
            said = StoredStatus(stored)
            is_unchanged = all(said.get(condition.type, self._generation) == condition for condition in ours)
            if not (is_unchanged and self._programmed.reason == PENDING):
                ours, self.is_pending = lowered, self._programmed.reason == PENDING
        return _merged(ours, stored, self._generation)

    @staticmethod
    def _with_programmed(compiled: _Conditions, programmed: StatusCondition) -> _Conditions:
        return tuple(
            replace(programmed, type=condition.type)
            if condition.type in (PROGRAMMED, ENTRY_PROGRAMMED) and condition.status == "True"
            else condition
            for condition in compiled
        )


def _shortened(conditions: _Conditions) -> _Conditions:
    return tuple(replace(condition, message=shortened(condition.message)) for condition in conditions)


def _supported_version(bundle_version: str | None) -> Iterator[StatusCondition]:
    if bundle_version is None:
        return
    known = " to ".join(f"v{major}.{minor}" for major, minor in (features.OLDEST_VERSION, features.NEWEST_VERSION))
    found = f"is of the Gateway API {bundle_version:.80}" if bundle_version else "names no version"
    message = f"the CRD of GatewayClass {found}, and meshctl supports {known}"
    if features.is_supported(bundle_version):
        yield StatusCondition(SUPPORTED_VERSION, "True", SUPPORTED_VERSION, message)
    else:
        yield StatusCondition(SUPPORTED_VERSION, "False", "UnsupportedVersion", message)
