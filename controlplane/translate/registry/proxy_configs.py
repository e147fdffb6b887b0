"""The ProxyConfigs that apply to a pod. Only injection and diagnostics read them, so an edit causes no push."""

from controlplane.config.istio import proxy_config
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, Index
from controlplane.model.proxy_config import ProxyConfig
from controlplane.model.value import Labels
from controlplane.translate import tables

# Not a SelectorIndex, which would remember the labels of every pod that the webhook has asked about.
_BY_NAMESPACE = Index(tables.PROXY_CONFIGS, lambda found: [(found.meta.namespace, found)])


def proxy_configs_in(db: Database, namespace: str) -> list[proxy_config.ProxyConfig]:
    return oldest_first(db.find(_BY_NAMESPACE, namespace))


def proxy_configs_for(db: Database, namespace: str, labels: Labels) -> list[proxy_config.ProxyConfig]:
    """The root namespace's default, the namespace's, and one that selects the pod. Of each sort, the oldest."""
    places = dict.fromkeys((tables.mesh_config(db).naming.root_namespace, namespace))
    sorts = [[found for found in proxy_configs_in(db, place) if not found.selector] for place in places]
    sorts.append([found for found in proxy_configs_in(db, namespace) if found.selector and found.selector <= labels])
    return [candidates[0] for candidates in sorts if candidates]


def proxy_defaults(db: Database, namespace: str, labels: Labels) -> ProxyConfig:
    """What a new pod's proxy starts with, unless the pod's annotations say otherwise."""
    config = tables.mesh_config(db).proxy_defaults
    for found in proxy_configs_for(db, namespace, labels):
        config = found.config.over(config)
    return config
