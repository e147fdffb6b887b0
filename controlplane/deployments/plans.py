"""What the compiler wants done about each Gateway's objects."""

from typing import NamedTuple

from controlplane.config.gatewayapi.parameters import DEPLOYMENT, part_of
from controlplane.config.keys import GATEWAY_CLASS, ObjectKey
from controlplane.explain.injection import namespace_defaults
from controlplane.incremental import Database, Index, query
from controlplane.injection import NamespaceDefaults
from controlplane.translate.frontends.gatewayapi.infrastructure import (
    CLASS_LABEL,
    NAME_LABEL,
    Infrastructure,
    settled_infrastructure,
)
from controlplane.translate.tables import GATEWAY_CLASSES, KUBERNETES_GATEWAYS

_GATEWAYS = Index(KUBERNETES_GATEWAYS, lambda gateway: [(None, gateway.meta.key)])


class Plan(NamedTuple):
    """The Gateway of this `uid` has the objects that are `wanted`, or else none."""

    uid: str
    wanted: Infrastructure | None = None
    namespace: NamespaceDefaults = NamespaceDefaults()


@query
def plan_of(db: Database, key: ObjectKey) -> Plan | None:
    """None leaves its objects as they are, for a mistake must not cost a load balancer's address."""
    if (gateway := db.get(KUBERNETES_GATEWAYS, key)) is None or gateway.is_terminating:
        return None  # Kubernetes deletes them, unless it is told to keep them.
    if (settled := settled_infrastructure(db, key)) is None:
        return Plan(gateway.uid) if db.get(GATEWAY_CLASSES, GATEWAY_CLASS.key("", gateway.class_name)) else None
    if settled.faults:
        return None
    if gateway.service_hosts:
        return Plan(gateway.uid)
    labels = part_of(settled.infrastructure.patches, DEPLOYMENT, "spec", "template", "metadata", "labels")
    labels = labels | {NAME_LABEL: key.name, CLASS_LABEL: gateway.class_name}
    return Plan(gateway.uid, settled.infrastructure, namespace_defaults(db, key.namespace, frozenset(labels.items())))


@query
def plans(db: Database) -> dict[ObjectKey, Plan]:
    return {key: plan for key in db.find(_GATEWAYS, None) if (plan := plan_of(db, key))}
