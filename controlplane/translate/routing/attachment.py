"""Which route sets attach to an isolated listener."""

from controlplane.config.keys import ObjectKey
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import RouteSet
from controlplane.incremental import Database, query, shard_of
from controlplane.translate.registry.namespaces import selects_namespace
from controlplane.translate.routing.inputs import Attachment, precedence_index

_SHARDS = 256


def _filed(routes: RouteSet) -> list[tuple[tuple[ObjectKey, int], Attachment]]:
    """A route that is not accepted is not counted, though its requests are answered 500."""
    shard, attachment = shard_of(f"{routes.meta.namespace}/{routes.meta.name}", _SHARDS), Attachment.of(routes)
    return [((ref.parent, shard), attachment) for ref in routes.parent_refs if routes.has_valid_rule and not ref.host]


_BY_PARENT = precedence_index(_filed)


def allows(db: Database, listener: GatewayListener, key: ObjectKey) -> bool:
    """Whether a route set is of a kind and in a namespace that the listener is open to."""
    if listener.allowed is None or key.group_kind not in listener.allowed.kinds:
        return False
    return selects_namespace(db, listener.allowed.namespaces, key.namespace)


def attaches(db: Database, listener: GatewayListener, routes: RouteSet | Attachment) -> bool:
    """Whether the route set asks for the listener and is allowed there, whatever its hosts."""
    asks = any(ref.parent == listener.parent and ref.names(listener.name, listener.port) for ref in routes.parent_refs)
    return asks and allows(db, listener, routes.meta.key)


@query
def _attached_in(db: Database, listener: GatewayListener, shard: int) -> int:
    filed = db.find(_BY_PARENT, (listener.parent, shard))
    return sum(attaches(db, listener, own) and bool(listener.admitted(own.meta.namespace, own.hosts)) for own in filed)


@query
def attached_count(db: Database, listener: GatewayListener) -> int:
    return sum(_attached_in(db, listener, shard) for shard in db.members(_BY_PARENT, listener.parent))
