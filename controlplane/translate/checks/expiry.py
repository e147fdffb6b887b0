"""Certificates in Secrets that have expired. They are still sent to proxies, since a client may not check the date."""

from collections.abc import Iterable
from datetime import UTC, datetime

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.keys import SECRET
from controlplane.config.routing.listener import Credential, SecretName
from controlplane.config.routing.route_set import RouteSet
from controlplane.incremental import Database, query
from controlplane.translate.balancers import balancer_of
from controlplane.translate.tables import CLOCK, SECRETS


@query
def _expired(db: Database, namespace: str, name: str) -> str:
    """When, or nothing. Only this query reads the clock, so time alone re-runs no check."""
    secret, now = db.get(SECRETS, SECRET.key(namespace, name)), db.get(CLOCK, None)
    if secret is None or secret.expires is None or now is None or now <= secret.expires:
        return ""
    return datetime.fromtimestamp(secret.expires, UTC).strftime("%Y-%m-%d %H:%M UTC")


def check_secrets(db: Database, namespace: str, names: Iterable[str], path: FieldPath, report: Report) -> None:
    for name in names:
        if when := _expired(db, namespace, name):
            message = f"the certificate in {SECRET.key(namespace, name)} expired on {when}; peers refuse it"
            hint = "put a new certificate in the Secret; proxies take it without a restart"
            report.add(Code.EXPIRED_CERTIFICATE, path, message, hint)


def check_credential(db: Database, namespace: str, credential: Credential, path: FieldPath, report: Report) -> None:
    secrets = (source for source in credential.certificates if isinstance(source, SecretName))
    check_secrets(db, namespace, (own.name for own in secrets if own.namespace in ("", namespace)), path, report)


def check_route_set(db: Database, route_set: RouteSet, report: Report) -> None:
    """For one that brings its own certificates, as an Ingress does."""
    if route_set.backend_refs and (balancer := balancer_of(db, report.subject)):
        for certificate in balancer.certificates:
            path = ("spec", "tls", certificate.position, "secretName")
            check_secrets(db, balancer.namespace, [certificate.secret], path, report)
