"""Finds the certificates that a rule names, for a proxy that terminates TLS or originates it.

A proxy gets only the Secrets of its own namespace, and those that another namespace grants it. Given an `account`, a
Secret is found only if that service account may read it.
"""

from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.server_tls import ROOTS_SUFFIX
from controlplane.config.keys import ACCESS_REVIEW, SECRET, ObjectKey
from controlplane.config.routing.backend_policy import ClientTls
from controlplane.config.routing.listener import Credential, GrantedRoots, GrantedSecret, Mesh, SecretName
from controlplane.incremental import Database, query
from controlplane.model.cluster import OriginatedTls
from controlplane.model.names import is_dns_name
from controlplane.model.tls import (
    MESH_CA_BUNDLE,
    WORKLOAD_CERTIFICATE,
    Handshake,
    KeyFiles,
    Roots,
    SecretContent,
    ServerTls,
    is_in_files,
)
from controlplane.model.value import Value
from controlplane.translate.registry.ca_bundles import joined_roots
from controlplane.translate.tables import SECRET_ACCESS, SECRETS, mesh_config, settings, trust_domains

_MAY_NOT_READ = "may not read"


class FoundSecret(NamedTuple):
    """The mesh's own secrets have no content here. `hosts` are those that a certificate is known to be valid for."""

    name: str
    content: SecretContent | None = None
    hosts: tuple[str, ...] = ()


_NONE = FoundSecret("")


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


def _certificate(
    db: Database, namespace: str, source: SecretName | GrantedSecret | KeyFiles | Mesh, account: str | None = None
) -> FoundSecret | str:
    if isinstance(source, Mesh):
        return FoundSecret(WORKLOAD_CERTIFICATE)
    if isinstance(source, KeyFiles):
        return FoundSecret(source.name, source)
    key = SECRET.key(source.namespace or namespace, source.name)
    is_granted = isinstance(source, GrantedSecret)
    if key.namespace != namespace and not is_granted:
        return f"{key} is out of reach of a proxy in {namespace}"
    secret = db.get(SECRETS, key)
    if secret is None:
        return f"there is no {key}"
    if not is_granted and (refusal := _refusal(db, key, account)):
        return refusal
    if isinstance(source, GrantedSecret) and source.account and account not in (None, source.account):
        return f"{key} is only for proxies that run as the service account {source.account}"
    if isinstance(secret.key_pair, str):
        return f"{key} cannot be used: {secret.key_pair}"
    if isinstance(source, GrantedSecret):
        return FoundSecret(f"{source.scheme}://{key.namespace}/{key.name}", secret.key_pair, secret.hosts)
    return FoundSecret(f"kubernetes://{key.name}", secret.key_pair, secret.hosts)


def _ca_bundle(
    db: Database, namespace: str, source: SecretName | GrantedRoots | Roots | Mesh, account: str | None = None
) -> FoundSecret | str:
    if isinstance(source, Mesh):
        return FoundSecret(MESH_CA_BUNDLE)
    if isinstance(source, Roots):
        return FoundSecret(source.file_name, source)
    if isinstance(source, GrantedRoots):
        return FoundSecret(source.name, roots) if (roots := joined_roots(db, source.sources)) else "no CA can be used"
    own = SECRET.key(source.namespace or namespace, source.name)
    if own.namespace != namespace:
        return f"{own} is out of reach of a proxy in {namespace}"
    # A certificate's own ca.crt is often just its issuer, so a Secret that is meant as a CA bundle comes first.
    for key in (own._replace(name=own.name + ROOTS_SUFFIX), own):
        if secret := db.get(SECRETS, key):
            if refusal := _refusal(db, key, account):
                return refusal
            if isinstance(secret.roots, str):
                return f"{key} cannot verify peers: {secret.roots}"
            return FoundSecret(f"kubernetes://{own.name}/ca", secret.roots)
    return f"there is no {own}"


class Termination(Value, frozen=True):
    """With no `tls`, the server must accept no connection. `problems` may also be those of a second certificate."""

    tls: ServerTls | None
    secrets: tuple[tuple[str, SecretContent], ...] = ()
    hosts: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


