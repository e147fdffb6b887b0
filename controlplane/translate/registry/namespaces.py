"""Namespaces as label selectors see them."""

from controlplane.config.keys import NAMESPACE
from controlplane.config.label_selector import NAME_LABEL, LabelSelector
from controlplane.incremental import Database, query
from controlplane.translate.tables import NAMESPACES


@query
def selects_namespace(db: Database, selector: LabelSelector | None, name: str) -> bool:
    """None selects none. Files often have no Namespace, and then it has only the label that all have."""
    namespace = db.get(NAMESPACES, NAMESPACE.key("", name))
    labels = namespace.labels if namespace else frozenset({(NAME_LABEL, name)})
    return selector is not None and selector.selects(labels)
