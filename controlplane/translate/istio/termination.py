"""A server's credential to its TLS settings and their secrets. A proxy gets only Secrets of its own namespace."""

from typing import NamedTuple

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.server_tls import ROOTS_SUFFIX, Credential, Mesh, SecretName
from controlplane.incremental import Database, query
from controlplane.model.secret import KeyFiles, Roots, SecretContent
from controlplane.model.tls import MESH_ROOTS, MESH_SERVER_TLS, WORKLOAD_CERTIFICATE, ServerTls
from controlplane.model.value import Value
from controlplane.translate.tables import SECRETS


class _Found(NamedTuple):
    """The mesh's own secrets have no content here. `hosts` are those that a certificate is known to be valid for."""

    name: str
    content: SecretContent | None = None
    hosts: tuple[str, ...] = ()


class Termination(Value, frozen=True):
    """With no `tls`, the server must accept no connection. `problems` may also be those of a second certificate."""

    tls: ServerTls | None
    secrets: tuple[tuple[str, SecretContent], ...] = ()
    hosts: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


def _certificate(db: Database, namespace: str, source: SecretName | KeyFiles | Mesh) -> _Found | str:
    if isinstance(source, Mesh):
        return _Found(WORKLOAD_CERTIFICATE)
    if isinstance(source, KeyFiles):
        return _Found(source.name, source)
    key = ObjectKey("Secret", source.namespace or namespace, source.name)
    if key.namespace != namespace:
        return f"{key} is out of reach of a proxy in {namespace}"
    secret = db.get(SECRETS, key)
    if secret is None:
        return f"there is no {key}"
    if isinstance(secret.key_pair, str):
        return f"{key} cannot be used: {secret.key_pair}"
    return _Found(f"kubernetes://{key.name}", secret.key_pair, secret.hosts)


def _roots(db: Database, namespace: str, source: SecretName | Roots | Mesh) -> _Found | str:
    if isinstance(source, Mesh):
        return _Found(MESH_ROOTS)
    if isinstance(source, Roots):
        return _Found(source.file_name, source)
    own = ObjectKey("Secret", source.namespace or namespace, source.name)
    if own.namespace != namespace:
        return f"{own} is out of reach of a proxy in {namespace}"
    # A certificate's own ca.crt is often just its issuer, so a Secret that is meant for roots comes first.
    for key in (own._replace(name=own.name + ROOTS_SUFFIX), own):
        if secret := db.get(SECRETS, key):
            if isinstance(secret.roots, str):
                return f"{key} cannot verify clients: {secret.roots}"
            return _Found(f"kubernetes://{own.name}/ca", secret.roots)
    return f"there is no {own}"


@query
def termination(db: Database, namespace: str, credential: Credential) -> Termination:
    certificates = [_certificate(db, namespace, source) for source in credential.certificates]
    roots = _Found("") if credential.roots is None else _roots(db, namespace, credential.roots)
    problems = tuple(dict.fromkeys(each for each in (*certificates, roots) if isinstance(each, str)))
    usable = {each.name: each for each in certificates if isinstance(each, _Found)}
    if isinstance(roots, str) or not usable:
        return Termination(None, problems=problems)
    admits_the_mesh = isinstance(credential.roots, Mesh) and not credential.clients.names
    prefix = MESH_SERVER_TLS.client_uri_prefix if admits_the_mesh else ""
    return Termination(
        tls=ServerTls(tuple(usable), roots.name, credential.clients, credential.handshake, prefix),
        secrets=tuple((each.name, each.content) for each in (*usable.values(), roots) if each.content),
        hosts=tuple(host for each in usable.values() for host in each.hosts),
        problems=problems,
    )
