"""Everything that the compiler reads.

The mesh's settings have a query for each, so that changing one recompiles nothing that depends on another.
"""

from typing import Any

from controlplane.config import keys
from controlplane.config.gatewayapi import gateway as gatewayapi
from controlplane.config.gatewayapi.backend_tls_policy import BackendTlsPolicy
from controlplane.config.gatewayapi.reference_grant import ReferenceGrant
from controlplane.config.gatewayapi.route import ROUTE_KINDS, Route
from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.gateway import Gateway
from controlplane.config.istio.peer_authentication import PeerAuthentication
from controlplane.config.istio.proxy_config import ProxyConfig
from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.config.istio.service_entry import ServiceEntry, WorkloadEntry
from controlplane.config.istio.sidecar import Sidecar
from controlplane.config.istio.telemetry import Telemetry
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.kubernetes.config_map import ConfigMap
from controlplane.config.kubernetes.endpoint_slice import EndpointSlice
from controlplane.config.kubernetes.ingress import Ingress, IngressClass
from controlplane.config.kubernetes.namespace import Namespace
from controlplane.config.kubernetes.network_policy import NetworkPolicy
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.secret import Secret
from controlplane.config.kubernetes.service import Service
from controlplane.config.mesh.mesh_config import NAME, CompilerSettings, MeshConfig
from controlplane.config.rate_limit import RateLimit
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.incremental import Database, Index, Table, query
from controlplane.model.auth_policy import Authorizer, DiscoveredKeys
from controlplane.model.demand import Demand
from controlplane.model.names import Naming
from controlplane.model.rate_limit import RateLimitService
from controlplane.model.tls import SecretAccess

BY_KIND: dict[GroupKind, Table[ObjectKey, Any]] = {}


def _table_of(kind: GroupKind) -> Table[ObjectKey, Any]:
    return BY_KIND.setdefault(kind, Table())


