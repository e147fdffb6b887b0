"""`meshctl describe service`: a host's routes, ports and policies, as one caller sees them."""

import difflib
from collections.abc import Iterator

from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Resolution, Service, ServicePort
from controlplane.explain.services import (
    EffectiveCluster,
    answers_to,
    known_services,
    outbound_clusters,
    port_source,
    service_and_target,
)
from controlplane.model.names import ANY_ENDPOINT, host_covers, outbound_cluster_host
from controlplane.model.proxy import Proxy
from controlplane.model.words import spelt
from controlplane.translate.registry.services import (
    resolve,
)
from controlplane.translate.routing.backend_policies import backend_policies
from meshctl.errors import CommandError
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.provenance import subset_source
from meshctl.inputs.synthetic_pods import is_synthetic
from meshctl.output.words import some
from meshctl.tools.describe.overruled import overruled
from meshctl.tools.describe.ports import policy_settings, protocol_setting
from meshctl.tools.describe.result import Description, Sections, Setting, written_or_default
from meshctl.tools.describe.routes import route_tables, routes_into
from meshctl.tools.describe.ways import Caller, Way, caller_of, callers, ways_of


def find_service(mesh: CompiledMesh, text: str, namespace: str | None) -> Service:
    """By any DNS name or address of a Service, or by a host or the name of a ServiceEntry."""
    db, name = mesh.db, text.lower()
    known = known_services(db)

    def is_named(service: Service) -> bool:
        if name == service.meta.name:
            return namespace in (None, service.meta.namespace)
        return answers_to(db, service, name)

    covering = sorted((each for each in known if host_covers(each.host, name)), key=lambda each: -len(each.host))
    found = [each for each in known if is_named(each)] or covering[:1]
    found = [each for each in found if each.meta.namespace == mesh.inputs.namespace] or found
    found = [each for each in found if not each.is_entry] or found
    if len(meant := sorted({each.host for each in found})) > 1:
        raise CommandError(f"{text} may be any of {', '.join(meant)}; write one of those")
    if found:
        return found[0]
    spellings = [each.host if each.is_entry else f"{each.meta.name}.{each.meta.namespace}" for each in known]
    alike = difflib.get_close_matches(name, sorted(set(spellings)), 3, 0.5)
    place = f" in {namespace}" if namespace and "." not in name else ""
    raise CommandError(
        f"there is no Service or ServiceEntry {text}{place}"
        + (f"; did you mean {' or '.join(alike)}?" if alike else "")
    )


def ordinary_sidecar(mesh: CompiledMesh, namespace: str) -> Proxy:
    """One in the namespace that no selector picks. Served from files, as in the demo, it has no certificate."""
    proxies = list(filter(None, map(mesh.proxy_of, mesh.pods)))
    return Proxy("", namespace, (), is_authenticated=not proxies or any(each.is_authenticated for each in proxies))


def describe_service(mesh: CompiledMesh, host: str, proxy: Proxy) -> Description:
    caller = caller_of(mesh, proxy)
    seen_from = f"{proxy.name}.{proxy.namespace}" if proxy.name else f"a sidecar in {proxy.namespace}"
    if not (found := service_and_target(mesh.db, caller.scope, host)):
        raise CommandError(f"{host} is not exported to {proxy.namespace}; name a caller that it is for with --from")
    named, service = found

    def leads_here(way: Way) -> bool:
        return service.host in map(outbound_cluster_host, way.clusters())

    ways = ways_of(mesh, caller, [host])
    if caller.edge:
        entrances = {way[:2] for way in ways if leads_here(way)}
        ways = [way for way in ways if way[:2] in entrances]
    why = "none of the gateway's leads here" if caller.edge else "the caller's Sidecar does not import the host"
    sections: Sections = {
        "service": list(_facts(mesh, named, service)),
        "routes": list(route_tables(mesh, ways))
        or [Setting("none", "", note=why if service.ports else "it has no port")],
        "ports": [_port(mesh, caller, service, port) for port in service.ports],
    }
    if not proxy.name:
        others = routes_into(
            mesh, {service.host}, lambda by, way: (bool(by.edge) or way.host != host) and leads_here(way)
        )
        sections["incoming"] = list(others)
        sections["service"] += _exceptions(mesh, caller, host)
    sections["overruled"] = list(overruled(mesh, caller, named, service, ways, sections))
    return Description("Service", host, sections, seen_from)


def _facts(mesh: CompiledMesh, named: Service, service: Service) -> Iterator[Setting]:
    for key in (named.meta.key, *named.merged):
        yield Setting("defined by", key.kind, mesh.source(key))
    if named.external_name:
        yield Setting("alias of", named.external_name, mesh.source(named.meta.key, "spec", "externalName"))
    if addresses := [*(each for each in service.addresses if not is_synthetic(each)), *service.subnets]:
        yield Setting("addresses", ", ".join(addresses))
    elif service.is_headless:
        yield Setting("addresses", "none", note="it is headless")
    if service.is_entry:
        yield Setting(
            "resolution", service.resolution.name, written_or_default(mesh, service.meta.key, "spec", "resolution")
        )
    if service.selector:
        yield Setting("selector", spelt(service.selector), mesh.source(service.meta.key, "spec", "selector"))
    if (namespaces := named.visibility.namespaces) is not None:
        yield Setting("exported to", ", ".join(sorted(namespaces)) or "nobody")


def _exceptions(mesh: CompiledMesh, usual: Caller, host: str) -> Iterator[Setting]:
    def view(caller: Caller, with_routes: bool) -> object:
        service = resolve(mesh.db, caller.scope, host)
        rules = service and backend_policies(mesh.db, caller.scope, service)
        return service, rules, with_routes and ways_of(mesh, caller, [host])

    expected = {with_routes: view(usual, with_routes) for with_routes in (False, True)}
    unusual = (names for each, names in callers(mesh).items() if view(each, not each.edge) != expected[not each.edge])
    if names := sorted(name for group in unusual for name in group):
        yield Setting("differs for", some(names), note="see --from")


def _port(mesh: CompiledMesh, caller: Caller, service: Service, port: ServicePort) -> Setting:
    whole, *subsets = (own for own in outbound_clusters(mesh.db, caller.scope, service) if own.port == port.number)
    shared = list(policy_settings(mesh, caller.scope, service, whole))
    details = [protocol_setting(mesh, service, port), _endpoints(service, whole), *shared]
    for subset in subsets:
        if subset.subset != ANY_ENDPOINT:
            policy = policy_settings(mesh, caller.scope, service, subset)
            own = (_endpoints(service, subset), *(setting for setting in policy if setting not in shared))
            source = subset_source(mesh, caller.scope, service, subset.subset)
            details.append(
                Setting(f"subset {subset.subset}", spelt(subset.labels) or "every endpoint", source, "", own)
            )
    source = mesh.locate(port_source(mesh.db, service, port.number))
    return Setting(str(port.number), f"to port {port.target}", source, settings=tuple(details))


def _endpoints(service: Service, cluster: EffectiveCluster) -> Setting:
    if service.resolution in (Resolution.NONE, Resolution.DYNAMIC_DNS):
        return Setting("endpoints", "any", note="whatever the client called")
    names = {pod.key.name if isinstance(pod, Pod) else f"{at.address}:{at.port}" for at, pod in cluster.members}
    return Setting(
        "endpoints", ", ".join(sorted(names)) or "none", note="" if names else "traffic that is sent here fails"
    )
