"""How a listener terminates TLS: the certificates that it may use, and the CAs of its clients."""

from controlplane.config.diagnostics import Code, Diagnostic
from controlplane.config.gatewayapi.gateway import ClientValidation
from controlplane.config.gatewayapi.listener import Listener
from controlplane.config.gatewayapi.references import Fault, Reference
from controlplane.config.keys import CONFIG_MAP, SECRET, ObjectKey
from controlplane.config.routing.listener import Credential, GrantedRoots, GrantedSecret
from controlplane.incremental import Database, query
from controlplane.model.tls import ClientCheck
from controlplane.model.value import Value
from controlplane.translate.frontends.gatewayapi.grants import refusal
from controlplane.translate.registry.ca_bundles import roots_in
from controlplane.translate.tables import SECRETS

SCHEME = "kubernetes-gateway"
_CERTIFICATE_LEFT_OUT, CA_LEFT_OUT = "the certificate is left out", "the CA is left out"


class ListenerTls(Value, frozen=True):
    """With no `credential`, the listener must accept no connection."""

    credential: Credential | None = None
    faults: tuple[Fault, ...] = ()
    lacks_ca: bool = False


def certificate_fault(db: Database, referrer: ObjectKey, reference: Reference, reason: str) -> Fault | None:
    path, key = reference

    def fault(code: Code, message: str, hint: str, *absent: ObjectKey) -> Fault:
        return Fault(reason, Diagnostic(code, referrer, path, f"{message}; {_CERTIFICATE_LEFT_OUT}", hint, absent))

    if not key.is_a(SECRET):
        return fault(Code.UNSUPPORTED_FIELD, "a certificate can be only in a Secret", "leave out group and kind")
    if refused := refusal(db, referrer, reference, _CERTIFICATE_LEFT_OUT):
        return refused
    if (secret := db.get(SECRETS, key)) is None:
        return fault(Code.MISSING_SECRET, f"there is no {key}", "create it with kubectl create secret tls", key)
    if isinstance(secret.key_pair, str):
        hint = "give it a PEM certificate as tls.crt, and its key as tls.key"
        return fault(Code.MISSING_SECRET, f"{key} cannot be used: {secret.key_pair}", hint)
    return None


def ca_fault(db: Database, referrer: ObjectKey, reference: Reference, if_of_kind: str, cost: str) -> Fault | None:
    """`if_of_kind` is the reason for a kind that is not supported."""
    path, key = reference
    if key.group_kind not in (CONFIG_MAP, SECRET):
        message = f"a CA bundle can be only in a ConfigMap or a Secret; {cost}"
        diagnostic = Diagnostic(Code.UNSUPPORTED_FIELD, referrer, path, message, "use the kind ConfigMap")
        return Fault(if_of_kind, diagnostic)
    if refused := refusal(db, referrer, reference, cost):
        return refused
    if isinstance(roots := roots_in(db, key), str | None):
        message = f"{key} cannot verify peers: {roots}" if roots else f"there is no {key}"
        hint, absent = "put the CA's PEM certificate in its entry ca.crt", () if roots else (key,)
        diagnostic = Diagnostic(Code.MISSING_SECRET, referrer, path, f"{message}; {cost}", hint, absent)
        return Fault("InvalidCACertificateRef", diagnostic)
    return None


@query
def listener_tls(
    db: Database, listener: Listener, gateway: ObjectKey, validation: ClientValidation | None, account: str
) -> ListenerTls:
    """Keeps the renewal of a certificate from going further. Its key is for proxies of the `account`, or of any."""
    own = {ref: certificate_fault(db, listener.meta.key, ref, "InvalidCertificateRef") for ref in listener.certificates}
    named = validation.ca_certificates if validation else ()
    cas = {ref: ca_fault(db, gateway, ref, "InvalidCACertificateKind", CA_LEFT_OUT) for ref in named}
    faults = tuple(filter(None, (*own.values(), *cas.values())))
    secrets, sources = (tuple({ref.key: None for ref in found if not found[ref]}) for found in (own, cas))
    lacks_ca = validation is not None and not sources
    if lacks_ca or not secrets:
        return ListenerTls(None, faults, lacks_ca)
    certificates = tuple(GrantedSecret(SCHEME, key.namespace, key.name, account) for key in secrets)
    if validation is None:
        return ListenerTls(Credential(certificates), faults)
    roots = GrantedRoots(f"{SCHEME}://{gateway.namespace}/{gateway.name}/{listener.port}/ca", sources)
    clients = ClientCheck(is_optional=validation.is_optional, accepts_untrusted=validation.is_optional)
    return ListenerTls(Credential(certificates, roots, clients), faults)
