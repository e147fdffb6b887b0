"""Everything that the compiler reads.

The mesh's settings have a query for each, so that changing one recompiles nothing that depends on another.
"""

from typing import Any

from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.gateway import Gateway
from controlplane.config.istio.peer_authentication import PeerAuthentication
from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.config.istio.service_entry import ServiceEntry, WorkloadEntry
from controlplane.config.istio.sidecar import Sidecar
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import (
    ACCESS_REVIEW,
    AUTHORIZATION_POLICY,
    CONFIG_MAP,
    DESTINATION_RULE,
    ENDPOINT_SLICE,
    GATEWAY,
    INGRESS,
    INGRESS_CLASS,
    NAMESPACE,
    NETWORK_POLICY,
    NODE,
    PEER_AUTHENTICATION,
    POD,
    REQUEST_AUTHENTICATION,
    SECRET,
    SERVICE,
    SERVICE_ENTRY,
    SIDECAR,
    VIRTUAL_SERVICE,
    WORKLOAD_ENTRY,
    GroupKind,
    ObjectKey,
)
from controlplane.config.kubernetes.endpoint_slice import EndpointSlice
from controlplane.config.kubernetes.ingress import Ingress, IngressClass
from controlplane.config.kubernetes.network_policy import NetworkPolicy
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.secret import Secret
from controlplane.config.kubernetes.service import Service
from controlplane.config.mesh.mesh_config import NAME, CompilerSettings, MeshConfig
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.incremental import Database, Table, query
from controlplane.model.auth_policy import Authorizer
from controlplane.model.names import Naming
from controlplane.model.tls import SecretAccess
from controlplane.model.value import Labels

SETTINGS = Table[None, CompilerSettings]()
NAMESPACES = Table[ObjectKey, Labels]()
NODES = Table[ObjectKey, Node]()
PODS = Table[ObjectKey, Pod]()
SERVICES = Table[ObjectKey, Service]()
ENDPOINT_SLICES = Table[ObjectKey, EndpointSlice]()
INGRESS_CLASSES = Table[ObjectKey, IngressClass]()
INGRESSES = Table[ObjectKey, Ingress]()
NETWORK_POLICIES = Table[ObjectKey, NetworkPolicy]()
GATEWAYS = Table[ObjectKey, Gateway]()
VIRTUAL_SERVICES = Table[ObjectKey, VirtualService]()
DESTINATION_RULES = Table[ObjectKey, BackendPolicy]()
SERVICE_ENTRIES = Table[ObjectKey, ServiceEntry]()
WORKLOAD_ENTRIES = Table[ObjectKey, WorkloadEntry]()
SIDECARS = Table[ObjectKey, Sidecar]()
SECRETS = Table[ObjectKey, Secret]()
SECRET_ACCESS = Table[ObjectKey, SecretAccess]()
PEER_AUTHENTICATIONS = Table[ObjectKey, PeerAuthentication]()
AUTHORIZATION_POLICIES = Table[ObjectKey, AuthorizationPolicy]()
REQUEST_AUTHENTICATIONS = Table[ObjectKey, RequestAuthentication]()
MESH_CONFIGS = Table[ObjectKey, MeshConfig]()

BY_KIND: dict[GroupKind, Table[ObjectKey, Any]] = {
    NAMESPACE: NAMESPACES,
    NODE: NODES,
    POD: PODS,
    SERVICE: SERVICES,
    ENDPOINT_SLICE: ENDPOINT_SLICES,
    INGRESS_CLASS: INGRESS_CLASSES,
    INGRESS: INGRESSES,
    NETWORK_POLICY: NETWORK_POLICIES,
    GATEWAY: GATEWAYS,
    VIRTUAL_SERVICE: VIRTUAL_SERVICES,
    DESTINATION_RULE: DESTINATION_RULES,
    SERVICE_ENTRY: SERVICE_ENTRIES,
    WORKLOAD_ENTRY: WORKLOAD_ENTRIES,
    SIDECAR: SIDECARS,
    SECRET: SECRETS,
    ACCESS_REVIEW: SECRET_ACCESS,
    PEER_AUTHENTICATION: PEER_AUTHENTICATIONS,
    AUTHORIZATION_POLICY: AUTHORIZATION_POLICIES,
    REQUEST_AUTHENTICATION: REQUEST_AUTHENTICATIONS,
    CONFIG_MAP: MESH_CONFIGS,
}


def settings(db: Database) -> CompilerSettings:
    return db.get(SETTINGS, None) or CompilerSettings()


def mesh_config_key(db: Database) -> ObjectKey:
    return CONFIG_MAP.key(settings(db).namespace, NAME)


def mesh_config(db: Database) -> MeshConfig:
    return db.get(MESH_CONFIGS, mesh_config_key(db)) or MeshConfig()


@query
def authorizer_named(db: Database, name: str) -> Authorizer | None:
    return next((authorizer for authorizer in mesh_config(db).authorizers if authorizer.name == name), None)


@query
def jwks_roots(db: Database) -> bytes:
    return settings(db).system_roots + mesh_config(db).jwks_roots


@query
def naming(db: Database) -> Naming:
    return mesh_config(db).naming


@query
def mesh_outbound_policy(db: Database) -> OutboundPolicy:
    return mesh_config(db).outbound_policy


@query
def trust_domains(db: Database) -> tuple[str, ...]:
    return mesh_config(db).trust_domains
