"""The status of the Gateway API's objects, as far as the compiler can tell it."""

from controlplane.config.gatewayapi.references import ParentReference
from controlplane.config.keys import GroupKind
from controlplane.config.kubernetes.reported import StatusCondition
from controlplane.model.value import Value


class ListenerStatus(Value, frozen=True):
    name: str
    supported_kinds: tuple[GroupKind, ...]
    attached_routes: int
    conditions: tuple[StatusCondition, ...]


class ParentStatus(Value, frozen=True):
    """A route's conditions for one of its parents, or a policy's for one of its ancestors."""

    ref: ParentReference
    conditions: tuple[StatusCondition, ...]


class Status(Value, frozen=True):
    """Each kind has some of these. An address is its type and its value."""

    conditions: tuple[StatusCondition, ...] = ()
    listeners: tuple[ListenerStatus, ...] = ()
    parents: tuple[ParentStatus, ...] = ()
    attached_listener_sets: int | None = None
    addresses: tuple[tuple[str, str], ...] = ()
