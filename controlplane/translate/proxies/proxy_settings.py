"""The mesh's settings as listeners use them."""

from msgspec.structs import replace

from controlplane.incremental import Database, query
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.proxy_settings import ProxySettings, Tracing
from controlplane.model.scope import PUBLIC
from controlplane.translate.mesh_settings import mesh_config
from controlplane.translate.proxies.access_logs import access_log
from controlplane.translate.proxies.providers import provider_cluster
from controlplane.translate.security.authorization import guard_clusters


@query
def tracing(db: Database) -> Tracing | None:
    """None also while proxies have no way to the collector."""
    wanted = mesh_config(db).proxies.tracing
    cluster = provider_cluster(db, PUBLIC, wanted.host, wanted.port, is_grpc=not wanted.path) if wanted else None
    return replace(wanted, cluster=cluster.name) if wanted and cluster else None


@query
def proxy_settings(db: Database) -> ProxySettings:
    return replace(mesh_config(db).proxies, access_log=access_log(db), tracing=tracing(db))


def own_calls(db: Database, guard: AuthPolicy) -> set[str]:
    """The outbound clusters that a proxy calls by itself."""
    return {*guard_clusters(guard), *([found.cluster] if (found := tracing(db)) else [])}
