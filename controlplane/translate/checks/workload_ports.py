"""The ports on which workloads take connections, which are those that security policies mean."""

from collections.abc import Iterable
from typing import NamedTuple

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.listener import Traffic
from controlplane.incremental import Database, query
from controlplane.model.value import Labels
from controlplane.translate.checks.workloads import pods_or_likely
from controlplane.translate.frontends.istio.sidecars import sidecar_for
from controlplane.translate.proxies.gateway.ports import gateway_workload, merged_listeners
from controlplane.translate.registry.workloads import exposed_ports


class WorkloadPorts(NamedTuple):
    """`opaque` are those on which a proxy sees no HTTP. `mapped` says where each Service's own port leads."""

    served: set[int]
    opaque: set[int]
    mapped: dict[int, str]


def _declared(db: Database, pod: Pod) -> dict[int, bool]:
    """Whether each is opaque."""
    if pod.is_gateway:
        sockets = merged_listeners(db, gateway_workload(db, pod)).sockets
        return {each.port: any(one.server.traffic is not Traffic.HTTP for one in each.members) for each in sockets}
    sidecar = sidecar_for(db, pod.key.namespace, pod.labels)
    if sidecar and sidecar.ingress:
        return {each.port: each.protocol.is_opaque for each in sidecar.ingress}
    ports = (each for each in reversed(exposed_ports(db, pod)) if each.target not in pod.excluded_ports)
    return {each.target: each.port.protocol.is_opaque for each in ports}


@query
def workload_ports(db: Database, namespace: str, selector: Labels) -> WorkloadPorts:
    found = WorkloadPorts(set(), set(), {})
    for pod in pods_or_likely(db, namespace, selector):
        declared, exposed = _declared(db, pod), exposed_ports(db, pod)
        found.served.update(declared, (each.target for each in exposed), (number for _, number in pod.named_ports))
        if pod.has_sidecar or pod.is_gateway or pod.labels == selector:
            found.opaque.update(port for port, is_opaque in declared.items() if is_opaque)
        for service, port, target in exposed:
            meaning = f"{service.meta.key}, which leads it to {target}"
            found.mapped[port.number] = min(meaning, found.mapped.get(port.number, meaning))
    return found


def check_workload_port(port: int, of: Iterable[WorkloadPorts], path: FieldPath, report: Report) -> None:
    workloads = list(of)
    meanings = [each.mapped[port] for each in workloads if port in each.mapped]
    if meanings and not any(port in each.served for each in workloads):
        message = f"{port} is a port of {meanings[0]}; no connection arrives on {port}"
        report.add(Code.SERVICE_PORT_IN_POLICY, path, message, "write the targetPort")
