"""Everything that the compiler reads."""

from typing import Any

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.destination_rule import DestinationRule
from controlplane.config.istio.gateway import Gateway
from controlplane.config.istio.peer_authentication import PeerAuthentication
from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.config.istio.service_entry import ServiceEntry
from controlplane.config.istio.sidecar import Sidecar
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.istio.workload_entry import WorkloadEntry
from controlplane.config.kubernetes.endpoint_slice import EndpointSlice
from controlplane.config.kubernetes.ingress import Ingress, IngressClass
from controlplane.config.kubernetes.network_policy import NetworkPolicy
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.secret import Secret
from controlplane.config.kubernetes.service import Service
from controlplane.config.mesh.mesh_config import MeshConfig
from controlplane.incremental import Database, Table
from controlplane.model.names import ROOT_NAMESPACE
from controlplane.model.secret import ACCESS_REVIEW, SecretAccess
from controlplane.model.value import Labels, Value


class CompilerSettings(Value, frozen=True):
    # Without a cluster, no controller turns selectors into EndpointSlices.
    derives_endpoints: bool = False
    # Where the control plane runs, and keeps its settings and its CA.
    namespace: str = ROOT_NAMESPACE
    # PEM certificates that vouch for an https jwksUri.
    system_roots: bytes = b""
    # A proxy is sent a Secret only once Kubernetes has said that its service account may read it.
    reviews_secrets: bool = False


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
DESTINATION_RULES = Table[ObjectKey, DestinationRule]()
SERVICE_ENTRIES = Table[ObjectKey, ServiceEntry]()
WORKLOAD_ENTRIES = Table[ObjectKey, WorkloadEntry]()
SIDECARS = Table[ObjectKey, Sidecar]()
SECRETS = Table[ObjectKey, Secret]()
SECRET_ACCESS = Table[ObjectKey, SecretAccess]()
PEER_AUTHENTICATIONS = Table[ObjectKey, PeerAuthentication]()
AUTHORIZATION_POLICIES = Table[ObjectKey, AuthorizationPolicy]()
REQUEST_AUTHENTICATIONS = Table[ObjectKey, RequestAuthentication]()
MESH_CONFIGS = Table[ObjectKey, MeshConfig]()

BY_KIND: dict[str, Table[ObjectKey, Any]] = {
    "Namespace": NAMESPACES,
    "Node": NODES,
    "Pod": PODS,
    "Service": SERVICES,
    "EndpointSlice": ENDPOINT_SLICES,
    "IngressClass": INGRESS_CLASSES,
    "Ingress": INGRESSES,
    "NetworkPolicy": NETWORK_POLICIES,
    "Gateway": GATEWAYS,
    "VirtualService": VIRTUAL_SERVICES,
    "DestinationRule": DESTINATION_RULES,
    "ServiceEntry": SERVICE_ENTRIES,
    "WorkloadEntry": WORKLOAD_ENTRIES,
    "Sidecar": SIDECARS,
    "Secret": SECRETS,
    ACCESS_REVIEW: SECRET_ACCESS,
    "PeerAuthentication": PEER_AUTHENTICATIONS,
    "AuthorizationPolicy": AUTHORIZATION_POLICIES,
    "RequestAuthentication": REQUEST_AUTHENTICATIONS,
    "ConfigMap": MESH_CONFIGS,
}


def settings(db: Database) -> CompilerSettings:
    return db.get(SETTINGS, None) or CompilerSettings()
