"""A PeerAuthentication's selector, its rivals and its ports."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.peer_authentication import PeerAuthentication
from controlplane.incremental import Database
from controlplane.model.words import spelt
from controlplane.translate.checks import no_proxy
from controlplane.translate.checks.workload_ports import check_workload_port, workload_ports
from controlplane.translate.checks.workloads import check_selector, pods_like
from controlplane.translate.security.mutual_tls import policies_in


def check(db: Database, policy: PeerAuthentication, report: Report) -> None:
    namespace, selector = policy.meta.namespace, policy.selector
    hint = "with a selector, a policy in the root namespace applies only there" if policy.meta.is_in_root else ""
    check_selector(db, selector, ("spec", "selector"), report, hint)
    no_proxy.check(db, policy, report)
    peers = [other for other in policies_in(db, namespace) if bool(other.selector) == bool(selector)]
    for older in () if policy.is_unclear else peers[: peers.index(policy)]:
        if older.selector <= selector or any(
            older.selector <= pod.labels for pod in pods_like(db, namespace, selector)
        ):
            workloads = f"pods with {spelt(selector | older.selector)}" if selector else "the same workloads"
            report.add(Code.CONFLICT, ("spec",), f"{older.meta.key} is also for {workloads}, and is used instead")
            break
    for port, _ in policy.by_port:
        path = ("spec", "portLevelMtls", str(port))
        check_workload_port(port, [workload_ports(db, namespace, selector)], path, report)
