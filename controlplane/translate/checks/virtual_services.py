"""What a VirtualService names that does not exist, and the parts of it that no traffic reaches."""

from collections.abc import Iterable, Sequence

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import VIRTUAL_SERVICE
from controlplane.config.routing.route_set import MESH, Destination, HttpRule, MatchContext
from controlplane.incremental import Database
from controlplane.translate.checks.bindings import Binding, Section, bindings, roots_of
from controlplane.translate.checks.hosts import check_destination, home_scope, report_missing_host, source_of
from controlplane.translate.checks.workloads import any_of
from controlplane.translate.frontends.istio.delegation import delegate_of, merged
from controlplane.translate.registry.services import resolve, service_spelt
from controlplane.translate.tables import GATEWAYS, VIRTUAL_SERVICES

_ANSWER_503 = "its requests are answered 503"
_HOSTS, _GATEWAYS = ("spec", "hosts"), ("spec", "gateways")


def _check_mesh_host(db: Database, rules: VirtualService, host: str, report: Report) -> None:
    scope = home_scope(rules.meta, rules.visibility)
    if host == "*":
        hint = "name the hosts, or list only Gateways under gateways"
        report.add(Code.NO_EFFECT, _HOSTS, "sidecars do not apply rules to the host *", hint)
    elif resolve(db, scope, host):
        return
    elif (meant := service_spelt(db, host, rules.meta.namespace)) and meant.host != host:
        report.add(Code.NO_EFFECT, _HOSTS, f"sidecars do not apply these rules to {host}", f"write {meant.host}")
    elif source_of(host, "").name and host.endswith(rules.meta.naming.cluster_domain):
        report_missing_host(db, scope, host, _HOSTS, report)


def _check_gateway(db: Database, rules: VirtualService, binding: Binding, report: Report) -> None:
    key = binding.gateway
    if db.get(GATEWAYS, key) is None:
        hint = "write NAMESPACE/NAME for one in another namespace" if key.namespace == rules.meta.namespace else ""
        report.add(Code.MISSING_GATEWAY, _GATEWAYS, f"there is no {key}", hint, [key])
    elif not binding.ports:
        report.add(Code.NO_EFFECT, _HOSTS, f"no server of {key} admits these hosts from this namespace")
    elif binding.scopes and not any(rules.visibility.includes(scope.namespace) for scope in binding.scopes):
        namespace = binding.scopes[0].namespace
        message = f"the pods of {key} are in {namespace}, to which this is not exported"
        report.add(Code.NO_EFFECT, ("spec", "exportTo"), message, f"add {namespace}")


def _check_delegation(db: Database, rules: VirtualService, rule: HttpRule, report: Report) -> None:
    path = ("spec", "http", rule.position)
    if rule.delegate and rules.is_delegate:
        report.add(Code.MISSING_DELEGATE, (*path, "delegate"), "a delegate cannot delegate; the rule answers 500")
    elif rule.delegate and isinstance(problem := delegate_of(db, rules.meta, rule.delegate), str):
        absent = [] if db.get(VIRTUAL_SERVICES, rule.delegate) else [rule.delegate]
        report.add(Code.MISSING_DELEGATE, (*path, "delegate"), f"{problem}; {_ANSWER_503}", absent=absent)


def _check_delegate(db: Database, delegate: VirtualService, report: Report) -> None:
    roots = roots_of(db, delegate)
    if delegate.rules and not roots:
        message = "with no hosts this is a delegate, and no VirtualService delegates to it"
        report.add(Code.NO_EFFECT, _HOSTS, message, absent=[any_of(VIRTUAL_SERVICE)])
    for root in roots:
        outer = [rule for rule in root.rules if rule.delegate == delegate.meta.key]
        for rule in (rule for rule in delegate.rules if not any(merged(each, rule) for each in outer)):
            message = f"this is not within the match by which {root.meta.key} delegates; the rule is left out"
            report.add(Code.CONFLICT, ("spec", "http", rule.position, "match"), message)


class _SectionCheck:
    def __init__(
        self, db: Database, rules: VirtualService, bound: list[Binding], section: Section, report: Report
    ) -> None:
        self._db, self._rules, self._bound, self._section, self._report = db, rules, bound, section, report
        self._is_unused = self._is_dead(bound, MatchContext())

    def _is_dead(self, bound: list[Binding], context: MatchContext) -> bool:
        return bool(bound) and all(each.is_known and not each.ports_in(self._section, context) for each in bound)

    def rule(self, position: int, contexts: Sequence[MatchContext]) -> None:
        if self._is_unused:
            message = f"these hosts have no port or server that {self._section} rules apply to"
            hint = "the protocol decides: http for HTTP and gRPC, tls for TLS that passes through, tcp for the rest"
            self._report.add(Code.NO_EFFECT, ("spec", self._section), message, hint)
            return
        for number, context in enumerate(contexts):
            path: FieldPath = ("spec", self._section, position, "match", number)
            bound = [each for each in self._bound if each.is_in(context)]
            if context.gateways and not bound and not self._rules.is_delegate:
                message = "none of these is among the VirtualService's own gateways"
                self._report.add(Code.NO_EFFECT, (*path, "gateways"), message)
            elif context.port and self._is_dead(bound, context):
                message = f"no {self._section} traffic for these hosts arrives on port {context.port}"
                self._report.add(Code.NO_EFFECT, (*path, "port"), message)

    def destinations(self, contexts: Sequence[MatchContext], destinations: Iterable[Destination], cost: str) -> None:
        reached = [(each, context) for context in contexts for each in self._bound if each.is_in(context)]
        ports = {port for each, context in reached for port in each.ports_in(self._section, context)}
        scopes = dict.fromkeys(scope for each, context in reached for scope in each.scopes_in(context))
        for to in destinations:
            own = home_scope(self._rules.meta, self._rules.visibility)
            check_destination(self._db, scopes or [own], to, ports, cost, self._report)


def check(db: Database, rules: VirtualService, report: Report) -> None:
    bound = list(bindings(db, rules))
    if rules.is_delegate:
        _check_delegate(db, rules, report)
    for binding in () if rules.is_delegate else bound:
        if binding.gateway != MESH:
            _check_gateway(db, rules, binding, report)
        for host in rules.hosts if binding.gateway == MESH else ():
            _check_mesh_host(db, rules, host, report)
    http, tcp, tls = (_SectionCheck(db, rules, bound, section, report) for section in ("http", "tcp", "tls"))
    for rule in rules.rules:
        contexts = [match.context for match in rule.matches]
        http.rule(rule.position, contexts)
        http.destinations(contexts, rule.destinations, _ANSWER_503)
        http.destinations(contexts, rule.options.mirrors or (), "nothing is mirrored there")
        _check_delegation(db, rules, rule, report)
    for section, written in ((tcp, rules.tcp), (tls, rules.tls)):
        for each in written:
            contexts = [match.context for match in each.matches]
            section.rule(each.position, contexts)
            section.destinations(contexts, each.destinations, "its connections are closed")
