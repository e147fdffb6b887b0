"""The TLS that Gateways originate: which BackendTLSPolicy a Service's port has, and the certificate that they show."""

from controlplane.config.gatewayapi.backend_tls_policy import CALLS_FAIL, BackendTlsPolicy, Target
from controlplane.config.gatewayapi.gateway import Gateway
from controlplane.config.gatewayapi.references import Fault
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.routing.backend_policy import ClientTls, TlsClient
from controlplane.config.routing.listener import GrantedRoots, GrantedSecret
from controlplane.incremental import Database, Index, query
from controlplane.translate.frontends.gatewayapi.certificates import CA_LEFT_OUT, SCHEME, ca_fault, certificate_fault
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, our_gateway
from controlplane.translate.tables import BACKEND_TLS_POLICIES, SERVICES

_BY_HOST = Index(
    BACKEND_TLS_POLICIES, lambda policy: [(own.host, (policy.meta, policy.targets)) for own in policy.targets]
)


def oldest_by_section(db: Database, host: str) -> dict[str, tuple[Meta, Target]]:
    """The policy that wins each port's name, and under no name the whole Service. An invalid one can win."""
    found = ((meta, target) for meta, targets in db.find(_BY_HOST, host) for target in targets if target.host == host)
    return {target.section: (meta, target) for meta, target in sorted(found, reverse=True)}


@query
def policies_by_port(db: Database, host: str) -> dict[int, ObjectKey]:
    """Under 0 is that of the ports that have none of their own."""
    winners = oldest_by_section(db, host)
    service = db.get(SERVICES, next(iter(winners.values()))[1].service) if winners else None
    if service is None:
        return {}
    numbers = {port.name: port.number for port in service.ports} | {"": 0}
    return {numbers[section]: meta.key for section, (meta, _) in winners.items() if section in numbers}


def ca_faults(db: Database, policy: BackendTlsPolicy) -> dict[ObjectKey, Fault | None]:
    """For each CA bundle, why it cannot be used."""
    cost = CALLS_FAIL if len(policy.ca_certificates) == 1 else CA_LEFT_OUT
    references = () if policy.mistakes else policy.ca_certificates
    return {ref.key: ca_fault(db, policy.meta.key, ref, "InvalidKind", cost) for ref in references}


@query
def _client_tls(db: Database, key: ObjectKey) -> ClientTls:
    """Keeps the rotation of a CA from going further."""
    if (policy := db.get(BACKEND_TLS_POLICIES, key)) is None or policy.mistakes:
        return ClientTls("BROKEN")
    sources = tuple(source for source, fault in ca_faults(db, policy).items() if not fault)
    if policy.ca_certificates and not sources:
        return ClientTls("BROKEN")
    roots = GrantedRoots(f"backend-tls://{key.namespace}/{key.name}/ca", sources) if sources else None
    return ClientTls("SIMPLE", policy.hostname, policy.servers, granted_roots=roots)


def backend_tls(db: Database, host: str) -> dict[int, ClientTls]:
    by_port = policies_by_port(db, host) if db.find(_BY_HOST, host) else {}  # Most hosts need no result kept.
    return {port: _client_tls(db, key) for port, key in by_port.items()}


def client_certificate_fault(db: Database, gateway: Gateway) -> Fault | None:
    reference = gateway.client_certificate
    return reference and certificate_fault(db, gateway.meta.key, reference, "InvalidClientCertificateRef")


@query
def tls_client(db: Database, parent: ObjectKey) -> TlsClient | None:
    if (key := gateway_behind(db, parent)) is None or (gateway := our_gateway(db, key)) is None:
        return None
    if gateway.client_certificate is None or client_certificate_fault(db, gateway):
        return TlsClient()
    secret, account = gateway.client_certificate.key, "" if gateway.service_hosts else gateway.workload_name
    return TlsClient(GrantedSecret(SCHEME, secret.namespace, secret.name, account))
