"""Finds the certificates that a rule names. A proxy gets only Secrets of its own namespace, and those of Ingresses.

Given an `account`, a Secret is found only if that service account may read it.
"""

from typing import NamedTuple

from controlplane.config.istio.server_tls import ROOTS_SUFFIX
from controlplane.config.keys import ACCESS_REVIEW, SECRET, ObjectKey
from controlplane.config.routing.listener import GrantedSecret, Mesh, SecretName
from controlplane.incremental import Database
from controlplane.model.secret import KeyFiles, Roots, SecretContent
from controlplane.model.tls import MESH_CA_BUNDLE, WORKLOAD_CERTIFICATE
from controlplane.translate.tables import SECRET_ACCESS, SECRETS

_MAY_NOT_READ = "may not read"


class Found(NamedTuple):
    """The mesh's own secrets have no content here. `hosts` are those that a certificate is known to be valid for."""

    name: str
    content: SecretContent | None = None
    hosts: tuple[str, ...] = ()


def _refusal(db: Database, key: ObjectKey, account: str | None) -> str:
    if account is None:
        return ""
    access = db.get(SECRET_ACCESS, ACCESS_REVIEW.key(key.namespace, account))
    who = f"the service account {key.namespace}/{account}"
    if access is None or not access.covers(key.name):
        return f"Kubernetes has yet to say whether {who} may read {key}"
    if access.failure:
        return f"Kubernetes does not say whether {who} may read {key}: {access.failure}"
    return "" if access.reads_all or access.verdicts[key.name] else f"{who} {_MAY_NOT_READ} {key}"


def access_hint(problem: str) -> str:
    return "bind it to a Role with the verb get on that Secret" if _MAY_NOT_READ in problem else ""


def find_certificate(
    db: Database, namespace: str, source: SecretName | GrantedSecret | KeyFiles | Mesh, account: str | None = None
) -> Found | str:
    if isinstance(source, Mesh):
        return Found(WORKLOAD_CERTIFICATE)
    if isinstance(source, KeyFiles):
        return Found(source.name, source)
    key = SECRET.key(source.namespace or namespace, source.name)
    is_lent = isinstance(source, GrantedSecret)
    if key.namespace != namespace and not is_lent:
        return f"{key} is out of reach of a proxy in {namespace}"
    secret = db.get(SECRETS, key)
    if secret is None:
        return f"there is no {key}"
    if not is_lent and (refusal := _refusal(db, key, account)):
        return refusal
    if isinstance(secret.key_pair, str):
        return f"{key} cannot be used: {secret.key_pair}"
    name = f"ingress://{key.namespace}/{key.name}" if is_lent else f"kubernetes://{key.name}"
    return Found(name, secret.key_pair, secret.hosts)


def find_roots(
    db: Database, namespace: str, source: SecretName | Roots | Mesh, account: str | None = None
) -> Found | str:
    if isinstance(source, Mesh):
        return Found(MESH_CA_BUNDLE)
    if isinstance(source, Roots):
        return Found(source.file_name, source)
    own = SECRET.key(source.namespace or namespace, source.name)
    if own.namespace != namespace:
        return f"{own} is out of reach of a proxy in {namespace}"
    # A certificate's own ca.crt is often just its issuer, so a Secret that is meant for roots comes first.
    for key in (own._replace(name=own.name + ROOTS_SUFFIX), own):
        if secret := db.get(SECRETS, key):
            if refusal := _refusal(db, key, account):
                return refusal
            if isinstance(secret.roots, str):
                return f"{key} cannot verify peers: {secret.roots}"
            return Found(f"kubernetes://{own.name}/ca", secret.roots)
    return f"there is no {own}"
