"""A request to an Ingress that has an HAProxy of its own, by the neutral model that HAProxy's config is made from."""

from collections.abc import Iterator

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress
from controlplane.explain.balancers import load_balancers
from controlplane.explain.gateways import joined_ingresses, route_source
from controlplane.model import words
from controlplane.model.balancer import HTTP_PORT, HTTPS_PORT, Balancer, BalancerRoute, ProviderName, one_label_match
from controlplane.model.names import is_ipv6
from controlplane.model.paths import resolved
from meshctl.inputs.mesh import CompiledMesh
from meshctl.output.words import some
from meshctl.tools.trace import ingresses, network
from meshctl.tools.trace.matchers import matched, without_port
from meshctl.tools.trace.providers import Arrive
from meshctl.tools.trace.request import Flow, Http
from meshctl.tools.trace.result import Mark, Step, Tail, answered, ended, spread

_PROVIDER = ProviderName.HAPROXY


def at_address(mesh: CompiledMesh, address: str) -> Ingress | None:
    ours = (ingresses.ingress_at(mesh, key) for key in load_balancers(mesh.db, _PROVIDER))
    return next((ingress for ingress in ours if address in ingress.reported.addresses), None)


def with_host(mesh: CompiledMesh, name: str) -> tuple[Ingress, str] | None:
    """The oldest with the most specific host, and that host."""
    owners: dict[str, ObjectKey] = {}
    for key, balancer in reversed(load_balancers(mesh.db, _PROVIDER).items()):
        owners |= dict.fromkeys((*balancer.hosts, "") if balancer.fallback else balancer.hosts, key)
    host = one_label_match(name, owners)
    return (ingresses.ingress_at(mesh, owners[host]), host) if host in owners else None


def through_haproxy(mesh: CompiledMesh, ingress: Ingress, flow: Flow, arrive: Arrive) -> Tail:
    key, addresses = ingress.meta.key, ingress.reported.addresses
    if flow.address in addresses:
        text, source = f"{_PROVIDER} has this virtual IP", mesh.source(key, "status", "loadBalancer")
    else:
        where = f", at {some(addresses)}" if addresses else ""
        text, source = f"{flow.address} is taken to lead to {_PROVIDER}{where}", mesh.source(key)
    flow = flow._replace(address=addresses[0] if addresses and flow.address not in addresses else flow.address)
    tail = _connected(mesh, key, load_balancers(mesh.db, _PROVIDER)[key], flow._replace(session=None), arrive)
    return tail.after(Step("provider", text, sources=(source,)))


def _connected(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer, flow: Flow, arrive: Arrive) -> Tail:
    def refused(text: str, hint: str) -> Tail:
        sources = mesh.written(key, "spec", "tls") if flow.port == HTTPS_PORT else ()
        faults = ingresses.fault(mesh, sources[0]) if sources else ""
        return ended(flow, Step("listener", text, Mark.FAILED, sources or (mesh.source(key),), faults or hint))

    if flow.port != HTTP_PORT and not (flow.port == HTTPS_PORT and balancer.certificates):
        hint = "give the Ingress a certificate" if flow.port == HTTPS_PORT else f"use {HTTP_PORT} or {HTTPS_PORT}"
        return refused(f"nothing listens on port {flow.port}", hint)
    if flow.http is None or len(flow.layers) != (flow.port == HTTPS_PORT):
        scheme = "https" if flow.port == HTTPS_PORT else "http"
        return refused(f"port {flow.port} is for {scheme.upper()}, and is sent something else", f"use {scheme}://")
    if not flow.layers:
        return _routed(mesh, key, balancer, flow, flow.http, arrive)
    certificates = {
        host: certificate for certificate in reversed(balancer.certificates) for host in certificate.hosts or ("",)
    }
    name = flow.layers[0].server_name
    if (chosen := certificates.get(one_label_match(name, certificates))) is None:
        return refused(f"no certificate is for the TLS name {name or '(none)'}", "add the name to the hosts of one")
    step = Step("tls", f"with {chosen.secret}", sources=(mesh.source(key, "spec", "tls", chosen.position),))
    return _routed(mesh, key, balancer, flow._replace(layers=()), flow.http, arrive).after(step)


def _routed(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer, flow: Flow, sent: Http, arrive: Arrive) -> Tail:
    http = sent._replace(path=resolved(sent.path))
    flow = flow._replace(http=http)
    host = one_label_match(without_port(http.authority).lower().removesuffix("."), balancer.hosts)
    steps = [] if http == sent else [Step("path", f"is normalised to {http.path}", Mark.NOTE)]
    keys = joined_ingresses(mesh.db, key, _PROVIDER, host) or [key]
    steps.append(Step("host", host or "any other", sources=ingresses.host_sources(mesh, keys, host)))
    steps += ingresses.lost_paths(mesh, keys, host, http.bare_path)
    for route, step in _tried(mesh, balancer, host, http.bare_path):
        steps.append(step)
        if step.mark is Mark.TAKEN:
            return _to_pool(mesh, route, flow, arrive).after(*steps)
    return ended(flow, ingresses.no_path(mesh, keys, host), 404).after(*steps)


def _tried(mesh: CompiledMesh, balancer: Balancer, host: str, path: str) -> Iterator[tuple[BalancerRoute, Step]]:
    for route in (*(own for own in balancer.routes if own.host == host), *filter(None, [balancer.fallback])):
        sources, match = mesh.sources(route_source(route)), route.path.as_request_match
        if not any(spelling.matches(path) for spelling in route.path.spellings):
            reason = f'the path is "{path:.200}", and {words.requirement(match.path)}'
            yield route, Step("rule", reason, Mark.MISSED, sources)
        else:
            yield route, Step("rule", matched(match), sources=sources)


def _to_pool(mesh: CompiledMesh, route: BalancerRoute, flow: Flow, arrive: Arrive) -> Tail:
    (written,) = mesh.sources(route_source(route))
    source = ingresses.backend_source(mesh, written)
    if route.refusal:
        return ended(flow, Step("backend", f"refused: {route.refusal}", Mark.FAILED, (source,)), 503)
    if (pool := route.pool) is None:
        return ended(
            flow, Step("backend", "it does not exist", Mark.FAILED, (source,), ingresses.fault(mesh, source)), 503
        )
    step = Step("backend", f"{pool.host}:{pool.port}, in plain text", sources=(source,))
    flow = flow._replace(source="its node's", host=pool.host, subset="", is_http2=pool.is_http2)
    servers = pool.usable(is_ipv6(flow.address)) or pool.usable(not is_ipv6(flow.address))
    if not servers:
        sources = (mesh.source(SERVICE.key(route.namespace, pool.service)),)
        hint = ingresses.fault(mesh, written) or "check its selector and its pods"
        return ended(flow, Step("endpoint", f"{pool.host} has no ready pod", Mark.FAILED, sources, hint), 503).after(
            step
        )
    targets = [flow._replace(address=server.address, port=server.port) for server in servers]
    tails = ((network.endpoint_name(mesh, target), 1, network.to_endpoint(mesh, target, arrive)) for target in targets)
    return answered(spread(tails), 502).after(step)