SETTINGS = Table[None, CompilerSettings]()
DEMANDS = Table[int, Demand]()  # By the number of a stream.
DISCOVERED_KEYS = Table[str, DiscoveredKeys]()  # By the URL of a discovery document. Only the server fills it.
# Why a Gateway's own proxies cannot be made. Only the server fills it, with what its leader has found.
DEPLOYMENT_FAILURES = Table[ObjectKey, str]()
CLOCK = Table[None, float]()  # In seconds since 1970. Only diagnostics may depend on it.
# The server does not watch these. Only `meshctl analyze` reads them, for the principals in policies.
SERVICE_ACCOUNTS: Table[ObjectKey, ObjectKey] = _table_of(keys.SERVICE_ACCOUNT)
NAMESPACES: Table[ObjectKey, Namespace] = _table_of(keys.NAMESPACE)
NODES: Table[ObjectKey, Node] = _table_of(keys.NODE)
PODS: Table[ObjectKey, Pod] = _table_of(keys.POD)
SERVICES: Table[ObjectKey, Service] = _table_of(keys.SERVICE)
ENDPOINT_SLICES: Table[ObjectKey, EndpointSlice] = _table_of(keys.ENDPOINT_SLICE)
ENDPOINTS: Table[ObjectKey, tuple[EndpointSlice, ...]] = _table_of(keys.ENDPOINTS)
INGRESS_CLASSES: Table[ObjectKey, IngressClass] = _table_of(keys.INGRESS_CLASS)
INGRESSES: Table[ObjectKey, Ingress] = _table_of(keys.INGRESS)
NETWORK_POLICIES: Table[ObjectKey, NetworkPolicy] = _table_of(keys.NETWORK_POLICY)
GATEWAYS: Table[ObjectKey, Gateway] = _table_of(keys.GATEWAY)
VIRTUAL_SERVICES: Table[ObjectKey, VirtualService] = _table_of(keys.VIRTUAL_SERVICE)
DESTINATION_RULES: Table[ObjectKey, BackendPolicy] = _table_of(keys.DESTINATION_RULE)
SERVICE_ENTRIES: Table[ObjectKey, ServiceEntry] = _table_of(keys.SERVICE_ENTRY)
WORKLOAD_ENTRIES: Table[ObjectKey, WorkloadEntry] = _table_of(keys.WORKLOAD_ENTRY)
SIDECARS: Table[ObjectKey, Sidecar] = _table_of(keys.SIDECAR)
PROXY_CONFIGS: Table[ObjectKey, ProxyConfig] = _table_of(keys.PROXY_CONFIG)
TELEMETRIES: Table[ObjectKey, Telemetry] = _table_of(keys.TELEMETRY)
SECRETS: Table[ObjectKey, Secret] = _table_of(keys.SECRET)
SECRET_ACCESS: Table[ObjectKey, SecretAccess] = _table_of(keys.ACCESS_REVIEW)
PEER_AUTHENTICATIONS: Table[ObjectKey, PeerAuthentication] = _table_of(keys.PEER_AUTHENTICATION)
AUTHORIZATION_POLICIES: Table[ObjectKey, AuthorizationPolicy] = _table_of(keys.AUTHORIZATION_POLICY)
REQUEST_AUTHENTICATIONS: Table[ObjectKey, RequestAuthentication] = _table_of(keys.REQUEST_AUTHENTICATION)
RATE_LIMITS: Table[ObjectKey, RateLimit] = _table_of(keys.RATE_LIMIT)
GATEWAY_CLASSES: Table[ObjectKey, gatewayapi.GatewayClass] = _table_of(keys.GATEWAY_CLASS)
KUBERNETES_GATEWAYS: Table[ObjectKey, gatewayapi.Gateway] = _table_of(keys.KUBERNETES_GATEWAY)
LISTENER_SETS: Table[ObjectKey, gatewayapi.ListenerSet] = _table_of(keys.LISTENER_SET)
BACKEND_TLS_POLICIES: Table[ObjectKey, BackendTlsPolicy] = _table_of(keys.BACKEND_TLS_POLICY)
REFERENCE_GRANTS: Table[ObjectKey, ReferenceGrant] = _table_of(keys.REFERENCE_GRANT)
ROUTES: dict[GroupKind, Table[ObjectKey, Route]] = {kind: _table_of(kind) for kind in ROUTE_KINDS}
_CONFIG_MAPS: Table[ObjectKey, MeshConfig | ConfigMap] = _table_of(keys.CONFIG_MAP)
# The ConfigMaps that Istio's label makes the defaults of a GatewayClass, by their namespace and that class.
CLASS_DEFAULTS = Index(
    _CONFIG_MAPS,
    lambda found: (
        [((own[1].namespace, own[0]), own[1])] if isinstance(found, ConfigMap) and (own := found.defaults_for) else []
    ),
)


def settings(db: Database) -> CompilerSettings:
    return db.get(SETTINGS, None) or CompilerSettings()


def mesh_config_key(db: Database) -> ObjectKey:
    return keys.CONFIG_MAP.key(settings(db).namespace, NAME)


def mesh_config(db: Database) -> MeshConfig:
    found = db.get(_CONFIG_MAPS, mesh_config_key(db))
    return found if isinstance(found, MeshConfig) else MeshConfig()


def config_map(db: Database, key: ObjectKey) -> ConfigMap | None:
    """A ConfigMap that an object names. One with the name of the mesh's settings is never found."""
    found = db.get(_CONFIG_MAPS, key)
    return found if isinstance(found, ConfigMap) else None


@query
def authorizer_named(db: Database, name: str) -> Authorizer | None:
    return next((authorizer for authorizer in mesh_config(db).authorizers if authorizer.name == name), None)


@query
def rate_limit_service_named(db: Database, name: str) -> RateLimitService | None:
    return next((service for service in mesh_config(db).rate_limit_services if service.name == name), None)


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
def matches_cluster_ips(db: Database) -> bool:
    return mesh_config(db).matches_cluster_ips


@query
def trust_domains(db: Database) -> tuple[str, ...]:
    return mesh_config(db).trust_domains
