"""Checks of ProxyConfigs, and of what gateways' pods ask for in their annotation."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.gateway import Gateway
from controlplane.config.istio.proxy_config import ProxyConfig
from controlplane.config.mesh.proxy_config import ANNOTATION, UNKNOWN_CLIENT
from controlplane.incremental import Database, query
from controlplane.model.value import Labels
from controlplane.model.words import label_text
from controlplane.translate.checks import references
from controlplane.translate.registry.listener_configs import own_topologies
from controlplane.translate.registry.proxy_configs import proxy_configs_in


def check(db: Database, config: ProxyConfig, report: Report) -> None:
    namespace, selector = config.meta.namespace, config.selector
    note = "with a selector, a ProxyConfig in the root namespace applies only there" if config.meta.is_in_root else ""
    references.check_selector(db, selector, ("spec", "selector"), report, note)
    workloads = {selector, *(pod.labels for pod in references.pods_like(db, namespace, selector))} if selector else ()
    for other in proxy_configs_in(db, namespace):
        if other == config:
            break
        if any(other.selector <= labels for labels in workloads) if other.selector else not selector:
            pods = f"pods with {label_text(selector | other.selector)}" if selector else "the whole namespace"
            message = f"{other.meta.key} is also for {pods}; it is older, and is used instead"
            report.add(Code.CONFLICT, ("spec",), message, "merge the two, or narrow their selectors")
            break


@query
def _with_unknown_topology(db: Database) -> frozenset[Labels]:
    return frozenset(pod.labels for pod, own in own_topologies(db) if own.is_unknown)


def check_gateway(db: Database, gateway: Gateway, report: Report) -> None:
    """A pod has no status of ours, and the webhook sees only the pods that it injects, as they are made."""
    if any(gateway.selector <= labels for labels in _with_unknown_topology(db)):
        message = f"a pod that this selects has a mistake in the gatewayTopology of {ANNOTATION}; {UNKNOWN_CLIENT}"
        hint = "`meshctl describe pod` shows the mistake; correct the annotation in the pod's template"
        report.add(Code.UNUSABLE_VALUE, ("spec", "selector"), message, hint)
