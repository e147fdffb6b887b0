"""Namespaces as label selectors see them."""

from collections.abc import Iterable

from controlplane.config.keys import NAMESPACE, ObjectKey
from controlplane.config.kubernetes.namespace import UNKNOWN_LABELS
from controlplane.config.label_selector import NAME_LABEL, LabelSelector
from controlplane.incremental import Database, query
from controlplane.translate.tables import NAMESPACES


@query
def selects_namespace(db: Database, selector: LabelSelector | None, name: str) -> bool:
    """None selects none. Files often have no Namespace, and then it has only the label that all have."""
    namespace = db.get(NAMESPACES, NAMESPACE.key("", name))
    labels = namespace.labels if namespace else frozenset({(NAME_LABEL, name)})
    return selector is not None and selector.selects(labels)


def unseen_namespace(db: Database, selectors: Iterable[LabelSelector | None], name: str) -> list[ObjectKey]:
    """The Namespace, if one of the selectors may pick it by a label that is not in sight."""
    key = NAMESPACE.key("", name)
    if all(selector is None or selector.is_by_name for selector in selectors):
        return []
    return [] if (namespace := db.get(NAMESPACES, key)) and UNKNOWN_LABELS not in namespace.labels else [key]
