"""`meshctl describe service`: a host's routes, ports and policies, as one caller sees them."""

import difflib
from collections.abc import Iterator

from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Resolution, Service, ServicePort
from controlplane.explain import services
from controlplane.explain.diagnostics import overruled_for_host
from controlplane.explain.routes import Caller, EffectiveRoute, caller_of, effective_routes
from controlplane.explain.services import EffectiveCluster
from controlplane.model.names import ANY_ENDPOINT, host_covers, outbound_cluster_host
from controlplane.model.proxy import Proxy
from controlplane.model.words import label_text
from meshctl.errors import CommandError
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import at, text_at
from meshctl.inputs.synthetic_pods import is_synthetic
from meshctl.output.terminal import some
from meshctl.tools.describe.ports import policy_settings, protocol_setting
from meshctl.tools.describe.result import Description, Sections, Setting, overruled_settings, written_or_default
from meshctl.tools.describe.routes import callers, route_tables, routes_into


def find_service(mesh: CompiledMesh, text: str, namespace: str | None) -> Service:
    """By any DNS name or address of a Service, or by a host or the name of a ServiceEntry."""
    db, name = mesh.db, text.lower()
    known = services.known_services(db)

    def is_named(service: Service) -> bool:
        if name == service.meta.name:
            return namespace in (None, service.meta.namespace)
        return services.answers_to(db, service, name)

    covering = sorted((own for own in known if host_covers(own.host, name)), key=lambda own: -len(own.host))
    found = [service for service in known if is_named(service)] or covering[:1]
    found = [service for service in found if service.meta.namespace == mesh.inputs.namespace] or found
    found = [service for service in found if not service.is_entry] or found
    if len(meant := sorted({service.host for service in found})) > 1:
        raise CommandError(f"{text} may be any of {', '.join(meant)}; write one of those")
    if found:
        return found[0]
    spellings = [own.host if own.is_entry else f"{own.meta.name}.{own.meta.namespace}" for own in known]
    alike = difflib.get_close_matches(name, sorted(set(spellings)), 3, 0.5)
    place = f" in {namespace}" if namespace and "." not in name else ""
    raise CommandError(
        f"there is no Service or ServiceEntry {text}{place}"
        + (f"; did you mean {' or '.join(alike)}?" if alike else "")
    )


def ordinary_sidecar(mesh: CompiledMesh, namespace: str) -> Proxy:
    """One in the namespace that no selector picks. Served from files, as in the demo, it has no certificate."""
    proxies = list(filter(None, map(mesh.proxy_of, mesh.pods)))
    return Proxy("", namespace, (), is_authenticated=not proxies or any(proxy.is_authenticated for proxy in proxies))


def describe_service(mesh: CompiledMesh, host: str, proxy: Proxy) -> Description:
    caller = caller_of(mesh.db, proxy)
    seen_from = f"{proxy.name}.{proxy.namespace}" if proxy.name else f"a sidecar in {proxy.namespace}"
    if not (found := services.service_and_target(mesh.db, caller.scope, host)):
        raise CommandError(f"{host} is not exported to {proxy.namespace}; name a caller that it is for with --from")
    named, service = found

    def leads_here(route: EffectiveRoute) -> bool:
        return service.host in map(outbound_cluster_host, route.clusters())

    routes = effective_routes(mesh.db, caller, [host])
    if caller.gateway:
        leading = {route[:2] for route in routes if leads_here(route)}
        routes = [route for route in routes if route[:2] in leading]
    why = "none of the gateway's leads here" if caller.gateway else "the caller's Sidecar does not import the host"
    sections: Sections = {
        "service": list(_facts(mesh, named, service)),
        "routes": list(route_tables(mesh, routes))
        or [Setting("none", "", note=why if service.ports else "it has no port")],
        "ports": [_port(mesh, caller, service, port) for port in service.ports],
    }
    if not proxy.name:
        others = routes_into(
            mesh, {service.host}, lambda by, route: (bool(by.gateway) or route.host != host) and leads_here(route)
        )
        sections["incoming"] = list(others)
        sections["service"] += _exceptions(mesh, caller, host)
    sections["overruled"] = overruled_settings(mesh, overruled_for_host(mesh.db, caller, named, service, routes))
    return Description("Service", host, sections, seen_from)


