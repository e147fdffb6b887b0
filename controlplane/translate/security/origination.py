"""TLS that a proxy starts with the user's certificates, and the secrets that it needs for that."""

from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.routing.backend_policy import ClientTls
from controlplane.config.routing.listener import SecretName
from controlplane.incremental import Database
from controlplane.model.cluster import OriginatedTls
from controlplane.model.names import is_dns_name
from controlplane.model.secret import Roots, SecretContent
from controlplane.translate.security.certificates import Found, find_certificate, find_roots
from controlplane.translate.tables import settings

_NONE = Found("")


class Origination(NamedTuple):
    tls: OriginatedTls
    secrets: dict[str, SecretContent]


def _system_roots(db: Database) -> Found | str:
    if roots := settings(db).system_roots:
        return Found("system-roots", Roots(roots))
    return "the control plane knows no certificate authority to verify the server with"


def origination(
    db: Database, tls: ClientTls, secrets_in: str, servers: tuple[str, ...] = (), account: str | None = None
) -> Origination | str:
    """For SIMPLE and MUTUAL, or why it cannot be had. The proxy may read the Secrets of `secrets_in`, if of any."""
    if tls.secret and not secrets_in:
        return "credentialName is for gateways, and for sidecars that the rule's workloadSelector picks"
    secret = SecretName("", tls.secret) if tls.secret else None
    own, trusted = secret or tls.key_files, secret or tls.root_files
    certificate = find_certificate(db, secrets_in, own, account) if own and tls.mode == "MUTUAL" else _NONE
    roots = (
        _NONE if not tls.verifies else find_roots(db, secrets_in, trusted, account) if trusted else _system_roots(db)
    )
    if isinstance(certificate, str):
        return certificate
    if isinstance(roots, str):
        return roots
    settled = OriginatedTls(
        certificate.name, roots.name, (tls.servers or servers) if tls.verifies else (), tls.server_name
    )
    return Origination(settled, {each.name: each.content for each in (certificate, roots) if each.content})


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
