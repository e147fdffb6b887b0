"""The clusters with which a gateway originates the TLS that a Service asks for.

They are subsets that no user can name. So the port's own cluster stays as it is, for the rules that pass TLS through
and for those of other APIs, and Gateways that share a proxy each show their own certificate.
"""

from collections.abc import Iterator
from itertools import starmap

from msgspec.structs import replace

from controlplane.config.routing.backend_policy import ClientTls
from controlplane.config.routing.listener import GrantedSecret
from controlplane.incremental import Database, query
from controlplane.model.names import tls_subset
from controlplane.model.proxy import Scope
from controlplane.model.value import Labels
from controlplane.translate.routing.inputs import backend_tls, listeners_for, tls_client
from controlplane.translate.routing.selection import RouteContext


def _name(secret: GrantedSecret) -> tuple[str, str, str]:
    return secret.scheme, secret.namespace, secret.name


@query
def client_certificates(db: Database, namespace: str, labels: Labels, account: str) -> frozenset[tuple[str, str, str]]:
    """Those that a gateway pod is granted."""
    clients = (tls_client(db, parent) for parent in {own.parent for own in listeners_for(db, namespace, labels)})
    secrets = (client.certificate for client in clients if client and client.certificate)
    return frozenset(_name(secret) for secret in secrets if secret.account in ("", account))


@query
def _ports(db: Database, host: str) -> frozenset[int]:
    """Keeps an edit to a policy from compiling routes again."""
    return frozenset(backend_tls(db, host))


def originating_subset(db: Database, context: RouteContext, host: str, port: int) -> str:
    """The subset through which a rule calls the port. It is empty unless the rule must originate TLS."""
    if (client := tls_client(db, context.parent)) is None or _ports(db, host).isdisjoint((0, port)):
        return ""
    secret = client.certificate
    is_granted = secret and _name(secret) in context.scope.client_certificates
    return tls_subset(secret.namespace, secret.name) if secret and is_granted else tls_subset()


def originating_subsets(db: Database, scope: Scope, host: str, port: int) -> Iterator[tuple[str, ClientTls]]:
    by_port = backend_tls(db, host) if scope.is_gateway else {}
    if tls := by_port.get(port, by_port.get(0)):
        yield tls_subset(), tls
        for secret in starmap(GrantedSecret, sorted(scope.client_certificates)):
            yield tls_subset(secret.namespace, secret.name), replace(tls, granted_certificate=secret)
