"""A sidecar's inbound resources. Its policy is applied last, since one edit to that can reach every sidecar."""

from msgspec.structs import replace

from controlplane.incremental import Database, query
from controlplane.model.listener import Listener
from controlplane.model.proxy import Proxy
from controlplane.model.tls import SecretContent
from controlplane.pipeline.shared import listeners_and_secrets
from controlplane.render.clusters import cluster_resource
from controlplane.render.filters.jwt import jwks_clusters
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.chain_policy import with_auth_policy
from controlplane.translate.proxies.sidecar.inbound import inbound
from controlplane.xds.resources import Layer, Resource


@query
def _without_policy(
    db: Database, proxy: Proxy
) -> tuple[tuple[Resource, ...], tuple[Listener, ...], tuple[tuple[str, SecretContent], ...]]:
    own = inbound(db, proxy)
    return tuple(map(cluster_resource, own.clusters)), own.listeners, own.secrets


def inbound_layers(db: Database, proxy: Proxy) -> tuple[Layer, Layer, Layer]:
    """Its clusters, listeners and secrets."""
    (clusters, listeners, secrets), policy = _without_policy(db, proxy), auth_policy_of(db, proxy)
    guarded = [
        replace(listener, chains=tuple([with_auth_policy(db, chain, policy, chain.port) for chain in listener.chains]))
        for listener in listeners
    ]
    return Layer([*clusters, *jwks_clusters(policy)]), *listeners_and_secrets(db, guarded, dict(secrets))