@query
def mesh_handshake(db: Database) -> Handshake:
    return mesh_config(db).handshake


@query
def termination(db: Database, namespace: str, credential: Credential, account: str | None = None) -> Termination:
    certificates = [_certificate(db, namespace, source, account) for source in credential.certificates]
    ca_bundle = _NONE if credential.roots is None else _ca_bundle(db, namespace, credential.roots, account)
    problems = tuple(dict.fromkeys(found for found in (*certificates, ca_bundle) if isinstance(found, str)))
    usable = {found.name: found for found in certificates if isinstance(found, FoundSecret)}
    if isinstance(ca_bundle, str) or not usable:
        return Termination(None, problems=problems)
    admits_the_mesh = isinstance(credential.roots, Mesh) and not credential.clients.names
    domains = trust_domains(db) if admits_the_mesh else ()
    handshake = mesh_handshake(db) if isinstance(credential.roots, Mesh) else credential.handshake
    return Termination(
        tls=ServerTls(tuple(usable), ca_bundle.name, credential.clients, handshake, domains),
        secrets=tuple((found.name, found.content) for found in (*usable.values(), ca_bundle) if found.content),
        hosts=tuple(host for found in usable.values() for host in found.hosts),
        problems=problems,
    )


@query
def termination_without_keys(db: Database, namespace: str, credential: Credential, account: str | None) -> Termination:
    """Its `secrets` are only those in the proxy's files, so renewing a certificate changes nothing here."""
    found = termination(db, namespace, credential, account)
    return replace(found, secrets=tuple(secret for secret in found.secrets if is_in_files(secret[1])))


class Origination(NamedTuple):
    tls: OriginatedTls
    secrets: dict[str, SecretContent]


def _system_roots(db: Database) -> FoundSecret | str:
    if ca_bundle := settings(db).system_roots:
        return FoundSecret("system-roots", Roots(ca_bundle))
    return "the control plane knows no certificate authority to verify the server with"


def origination(
    db: Database, tls: ClientTls, secrets_in: str, servers: tuple[str, ...] = (), account: str | None = None
) -> Origination | str:
    """For SIMPLE and MUTUAL, or why it cannot be had. The proxy may read the Secrets of `secrets_in`, if of any."""
    if tls.secret and not secrets_in:
        return "credentialName is for gateways, and for sidecars that the rule's workloadSelector picks"
    secret = SecretName(*tls.secret.rpartition("/")[::2]) if tls.secret else None
    own = (secret or tls.key_files) if tls.mode == "MUTUAL" else tls.granted_certificate
    trusted = secret or tls.root_files or tls.granted_roots
    if tls.granted_roots and not secrets_in and any(source.is_a(SECRET) for source in tls.granted_roots.sources):
        return "a Secret is sent only to a proxy that has proved who it is"
    certificate = _certificate(db, secrets_in, own, account) if own else _NONE
    ca_bundle: FoundSecret | str = _NONE
    if tls.verifies:
        ca_bundle = _ca_bundle(db, secrets_in, trusted, account) if trusted else _system_roots(db)
    if isinstance(certificate, str):
        return certificate
    if isinstance(ca_bundle, str):
        return ca_bundle
    names = (tls.servers or servers) if tls.verifies else ()
    settled = OriginatedTls(certificate.name, ca_bundle.name, names, tls.server_name)
    return Origination(settled, {found.name: found.content for found in (certificate, ca_bundle) if found.content})


def for_host(tls: OriginatedTls, host: str, follows_request: bool) -> OriginatedTls:
    """Settles which name is asked for and which is verified: the rule's `sni`, or else the host."""
    name = (tls.sni or host).removesuffix(".")
    is_address, is_wildcard = not is_dns_name(name), name.startswith("*")
    if not tls.sni:
        tls = replace(tls, sni="" if is_address or is_wildcard else name, follows_request=follows_request)
    if tls.subject_alt_names or not tls.ca_bundle:
        return tls
    if is_wildcard:
        return replace(tls, domain=name[1:])
    return tls if tls.follows_request and not is_address else replace(tls, subject_alt_names=(name,))
