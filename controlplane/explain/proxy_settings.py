"""The settings that a pod has of its own: from its annotation, and from the ProxyConfigs that a new replica gets."""

from typing import NamedTuple

from controlplane.config.diagnostics import Diagnostic, Report
from controlplane.config.istio.proxy_config import ProxyConfig
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.mesh.proxy_config import ANNOTATION, annotated
from controlplane.incremental import Database
from controlplane.model import proxy_config
from controlplane.model.proxy import Proxy
from controlplane.translate.registry.listener_configs import listener_config_of
from controlplane.translate.registry.proxy_configs import proxy_configs_for
from controlplane.translate.tables import mesh_config


class OwnSettings(NamedTuple):
    """`in_force` is what differs from the mesh's settings. `objects` have the widest first."""

    in_force: proxy_config.ListenerConfig
    at_start: proxy_config.ProxyConfig
    mistakes: list[Diagnostic]
    objects: list[ProxyConfig]


def mesh_proxy_defaults(db: Database) -> proxy_config.ProxyConfig:
    return mesh_config(db).proxy_defaults


def own_settings(db: Database, pod: Pod, proxy: Proxy) -> OwnSettings:
    report, annotations = Report(pod.key), {ANNOTATION: pod.proxy_config}
    at_start, _ = annotated(annotations, proxy_config.ProxyConfig(), report, is_gateway=proxy.is_gateway)
    objects = proxy_configs_for(db, pod.key.namespace, pod.labels)
    return OwnSettings(listener_config_of(db, proxy), at_start, report.diagnostics, objects)
