"""What the mesh's objects say of the proxy that a new pod is to get."""

from controlplane.config.keys import NAMESPACE
from controlplane.incremental import Database
from controlplane.injection import NamespaceDefaults
from controlplane.model.value import Labels
from controlplane.translate.registry.proxy_configs import proxy_defaults
from controlplane.translate.tables import NAMESPACES


def namespace_defaults(db: Database, namespace: str, labels: Labels) -> NamespaceDefaults:
    found = db.get(NAMESPACES, NAMESPACE.key("", namespace))
    return NamespaceDefaults(proxy_defaults(db, namespace, labels), found.user_ids if found else None)
