"""The hosts that Ingresses name, and the routes of each."""

from msgspec.structs import replace

from controlplane.config.kubernetes.ingress import Ingress
from controlplane.config.meta import Meta, oldest_first
from controlplane.config.routing.route_set import Destination
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import BalancerRoute, ProviderName
from controlplane.model.route import ANY_PATH, RequestMatch, Respond, Route, TextMatch
from controlplane.model.scope import Scope
from controlplane.translate.frontends.ingress.paths import (
    EVERY_PATH,
    HostGroup,
    default_route,
    ingress_of,
    joined_paths,
    members,
    provider_of_class,
)
from controlplane.translate.proxies.external_names import external_name_refusal
from controlplane.translate.proxies.routes import plain_route
from controlplane.translate.routing.selection import RouteContext
from controlplane.translate.tables import INGRESSES

NO_PATH = Route("no-path", Respond(404, ""))
_NO_BACKEND = Respond(503, "the backend of this path does not exist\n")
_REFUSED = Respond(503, "the gateway refuses to serve this path\n")


def hosts_of(ingress: Ingress) -> tuple[str, ...]:
    """A default backend is for every other host too."""
    return tuple(dict.fromkeys((*ingress.hosts, ""))) if ingress.default_backend else ingress.hosts


_HOSTS = Index(INGRESSES, lambda each: [(None, (each.meta, each.class_name, hosts_of(each)))])
_WITH_DEFAULT = Index(INGRESSES, lambda each: [(None, each)] if each.default_backend else [])


@query
def ingress_hosts(db: Database) -> dict[str, tuple[Meta, ...]]:
    """Each with the Ingresses that name it, the oldest first. The empty one is any other host."""
    found: dict[str, list[Meta]] = {}
    for meta, class_name, hosts in sorted(db.find(_HOSTS, None), key=lambda each: each[0]):
        for host in hosts if provider_of_class(db, class_name) is ProviderName.GATEWAY else ():
            found.setdefault(host, []).append(meta)
    return {host: tuple(metas) for host, metas in found.items()}


@query
def fallback_of(db: Database, host: str) -> BalancerRoute | None:
    """The default backend of the oldest Ingress that has one and names the host."""
    candidates = (
        members(db, HostGroup(ProviderName.GATEWAY, host)) if host else oldest_first(db.find(_WITH_DEFAULT, None))
    )
    ours = (each for each in candidates if provider_of_class(db, each.class_name) is ProviderName.GATEWAY)
    return next(filter(None, (default_route(db, each) for each in ours)), None)


def written_routes(db: Database, host: str) -> tuple[BalancerRoute, ...]:
    """In the order to try them."""
    routes = joined_paths(db, HostGroup(ProviderName.GATEWAY, host)).routes
    fallback = None if routes and routes[-1].path == EVERY_PATH else fallback_of(db, host)
    return (*routes, fallback) if fallback else routes


def route_of(db: Database, scope: Scope, written: BalancerRoute) -> Route:
    key, pool, path = ingress_of(written), written.pool, written.path.escaped
    route = Route("", _NO_BACKEND)
    if written.refusal or (pool and external_name_refusal(db, scope, pool.host, pool.port)):
        route = Route("", _REFUSED)
    elif pool:
        route = plain_route(db, "", Destination(written.field, pool.host, port=pool.port), RouteContext(scope, key, 0))
    return replace(
        route,
        match=RequestMatch(TextMatch(path.kind, path.text) if path.text else ANY_PATH),
        origin=f"/apis/networking.k8s.io/v1/namespaces/{key.namespace}/ingress/{key.name}",
        field=written.field,
    )


def host_routes(db: Database, scope: Scope, host: str, beyond: tuple[Route, ...]) -> tuple[Route, ...]:
    """A star in Envoy stands for any number of labels. The names that have more than one get the routes `beyond`."""
    routes = [route_of(db, scope, each) for each in written_routes(db, host)]
    if not host.startswith("*"):
        return tuple(routes)
    if beyond and not (routes and routes[-1].match.matches_everything):
        routes.append(NO_PATH)
    one_label = (":authority", TextMatch("regex", "(?i)[^.]+" + host[1:].replace(".", r"\.") + "(:.*)?"))
    return (*(replace(each, match=replace(each.match, headers=(one_label,))) for each in routes), *beyond)
