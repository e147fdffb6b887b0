"""A sidecar's inbound resources. Its policy is applied last, since one edit to that can reach every sidecar."""

from controlplane.incremental import Database, query
from controlplane.model.listener import Listener
from controlplane.model.proxy import Proxy
from controlplane.model.tls import SecretContent
from controlplane.pipeline.shared import encoded_cluster, listeners_and_secrets
from controlplane.render.filters.jwt import jwks_clusters
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.proxy_settings import inbound_config
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.inbound import inbound, under_auth_policy
from controlplane.xds.resources import Layer, Resource


@query
def _without_policy(
    db: Database, proxy: Proxy
) -> tuple[tuple[Resource, ...], tuple[Listener, ...], tuple[tuple[str, SecretContent], ...]]:
    own, scope = inbound(db, proxy), scope_of(db, proxy)
    return tuple(encoded_cluster(db, scope, cluster) for cluster in own.clusters), own.listeners, own.secrets


def inbound_layers(db: Database, proxy: Proxy) -> tuple[Layer, Layer, Layer]:
    """Its clusters, listeners and secrets."""
    (clusters, listeners, secrets), policy = _without_policy(db, proxy), auth_policy_of(db, proxy)
    guarded = [under_auth_policy(db, listener, proxy, policy) for listener in listeners]
    own = inbound_config(db, proxy, policy)
    return Layer([*clusters, *jwks_clusters(policy)]), *listeners_and_secrets(db, guarded, own, dict(secrets))
