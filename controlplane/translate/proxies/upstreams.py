"""Completes a host's clusters with what depends on its endpoints and on Secrets."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, DiscoveryType, MeshTls, OriginatedTls
from controlplane.model.endpoint import EndpointGroup
from controlplane.model.names import ANY_ENDPOINT
from controlplane.model.scope import Scope
from controlplane.model.secret import SecretContent
from controlplane.translate.mesh_settings import mesh_config
from controlplane.translate.proxies.clusters import OutboundCluster, service_called, service_clusters
from controlplane.translate.proxies.sidecar.pod_addresses import plaintext_destinations
from controlplane.translate.registry.endpoints import Backend, backends, usable_backends
from controlplane.translate.registry.locality import depends_on_place, endpoint_groups
from controlplane.translate.registry.services import resolve, service_at
from controlplane.translate.security.certificates import Origination, for_host, origination
from controlplane.translate.security.mutual_tls import accepts_mutual_tls, is_wholly_meshed, mesh_sni, server_identities
from controlplane.translate.tables import settings

_BY_DNS = (DiscoveryType.STRICT_DNS, DiscoveryType.LOGICAL_DNS)
_NOBODY = "spiffe://-"  # An empty list would accept any server.
_Choice = Callable[[Backend], bool] | None


def _each(db: Database, scope: Scope, host: str) -> Iterator[tuple[Service, OutboundCluster]]:
    if service := service_at(db, scope, host):
        yield from ((service, outbound) for outbound in service_clusters(db, scope, host).values())


@query
def _depends_on_place(db: Database, scope: Scope, host: str) -> bool:
    return any(depends_on_place(outbound.cluster) for outbound in service_clusters(db, scope, host).values())


def narrowed(db: Database, scope: Scope, host: str) -> Scope:
    """The scope without its place, unless that matters to this host."""
    return scope if scope.place and _depends_on_place(db, scope.anywhere, host) else scope.anywhere


def _groups(
    db: Database, scope: Scope, service: Service, outbound: OutboundCluster, only: _Choice = None
) -> tuple[EndpointGroup, ...]:
    candidates = list(filter(only, backends(db, service)))
    if scope.has_keys and (outbound.tls is None or outbound.tls.mode == "ISTIO_MUTUAL"):
        # Only its Pod tells whether an endpoint takes mutual TLS, and as whom.
        candidates = [each for each in candidates if not each.awaits_pod]
    members = [
        (
            replace(each.endpoint, has_mutual_tls=accepts_mutual_tls(db, each.workload, each.endpoint.port)),
            each.workload,
        )
        for each in usable_backends(candidates, outbound.port, outbound.labels)
    ]
    return endpoint_groups(outbound.cluster, scope.place, members)


def _origination(db: Database, scope: Scope, service: Service, outbound: OutboundCluster) -> Origination | str | None:
    tls = outbound.tls
    if tls is None or tls.mode in ("DISABLE", "ISTIO_MUTUAL"):
        return None
    secrets_in = scope.namespace if outbound.may_read_secrets else ""
    return (
        tls.mode if tls.mode == "BROKEN" else origination(db, tls, secrets_in, service.servers, account=scope.account)
    )


@query
def _authorizer_hosts(db: Database, scope: Scope) -> frozenset[str]:
    """An HTTP authorizer is sent the Host of the request that it checks, which must not choose who is trusted."""
    named = (each.host for each in mesh_config(db).authorizers if not each.is_grpc)
    services = filter(None, (service_called(db, scope, host, settings(db).namespace) for host in named))
    return frozenset(target.host for each in services if (target := resolve(db, scope, each.host)))


def _own_tls(db: Database, scope: Scope, service: Service, tls: OriginatedTls) -> OriginatedTls:
    follows_request = service.host not in _authorizer_hosts(db, scope.anywhere)
    return for_host(tls, service.external_name or service.host, follows_request)


def _mesh_tls(db: Database, service: Service, outbound: OutboundCluster) -> MeshTls | None:
    tls, servers = outbound.tls, server_identities(db, service)
    sni = mesh_sni(service.host, outbound.port, "" if outbound.subset == ANY_ENDPOINT else outbound.subset)
    if tls and tls.mode == "ISTIO_MUTUAL":
        # Bare addresses have no known identity, and there, as in Istio, any in the mesh will do.
        unknown = (_NOBODY,) if service.selector else ()
        return MeshTls(tls.servers or servers or unknown, is_per_endpoint=False, sni=tls.server_name or sni)
    if tls or service.is_outside_mesh or not servers:
        return None
    if outbound.cluster.discovery in (DiscoveryType.EDS, *_BY_DNS):
        return MeshTls(servers, is_per_endpoint=True, sni=sni)
    if service.is_headless:
        plain = plaintext_destinations(db, service, outbound.port)
        return None if plain is None else MeshTls(servers, is_per_endpoint=False, sni=sni, plaintext_to=plain)
    # The client's address does not tell which endpoint it will reach, so it is all of them or none.
    is_mutual = is_wholly_meshed(db, service, outbound.port)
    return MeshTls(servers, is_per_endpoint=False, sni=sni) if is_mutual else None


def _completed(db: Database, scope: Scope, service: Service, outbound: OutboundCluster) -> Cluster:
    cluster, own = outbound.cluster, _origination(db, scope, service, outbound)
    if isinstance(own, str):
        return Cluster(cluster.name, DiscoveryType.NONE)  # What was meant to be encrypted never leaves in plain text.
    tls: MeshTls | OriginatedTls | None = None
    if own:
        tls = _own_tls(db, scope, service, own.tls)
    elif scope.has_keys:
        tls = _mesh_tls(db, service, outbound)
    if cluster.discovery not in _BY_DNS:
        return replace(cluster, tls=tls)
    names = _groups(db, scope, service, outbound)
    count = sum(len(group.endpoints) for group in names)
    discovery = DiscoveryType.NONE if count == 0 else cluster.discovery if count == 1 else DiscoveryType.STRICT_DNS
    return replace(cluster, discovery=discovery, names=names, tls=tls)


def host_clusters(db: Database, scope: Scope, host: str) -> list[Cluster]:
    return [_completed(db, scope, *each) for each in _each(db, scope, host)]


def host_endpoints(db: Database, scope: Scope, host: str, only: _Choice = None) -> dict[str, tuple[EndpointGroup, ...]]:
    return {
        outbound.cluster.name: _groups(db, scope, service, outbound, only)
        for service, outbound in _each(db, scope, host)
        if outbound.cluster.discovery is DiscoveryType.EDS
        and not isinstance(_origination(db, scope, service, outbound), str)
    }


def host_secrets(db: Database, scope: Scope, host: str) -> dict[str, SecretContent]:
    found = (_origination(db, scope, *each) for each in _each(db, scope, host))
    return {name: secret for own in found if isinstance(own, Origination) for name, secret in own.secrets.items()}
