"""A DestinationRule's host, its rivals, and what its selector and subsets pick."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.keys import POD
from controlplane.config.kubernetes.service import Resolution, Service
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.incremental import Database
from controlplane.model.cluster import Algorithm
from controlplane.model.words import spelt
from controlplane.translate.checks.hosts import home_scope, report_missing_host
from controlplane.translate.checks.workloads import any_of, check_selector, labels_behind
from controlplane.translate.registry.services import resolve
from controlplane.translate.routing.backend_policies import select_policies
from controlplane.translate.routing.inputs import route_sets_to
from controlplane.translate.routing.selection import LossReason


def _check_rivals(db: Database, rule: BackendPolicy, service: Service, report: Report) -> None:
    """To lose as a whole, to a more specific host or a nearer namespace, is no mistake."""
    for loser in select_policies(db, home_scope(rule.meta, rule.visibility, rule.selector), service).losers:
        if loser.source.key == rule.meta.key and loser.source.path:
            what = f"subset {loser.name}" if loser.reason is LossReason.SUBSET_TAKEN else "trafficPolicy"
            report.add(Code.CONFLICT, loser.source.path, f"the {what} of {loser.winner} is used instead")


def _check_exports(rule: BackendPolicy, service: Service, report: Report) -> None:
    own, home = rule.meta.namespace, service.meta.namespace
    others = sorted((rule.visibility.namespaces or set()) - {own})
    if others and own != home and not rule.meta.is_in_root:
        message = (
            f"proxies in {', '.join(others)} look for this host's rules in their own namespace, {home} and the root"
        )
        report.add(Code.NO_EFFECT, ("spec", "exportTo"), message, f"move the DestinationRule to {home}")


def _check_choices(rule: BackendPolicy, service: Service, report: Report) -> None:
    """For a host whose clients pick the address or the name."""
    paths = [subset.source.at("labels").path for subset in rule.subsets if subset.labels]
    for path, _, policy in rule.policies():
        if policy.default.balancer and policy.default.balancer.algorithm is not Algorithm.PASSTHROUGH:
            paths.append((*path, "loadBalancer"))
    for path in paths:
        message = f"with the resolution {service.resolution.name}, {service.host} has no endpoints to choose from"
        report.add(Code.NO_EFFECT, path, message)


def _check_subsets(db: Database, rule: BackendPolicy, service: Service, report: Report) -> None:
    for subset in rule.subsets:
        if not subset.labels or any(subset.labels <= labels for labels in labels_behind(db, service)):
            continue
        path = subset.source.at("labels").path
        message = f"no endpoint of {service.host} has the labels {spelt(subset.labels)}"
        absent = [] if service.is_outside_mesh else [any_of(POD, service.meta.namespace)]
        users = (
            rules.meta.key
            for rules in route_sets_to(db, service.host)
            if any(to.weight and (to.host, to.subset) == (service.host, subset.name) for to in rules.destinations())
        )
        if user := next(users, None):
            report.add(Code.NO_PODS, path, f"{message}; what {user} sends there fails", absent=absent)
        else:
            report.add(Code.EMPTY_SUBSET, path, f"{message}; nothing is routed there yet", absent=absent)


def check(db: Database, rule: BackendPolicy, report: Report) -> None:
    check_selector(db, rule.selector, ("spec", "workloadSelector"), report, "it picks the callers, not the servers")
    scope = home_scope(rule.meta, rule.visibility)
    service = resolve(db, scope, rule.host)
    if service is None and rule.host.startswith("*"):
        _check_rivals(db, rule, Service(rule.meta, rule.host, (), (), rule.visibility), report)
    elif service is None:
        report_missing_host(db, scope, rule.host, ("spec", "host"), report)
    elif service.host != rule.host:
        message = f"{rule.host} is another name for {service.host}, whose DestinationRule applies"
        report.add(Code.NO_EFFECT, ("spec", "host"), message)
    else:
        _check_rivals(db, rule, service, report)
        _check_exports(rule, service, report)
        if service.resolution in (Resolution.NONE, Resolution.DYNAMIC_DNS):
            _check_choices(rule, service, report)
        else:
            _check_subsets(db, rule, service, report)
        for path, _, policy in rule.policies():
            for port, _ in policy.by_port:
                if not service.port(port) and not rule.host.startswith("*"):
                    hint = f"use one of {[each.number for each in service.ports]}"
                    report.add(Code.MISSING_PORT, (*path, "portLevelSettings"), f"{rule.host} has no port {port}", hint)
