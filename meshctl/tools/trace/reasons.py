"""Why a proxy's config is as it is: the objects and fields behind each step, and what to change."""

from collections.abc import Iterable, Iterator, Sequence

from controlplane.config.diagnostics import Code, Diagnostic, FieldRef
from controlplane.config.keys import GATEWAY_API, POD, ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.route_set import HttpRule, Match
from controlplane.explain import services
from controlplane.explain.diagnostics import why_not_applied
from controlplane.explain.gateways import balanced_kind, host_field, is_balanced, listener_for
from controlplane.explain.routes import ExplainedHost, caller_of, tried_connection_rules
from controlplane.explain.workloads import outbound_policy, why_unknown_destination
from controlplane.model.names import outbound_cluster_host, outbound_of
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import list_at
from meshctl.inputs.rule_fields import match_part, rule_part
from meshctl.inputs.source import Source
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Hop, Mark, Step

Sources = tuple[Source, ...]


def service_of(hop: Hop, host: str) -> Service | None:
    return services.service_for(hop.mesh.db, hop.proxy, host)


def setting_source(hop: Hop, cluster: str, section: str) -> Sources:
    """The DestinationRule's field, for an outbound cluster."""
    cluster = outbound_of(cluster)
    if not (cluster.startswith("outbound|") and (service := service_of(hop, outbound_cluster_host(cluster)))):
        return ()
    _, port, subset, _ = cluster.split("|")
    scope = caller_of(hop.mesh.db, hop.proxy).scope
    return hop.mesh.sources(services.policy_source(hop.mesh.db, scope, service, int(port), subset, section))


def server_source(hop: Hop, port: int, name: str, *path: str) -> Sources:
    claim = listener_for(hop.mesh.db, hop.proxy, port, name)
    if claim is None or (claim.listener.is_implicit and not claim.listener.has_tls):
        return ()  # It stands for all the route sets on it.
    return hop.mesh.sources(claim.listener.source(*path))


def unknown_destination(hop: Hop, flow: Flow, is_refused: bool) -> Step:
    """For traffic that none of a sidecar's hosts takes."""
    mesh = hop.mesh
    reason, hint, source = why_unknown_destination(mesh.db, hop.proxy, flow.called, flow.port)
    policy = mesh.setting_source(outbound_policy(mesh.db, hop.proxy)[1])
    sources = mesh.sources(source) + ((policy,) if policy else ())
    if is_refused:
        return Step("policy", f"{reason}, and the outbound policy is REGISTRY_ONLY", Mark.FAILED, sources, hint)
    return Step("policy", f"{reason}, so no rule applies", Mark.NOTE, sources)


def subset_source(hop: Hop, service: Service, subset: str, *path: str) -> Sources:
    found = services.subset_named(hop.mesh.db, caller_of(hop.mesh.db, hop.proxy).scope, service, subset)
    return hop.mesh.sources(found.source.at(*path) if found else None)


def missing_cluster(hop: Hop, cluster: str, sources: Sources) -> Step:
    if not cluster.startswith("outbound|"):
        return Step("cluster", "the backend cannot be used", Mark.FAILED, sources, rule_fault(hop, sources))
    _, port, subset, host = cluster.split("|")
    if (service := service_of(hop, host)) is None:
        text, hint = f"this proxy knows no host {host}", "correct the host, export it, or add a ServiceEntry for it"
    elif not service.port(int(port)):
        text = f"{host} has no port {port}"
        hint = f"give the destination one of its ports: {services.port_list(service)}"
    else:
        text = f"no DestinationRule that this proxy obeys has the subset {subset} of {host}"
        hint = "add the subset to the DestinationRule, or correct its name"
    return Step("cluster", text, Mark.FAILED, sources, hint)


def no_endpoints(hop: Hop, flow: Flow, cluster: str) -> Step:
    mesh, service = hop.mesh, service_of(hop, flow.host)
    if service is None:
        return Step("endpoint", "the cluster has none", Mark.FAILED)
    for source in setting_source(hop, cluster, "tls"):
        if faults := mesh.diagnostics(source.key, source.path):
            return Step("endpoint", faults[0].message, Mark.FAILED, (source,), faults[0].hint)
    has_eds = hop.config.endpoints(cluster) is not None
    if reason := services.why_endpoints_withheld(mesh.db, hop.proxy, service, cluster, has_eds):
        return Step("endpoint", reason.text, Mark.FAILED, mesh.sources(reason.source), reason.hint)
    workloads = services.workload_labels(mesh.db, service)
    selector = mesh.written(service.meta.key, "spec", "selector") or (mesh.source(service.meta.key),)
    found = services.subset_named(mesh.db, caller_of(mesh.db, hop.proxy).scope, service, flow.subset)
    if not workloads:
        unknown = mesh.inputs.coverage.why_unknown(POD.key(service.meta.namespace, ""))
        hint = f"{unknown}; add its manifests, or use --live" if unknown else "correct the selector, or start the pods"
        return Step("endpoint", f"no pod is behind {service.host}", Mark.FAILED, selector, hint)
    if found and not any(found.labels <= labels for labels in workloads):
        labels = ", ".join(map("=".join, sorted(found.labels)))
        sources = subset_source(hop, service, flow.subset, "labels")
        hint = "correct the subset's labels, or deploy that version"
        return Step("endpoint", f"no pod of {service.host} has {labels}", Mark.FAILED, sources, hint)
    hint = "check the pods' readiness, and the Service's targetPort"
    return Step(
        "endpoint", "none of the pods is ready, has this port and is in a locality to use", Mark.FAILED, selector, hint
    )


