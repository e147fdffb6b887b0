"""A server's credential to its TLS settings and their secrets."""

from controlplane.config.routing.listener import Credential, Mesh
from controlplane.incremental import Database, query
from controlplane.model.proxy import Proxy
from controlplane.model.secret import SecretContent
from controlplane.model.tls import ServerTls
from controlplane.model.value import Value
from controlplane.translate.mesh_settings import trust_domains
from controlplane.translate.registry.workloads import pod_of
from controlplane.translate.security.certificates import Found, find_certificate, find_roots
from controlplane.translate.security.secret_access import reviewed_account


class Termination(Value, frozen=True):
    """With no `tls`, the server must accept no connection. `problems` may also be those of a second certificate."""

    tls: ServerTls | None
    secrets: tuple[tuple[str, SecretContent], ...] = ()
    hosts: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


@query
def termination(db: Database, namespace: str, credential: Credential, account: str | None = None) -> Termination:
    certificates = [find_certificate(db, namespace, source, account) for source in credential.certificates]
    roots = Found("") if credential.roots is None else find_roots(db, namespace, credential.roots, account)
    problems = tuple(dict.fromkeys(each for each in (*certificates, roots) if isinstance(each, str)))
    usable = {each.name: each for each in certificates if isinstance(each, Found)}
    if isinstance(roots, str) or not usable:
        return Termination(None, problems=problems)
    admits_the_mesh = isinstance(credential.roots, Mesh) and not credential.clients.names
    domains = trust_domains(db) if admits_the_mesh else ()
    return Termination(
        tls=ServerTls(tuple(usable), roots.name, credential.clients, credential.handshake, domains),
        secrets=tuple((each.name, each.content) for each in (*usable.values(), roots) if each.content),
        hosts=tuple(host for each in usable.values() for host in each.hosts),
        problems=problems,
    )


def sidecar_termination(db: Database, proxy: Proxy, credential: Credential) -> Termination:
    account = reviewed_account(db, proxy.namespace, pod_of(db, proxy).service_account, False)
    return termination(db, proxy.namespace, credential, account)
