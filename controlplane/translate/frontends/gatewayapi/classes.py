"""Whose a Gateway is."""

from controlplane.config.gatewayapi.gateway import CONTROLLER, ISTIO_CLASS, OWN_CLASS, Gateway
from controlplane.config.keys import GATEWAY_CLASS, KUBERNETES_GATEWAY, LISTENER_SET, ObjectKey
from controlplane.incremental import Database, Index, query
from controlplane.translate.tables import GATEWAY_CLASSES, KUBERNETES_GATEWAYS, LISTENER_SETS, settings

_CLASS_NAMES = Index(KUBERNETES_GATEWAYS, lambda gateway: [(None, (gateway.meta.key, gateway.class_name))])


@query
def is_our_class(db: Database, name: str) -> bool:
    """Files seldom hold a GatewayClass, so our two names count without one."""
    if found := db.get(GATEWAY_CLASSES, GATEWAY_CLASS.key("", name)):
        return found.controller == CONTROLLER
    return name == OWN_CLASS or (name == ISTIO_CLASS and settings(db).takes_istio_class)


def our_gateway(db: Database, key: ObjectKey) -> Gateway | None:
    gateway = db.get(KUBERNETES_GATEWAYS, key)
    return gateway if gateway and is_our_class(db, gateway.class_name) else None


@query
def our_gateways(db: Database) -> tuple[ObjectKey, ...]:
    return tuple(key for key, name in db.find(_CLASS_NAMES, None) if is_our_class(db, name))


@query
def gateway_behind(db: Database, parent: ObjectKey) -> ObjectKey | None:
    """The Gateway that a parent is, or that it asks to attach to, whether or not that exists."""
    if parent.is_a(LISTENER_SET):
        return found.parent if (found := db.get(LISTENER_SETS, parent)) else None
    return parent if parent.is_a(KUBERNETES_GATEWAY) else None


@query
def is_our_parent(db: Database, parent: ObjectKey) -> bool | None:
    """For a Gateway or a ListenerSet. None if that cannot be told, since it or its Gateway does not exist."""
    key = gateway_behind(db, parent)
    gateway = db.get(KUBERNETES_GATEWAYS, key) if key else None
    return is_our_class(db, gateway.class_name) if gateway else None