def rule_field(hop: Hop, *path: str | int) -> Sources:
    """A field of the hop's rule. Nothing, if the route comes from no rule or the field is not written."""
    return rule_part(hop.mesh, hop.rule.source, *path) if hop.rule else ()


def match_field(hop: Hop, match: Match, *path: str | int) -> Sources:
    return match_part(hop.mesh, hop.rule.source, match.position, *path) if hop.rule else ()


def hint_for(mesh: CompiledMesh, fault: Diagnostic) -> str:
    """What the input merely lacks may well exist."""
    unknown = next(filter(None, map(mesh.inputs.coverage.why_unknown, fault.absent)), None)
    is_in_doubt = unknown and fault.subject.group == GATEWAY_API
    return f"{unknown}; add it to the input, or use --live" if is_in_doubt else fault.hint


def rule_fault(hop: Hop, sources: Sequence[Source]) -> str:
    """What `analyze` says of the first of these fields."""
    found = hop.mesh.diagnostics(sources[0].key, sources[0].path) if sources else []
    return "; ".join(filter(None, (found[0].message, hint_for(hop.mesh, found[0])))) if found else ""


class UnsentRules:
    """The rules that a proxy was never sent, because they are for others or are invalid. Each is given once.

    `lists` are the fields of `spec` that hold the rules that it was sent. Those that are joined or ranked are in none.
    """

    def __init__(self, hop: Hop, host: ExplainedHost) -> None:
        self._hop, self._skipped = hop, host.skipped
        sent = {found.rule.source for found in host.rules if found} - {match.rule for match in host.matches}
        self._seen = {source for source in sent if not is_balanced(source.key)}
        self.lists = sorted({FieldRef(key, path[:-1]) for key, path in self._seen})

    def before(self, rule: HttpRule | None) -> Iterator[Step]:
        if rule and rule.source in self._seen:
            key, (*rules, position) = rule.source
            yield from self._steps(FieldRef(key, tuple(rules)), int(position))

    def remaining(self) -> Iterator[Step]:
        for rules in self.lists:
            yield from self._steps(rules, len(list_at(self._hop.mesh.raw(rules.key), *rules.path)))

    def _steps(self, rules: FieldRef, end: int) -> Iterator[Step]:
        for source in map(rules.at, range(end)):
            if source not in self._seen:
                self._seen.add(source)
                sources = self._hop.mesh.sources(source)
                if source not in self._skipped:
                    yield Step("rule", f"it is invalid: {rule_fault(self._hop, sources)}", Mark.MISSED, sources)
                elif reason := self._skipped[source]:
                    yield Step("rule", reason, Mark.MISSED, sources)


def loser_steps(hop: Hop, host: ExplainedHost) -> Iterator[Step]:
    """The route sets for a host that have no say here."""
    for loser in host.losers:
        reason, (key, path) = why_not_applied(loser, hop.proxy, hop.caller.namespace)
        sources = hop.mesh.written(key, *path) or (hop.mesh.source(key),)
        yield Step("rule", f"this {key.kind} does not apply: {reason}", Mark.MISSED, sources)


def connection_rule_steps(hop: Hop, flow: Flow, sni: str, clusters: tuple[str, ...]) -> Iterator[Step]:
    """A sidecar's `tcp` or `tls` rules, up to the one that made this chain."""
    clusters = tuple(map(outbound_of, clusters))
    for source, miss in tried_connection_rules(
        hop.mesh.db, hop.proxy, hop.caller, flow.called, flow.port, sni, clusters
    ):
        yield Step("rule", miss or "matches", Mark.MISSED if miss else Mark.TAKEN, hop.mesh.sources(source))


def host_sources(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str) -> Sources:
    return tuple(mesh.source(key, *host_field(mesh.db, key, host)) for key in keys)


def backend_source(mesh: CompiledMesh, route: Source) -> Source:
    """The backend of a path. A default backend is a route by itself."""
    return next(iter(mesh.written(route.key, *route.path, "backend")), route)


def fault(mesh: CompiledMesh, source: Source) -> str:
    return next((found.message for found in mesh.diagnostics(source.key, source.path)), "")


def lost_paths(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str, path: str) -> Iterator[Step]:
    """Those that the request would match, if an older object did not have them or their host."""
    for key in keys:
        fields = balanced_kind(key).fields_for(mesh.compiler.value_of(key), host, path)
        for found in mesh.diagnostics(key):
            if found.code is Code.CONFLICT and found.path in fields:
                yield Step("rule", found.message, Mark.MISSED, (mesh.source(key, *found.path),), found.hint)


def no_path(mesh: CompiledMesh, keys: Iterable[ObjectKey], host: str) -> Step:
    sources = host_sources(mesh, keys, host)
    return Step("rule", "no path matches", Mark.FAILED, sources, "add a path to the Ingress, or a defaultBackend")