def _facts(mesh: CompiledMesh, named: Service, service: Service) -> Iterator[Setting]:
    for key in (named.meta.key, *named.merged):
        yield Setting("defined by", key.kind, mesh.source(key))
    if named.external_name:
        yield Setting("alias of", named.external_name, mesh.source(named.meta.key, "spec", "externalName"))
    if addresses := [*(address for address in service.addresses if not is_synthetic(address)), *service.subnets]:
        yield Setting("addresses", ", ".join(addresses))
    elif service.is_headless:
        yield Setting("addresses", "none", note="it is headless")
    if service.is_entry:
        yield Setting(
            "resolution", service.resolution.name, written_or_default(mesh, service.meta.key, "spec", "resolution")
        )
    if service.selector:
        yield Setting("selector", label_text(service.selector), mesh.source(service.meta.key, "spec", "selector"))
    if (namespaces := named.visibility.namespaces) is not None:
        yield Setting("exported to", ", ".join(sorted(namespaces)) or "nobody")


def _exceptions(mesh: CompiledMesh, usual: Caller, host: str) -> Iterator[Setting]:
    def view(caller: Caller, with_routes: bool) -> object:
        found = services.service_and_target(mesh.db, caller.scope, host)
        target = found and (found[1], services.policies_in_force(mesh.db, caller.scope, found[1]))
        return target, with_routes and effective_routes(mesh.db, caller, [host])

    expected = {with_routes: view(usual, with_routes) for with_routes in (False, True)}
    unusual = (pods for own, pods in callers(mesh).items() if view(own, not own.gateway) != expected[not own.gateway])
    if names := sorted(name for group in unusual for name in group):
        yield Setting("differs for", some(names), note="see --from")


def _port(mesh: CompiledMesh, caller: Caller, service: Service, port: ServicePort) -> Setting:
    whole, *subsets = (
        own for own in services.outbound_clusters(mesh.db, caller.scope, service) if own.port == port.number
    )
    shared = list(policy_settings(mesh, caller.scope, service, whole))
    details = [protocol_setting(mesh, service, port), _endpoints(service, whole), *shared]
    if (defining := service.on_port(port.number)).resolution is not service.resolution:
        written_at = written_or_default(mesh, defining.meta.key, "spec", "resolution")
        details.insert(1, Setting("resolution", defining.resolution.name, written_at))
    if policy_field := services.backend_tls_source(mesh.db, service.host, port.number):
        name = text_at(at(mesh.raw(policy_field.key), *policy_field.path), "hostname")
        details.append(Setting("TLS from Gateways", "SIMPLE", mesh.locate(policy_field), f"asks for {name}"))
    for subset in subsets:
        if not subset.subset.startswith(ANY_ENDPOINT):
            policy = policy_settings(mesh, caller.scope, service, subset)
            own = (_endpoints(service, subset), *(setting for setting in policy if setting not in shared))
            written = services.subset_named(mesh.db, caller.scope, service, subset.subset)
            source = mesh.locate(written.source if written else None)
            details.append(
                Setting(f"subset {subset.subset}", label_text(subset.labels) or "every endpoint", source, "", own)
            )
    source = mesh.locate(services.port_source(mesh.db, service, port.number))
    return Setting(str(port.number), f"to port {port.target}", source, settings=tuple(details))


def _endpoints(service: Service, cluster: EffectiveCluster) -> Setting:
    if service.on_port(cluster.port).resolution in (Resolution.NONE, Resolution.DYNAMIC_DNS):
        return Setting("endpoints", "any", note="whatever the client called")
    names = {pod.key.name if isinstance(pod, Pod) else f"{to.address}:{to.port}" for to, pod in cluster.members}
    return Setting(
        "endpoints", ", ".join(sorted(names)) or "none", note="" if names else "traffic that is sent here fails"
    )
