"""Checks of a Gateway: its selector, and its servers' sockets and Secrets."""

import ipaddress
from collections.abc import Iterable

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.gateway import Gateway, Server
from controlplane.config.keys import SECRET, ObjectKey
from controlplane.config.routing.listener import Credential, SecretName
from controlplane.incremental import Database
from controlplane.model.names import is_socket_path
from controlplane.ports import PROXY_OWN
from controlplane.translate.checks.conflicts import report_conflicts
from controlplane.translate.checks.workloads import check_mesh_wide_selector
from controlplane.translate.proxies.secret_access import accounts_of
from controlplane.translate.registry.workloads import GatewayWorkload, selected_gateways
from controlplane.translate.routing.inputs import gateways_of
from controlplane.translate.security.certificates import access_hint, termination


def _check_socket(server: Server, workloads: Iterable[GatewayWorkload], report: Report) -> None:
    for port in {dict(workload.target_ports).get(server.port, server.port) for workload in workloads} & PROXY_OWN:
        message = f"port {port} is the proxy's own; the server is left out unless a Service maps it to another"
        report.add(Code.RESERVED_PORT, (*server.path, "port", "number"), message)
    if server.bind and not is_socket_path(server.bind) and not ipaddress.ip_address(server.bind).is_loopback:
        message = f"the server is left out on every gateway pod whose address is not {server.bind}"
        report.add(Code.NO_EFFECT, (*server.path, "bind"), message)


def absent_secrets(credential: Credential, namespace: str, problem: str) -> list[ObjectKey]:
    names = (source.name for source in (*credential.certificates, credential.roots) if isinstance(source, SecretName))
    return [key for name in names if problem == f"there is no {(key := SECRET.key(namespace, name))}"]


def _check_secrets(db: Database, server: Server, namespace: str, account: str | None, report: Report) -> None:
    if server.credential:
        found = termination(db, namespace, server.credential, account)
        path = (*server.path, "tls", server.credential_field)
        cost = "the other certificate is used" if found.tls else "the server is left out"
        for problem in found.problems:
            absent = absent_secrets(server.credential, namespace, problem)
            hint = "the Secret belongs in the namespace of the gateway's pods" if absent else access_hint(problem)
            report.add(Code.MISSING_SECRET, path, f"{problem}; {cost}", hint, absent)


def check(db: Database, gateway: Gateway, report: Report) -> None:
    namespaces = {workload.namespace for workload in selected_gateways(db, gateway.selector)}
    if not namespaces:  # A proxy with a bootstrap of its own is a gateway without its pod being marked as one.
        check_mesh_wide_selector(db, gateway.selector, report)
    for server in gateway.servers:
        _check_socket(server, gateways_of(db, gateway.meta.key), report)
        for namespace in namespaces:
            for account in accounts_of(db, namespace, gateway.selector, True):
                _check_secrets(db, server, namespace, account, report)
    report_conflicts(db, [gateway.meta.key], report)
