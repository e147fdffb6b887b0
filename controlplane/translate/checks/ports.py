"""A Service's ports, against those of the pods that it selects and of the other Services that select them."""

import re
from operator import attrgetter
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Report
from controlplane.config.keys import POD
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.schema.spec import likely_field
from controlplane.incremental import Database, Part, for_each, query
from controlplane.ports import PROXY_OWN, PROXY_PAGES
from controlplane.translate.checks.hints import listed
from controlplane.translate.registry.endpoints import pod_parts
from controlplane.translate.registry.workloads import exposed_ports, sidecar_for

_SHARED_BY_REPLICAS = ("labels", "named_ports", "declared_ports", "mentioned_ports", "excluded_ports", "only_ports")
_NOT_FOR_SERVICES = re.compile("metric|prom|health|admin|manage|debug|pprof|jmx")  # In a container port's name.


class _Finding(NamedTuple):
    """What is wrong with a port on one pod. `position` is the port's in its Service."""

    position: int
    code: Code
    message: str
    hint: str


class _Findings(NamedTuple):
    """A Service may select several kinds of pods, so a port that some of them have is `served`, and no mistake."""

    found: frozenset[_Finding]
    served: frozenset[int]


def _lacking(port: ServicePort, pod: Pod, unused: list[int]) -> _Finding:
    if isinstance(port.target, str):
        message = f"no pod of the Service has a port named {port.target}; the port has no endpoints"
        names = listed(name for name, _ in pod.named_ports)
        hint = f"the pods' ports are named {names}" if names else "name a containerPort so, or write its number here"
        return _Finding(port.position, Code.MISSING_PORT, message, hint)
    message = f"the pods neither declare nor probe port {port.target}"
    hint = f"set targetPort to {listed(map(str, unused))}, or declare {port.target} as a containerPort if it is served"
    return _Finding(port.position, Code.UNDECLARED_PORT, message, hint)


def _may_mean(port: ServicePort, number: int, pod: Pod) -> bool:
    """A Service whose other ports are right gets the benefit of the doubt, unless a name or a digit gives it away."""
    return (port.name, number) in pod.named_ports or bool(likely_field(str(port.target), [str(number)], 0.75))


def _on_pod(db: Database, service: Service, pod: Pod) -> _Findings:
    exposed, sidecar = exposed_ports(db, pod), sidecar_for(db, pod.key.namespace, pod.labels)
    by_sidecar = {ingress.port for ingress in sidecar.ingress} if sidecar else set()
    first = {exposure.target: exposure for exposure in reversed(exposed)}
    # Declaring a port is optional. So an undeclared one counts only beside a port to which no Service leads.
    taken = {*first, *(number for name, number in pod.named_ports if _NOT_FOR_SERVICES.search(name))}
    unused = [] if by_sidecar else [number for number in pod.declared_ports if number not in taken]
    has_declared = any(pod.resolve(port.target) in pod.declared_ports for port in service.ports)
    found, served = set[_Finding](), set[int]()
    for port in service.ports:
        target = pod.resolve(port.target)
        meant = [number for number in unused if _may_mean(port, number, pod)] if has_declared else unused
        if target and (not meant or target in (*pod.declared_ports, *pod.mentioned_ports, *by_sidecar, *PROXY_OWN)):
            served.add(port.position)
        else:
            found.add(_lacking(port, pod, meant))
        if target in PROXY_PAGES and target in pod.declared_ports and pod.has_sidecar:
            found.add(_reserved(port))
        if target in first and pod.captures(target) and not by_sidecar:
            owner, used = first[target].service, first[target].port.protocol
            if (used.is_http and port.protocol.is_opaque) or (used.is_opaque and port.protocol.is_http):
                taken_for = "HTTP, and refuse other traffic" if used.is_http else "TCP, and apply no HTTP policy to it"
                message = f"{owner.meta.key} also leads to the pods' port {target}; they take it for {taken_for}"
                hint = "give both ports one protocol, by their names or by appProtocol"
                found.add(_Finding(port.position, Code.CONFLICT, message, hint))
    return _Findings(frozenset(found), frozenset(served))


def _reserved(port: ServicePort) -> _Finding:
    message = f"port {port.target} is the proxy's own; proxies do not forward to it"
    return _Finding(port.position, Code.RESERVED_PORT, message, "move the application to another port")


def _joined(parts: list[_Findings]) -> _Findings:
    found = frozenset[_Finding]().union(*(part.found for part in parts))
    return _Findings(found, frozenset[int]().union(*(part.served for part in parts)))


@query
def _on_pods(db: Database, pods: Part[Pod], service: Service) -> _Findings:
    key, distinct = POD.key(service.meta.namespace, ""), set(map(attrgetter(*_SHARED_BY_REPLICAS), pods.items))
    kinds = [Pod(key, **dict(zip(_SHARED_BY_REPLICAS, values, strict=True))) for values in distinct]
    return _joined([_on_pod(db, service, pod) for pod in kinds])


@query
def _findings(db: Database, service: Service) -> frozenset[_Finding]:
    parts = pod_parts(db, service.meta.namespace, service.selector)
    found, served = _joined(for_each(db, _on_pods, parts, service))
    is_lacking = (Code.MISSING_PORT, Code.UNDECLARED_PORT)
    return frozenset(finding for finding in found if not (finding.code in is_lacking and finding.position in served))


def check_service(db: Database, service: Service, report: Report) -> None:
    # The proxy itself answers on its ports for readiness and metrics, and a Service is how those are reached.
    found = {_reserved(port) for port in service.ports if port.target in PROXY_OWN - PROXY_PAGES}
    if service.selector and not service.meta.namespace.startswith("kube-"):
        found |= _findings(db, service)
    for position, code, message, hint in found:
        report.add(code, ("spec", "ports", position), message, hint)
