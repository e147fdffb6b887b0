"""The rules that are written for a host and that a caller does not obey, each with the reason."""

from collections.abc import Iterator

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import DESTINATION_RULE
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.model.names import host_covers
from controlplane.translate.registry.services import definitions
from controlplane.translate.routing.backend_policies import backend_policies
from controlplane.translate.routing.inputs import http_rules
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.describe.result import Sections, Setting, sources_in
from meshctl.tools.describe.ways import Caller, Way


def overruled(
    mesh: CompiledMesh, caller: Caller, named: Service, service: Service, ways: list[Way], sections: Sections
) -> Iterator[Setting]:
    """`service` is what `named` resolves to."""
    for other in definitions(mesh.db, named.host):
        if other.meta.key not in (named.meta.key, *named.merged):
            yield Setting(other.meta.key.kind, f"{named.meta.key} is used instead", mesh.source(other.meta.key))
    if not caller.edge:
        yield from _virtual_services(mesh, caller, named.host, ways)
    yield from _destination_rules(mesh, caller, service, sections["ports"])


def _virtual_services(mesh: CompiledMesh, caller: Caller, host: str, ways: list[Way]) -> Iterator[Setting]:
    used = {way.source.key for way in ways if way.source}

    def is_used(rules: VirtualService) -> bool:
        return not used.isdisjoint({rules.meta.key, *(meta.key for meta, _ in http_rules(mesh.db, rules))})

    visible = mesh_rules(mesh.db, caller.scope, host, or_within=True)
    for key in sorted(dict(mesh_rule_hosts(mesh.db, host))):
        rules = mesh.compiler.value_of(key)
        if not isinstance(rules, VirtualService) or is_used(rules):
            continue
        if rules not in visible:
            why = "it is not exported to the caller"
        elif not any(each.imports.has_rules(key.namespace, rules.hosts) for each in caller.listeners):
            why = "the caller's Sidecar does not import it"
        elif winner := next(filter(is_used, visible[: visible.index(rules)]), None):
            why = f"{winner.meta.key} comes first"
        else:
            why = "none of its rules is for this caller and these ports"
        yield Setting("VirtualService", why, mesh.source(key))


def _destination_rules(mesh: CompiledMesh, caller: Caller, service: Service, ports: list[Setting]) -> Iterator[Setting]:
    merged = backend_policies(mesh.db, caller.scope, service)
    used = {(source.key, source.path[:depth]) for source in sources_in(ports) for depth in (2, 3)}
    for key in mesh.keys(DESTINATION_RULE):
        rule = mesh.compiler.value_of(key)
        if not (isinstance(rule, BackendPolicy) and host_covers(rule.host, service.host)):
            continue
        if rule in merged:
            earlier = merged[: merged.index(rule)]
            if rule.policy and (winner := next((each for each in earlier if each.policy), None)):
                source = mesh.source(key, "spec", "trafficPolicy")
                yield Setting("trafficPolicy", f"{winner.meta.key} comes first", source)
            for subset in rule.subsets if service.ports else ():
                if (key, path := ("spec", "subsets", subset.position)) not in used:
                    yield Setting(f"subset {subset.name}", "another rule has this name", mesh.source(key, *path))
        elif not rule.visibility.includes(caller.scope.namespace):
            yield Setting("DestinationRule", "it is not exported to the caller", mesh.source(key))
        elif not caller.scope.labels.issuperset(rule.selector or ()):
            yield Setting(
                "DestinationRule", "it does not select the caller", mesh.source(key, "spec", "workloadSelector")
            )
        else:
            why = f"{merged[0].meta.key} is used instead" if merged else "it is for callers in its own namespace"
            yield Setting("DestinationRule", why, mesh.source(key))
