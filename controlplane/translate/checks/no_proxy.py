"""The workloads that a security policy selects and that no proxy of meshctl's enforces it on."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.peer_authentication import PeerAuthentication
from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.namespace import OWN
from controlplane.config.kubernetes.pod import ISTIOD, ISTIOD_LABEL, NoProxy, Pod
from controlplane.config.rate_limit import RateLimit
from controlplane.incremental import Database, Index, query
from controlplane.model.access_rule import AccessRule, Attribute
from controlplane.model.value import Labels
from controlplane.model.words import label_text
from controlplane.ports import PROXY_OWN
from controlplane.translate.checks.hints import MOST_LISTED, listed
from controlplane.translate.checks.references import all_namespaces
from controlplane.translate.registry import unprotected
from controlplane.translate.registry.endpoints import selected_entries, selected_pods
from controlplane.translate.registry.gateway_pods import target_selectors
from controlplane.translate.registry.unprotected import Cause
from controlplane.translate.registry.workloads import exposed_ports, selected_gateways, sidecar_for
from controlplane.translate.security import policies
from controlplane.translate.tables import GATEWAYS, PODS, SERVICES, settings

TargetedPolicy = AuthorizationPolicy | RequestAuthentication
SecurityPolicy = TargetedPolicy | PeerAuthentication | RateLimit
MOST_GROUPS = 10
_OURS = ("app.kubernetes.io/part-of", "meshctl")
_CAPTURE_HINT = "see the annotations excludeInboundPorts and includeInboundPorts of traffic.sidecar.istio.io"
_NO_POD = Cause("a WorkloadEntry has no proxy unless it names a service account", "guard it by other means")
_WITH_PROXY = Index(PODS, lambda pod: [] if pod.no_proxy else [(pod.key.namespace, None)])
_GATEWAYS = Index(GATEWAYS, lambda gateway: [(None, gateway)])
_LABELS_OF_ONE_REVISION = ("pod-template-hash", "controller-revision-hash", "pod-template-generation")


class Ports(NamedTuple):
    """Every port but the `exceptions` if `by_default`, and otherwise those alone."""

    by_default: bool = True
    exceptions: frozenset[int] = frozenset()

    def has(self, port: int) -> bool:
        return self.by_default != (port in self.exceptions)


class PolicySelector(NamedTuple):
    """All that matters of a policy here, so that policies share the work.

    With no `namespace` it is mesh-wide. With no `ports`, they are those on which each pod's mode is STRICT.
    """

    namespace: str
    selectors: frozenset[Labels]
    ports: Ports | None

    def selects(self, namespace: str, labels: Labels) -> bool:
        return self.namespace in ("", namespace) and any(selector <= labels for selector in self.selectors)


class _UnprotectedGroup(NamedTuple):
    """Workloads that are unprotected for one reason. One more than is shown says that there are more."""

    namespace: str
    cause: Cause
    workloads: tuple[str, ...]


def named_ports(rule: AccessRule) -> set[int]:
    conditions = itertools.chain(*rule.operations)
    return {int(port) for condition in conditions if condition.attribute is Attribute.PORT for port in condition.values}


def _ports_of(policy: TargetedPolicy | RateLimit) -> Ports:
    """An ALLOW policy refuses whatever it does not match, on every port."""
    if isinstance(policy, RateLimit):
        rules = policy.limit.rules
    else:
        rules = () if isinstance(policy, RequestAuthentication) or policy.action == "ALLOW" else policy.rules
    if not rules:
        return Ports()
    named = {port for rule in rules for port in named_ports(rule)}
    matches = {port: any(rule.may_match_port(port) for rule in rules) for port in (-1, *named)}
    return Ports(matches[-1], frozenset(port for port in named if matches[port] != matches[-1]))


def selection_of(db: Database, policy: SecurityPolicy) -> PolicySelector:
    namespace = policy.meta.namespace
    if isinstance(policy, PeerAuthentication):
        # A pod with no proxy takes plaintext, which is all that the other modes promise.
        is_strict = "STRICT" in (policy.mode, *dict(policy.by_port).values())
        is_mesh_wide = policy.meta.is_in_root and not policy.selector
        selectors = frozenset([policy.selector] if is_strict else [])
        return PolicySelector("" if is_mesh_wide else namespace, selectors, None)
    services = (db.get(SERVICES, SERVICE.key(namespace, name)) for name in policy.target.services)
    own = target_selectors(db, namespace, policy.target)
    selectors = frozenset((*own, *(service.selector for service in services if service)))
    return PolicySelector("" if policy.target.is_mesh_wide else namespace, selectors, _ports_of(policy))


def _protected_ports(db: Database, selection: PolicySelector, pod: Pod) -> Ports:
    if selection.ports:
        return selection.ports
    modes = policies.peer_modes(db, pod.key.namespace, pod.labels)
    is_strict = modes.default == "STRICT"
    return Ports(is_strict, frozenset(port for port, mode in modes.by_port if (mode == "STRICT") != is_strict))


def _captures_any(db: Database, pod: Pod, ports: Ports) -> bool:
    if ports.by_default and pod.only_ports is None:
        return True
    sidecar = sidecar_for(db, pod.key.namespace, pod.labels)
    declared = [ingress.port for ingress in sidecar.ingress] if sidecar else []
    known = (*ports.exceptions, *(pod.only_ports or ()), *declared)
    return any(ports.has(port) and policies.passes_through_sidecar(db, pod, port) for port in known)


def _cause(db: Database, pod: Pod, ports: Ports) -> Cause | None:
    if not (ports.by_default or ports.exceptions):
        return None
    if pod.no_proxy:
        cause = unprotected.cause_of(db, pod)
        return cause._replace(why=f"the pods get no sidecar from meshctl, because {cause.why}")
    known = set(pod.excluded_ports | ports.exceptions)
    known.update((number for _, number in pod.named_ports), (exposed.target for exposed in exposed_ports(db, pod)))
    protected = filter(ports.has, sorted(known - PROXY_OWN))
    if left_out := [str(port) for port in protected if not policies.passes_through_sidecar(db, pod, port)]:
        return Cause(f"the sidecar does not capture port {listed(left_out)}", _CAPTURE_HINT)
    if _captures_any(db, pod, ports):
        return None
    return Cause("the sidecar captures none of the policy's ports", _CAPTURE_HINT)


def _is_control_plane(db: Database, pod: Pod) -> bool:
    return ISTIOD_LABEL in pod.labels or (_OURS in pod.labels and pod.key.namespace == settings(db).namespace)


@query
def _groups_in(db: Database, selection: PolicySelector) -> tuple[_UnprotectedGroup, ...]:
    namespace, found = selection.namespace, defaultdict[Cause, set[str]](set)
    for pod in (pod for selector in selection.selectors for pod in unprotected.unprotected_in(db, namespace, selector)):
        is_exempt = not any(selection.selectors) and _is_control_plane(db, pod)
        if not is_exempt and (cause := _cause(db, pod, _protected_ports(db, selection, pod))):
            found[cause].add(pod.workload)
    # Most WorkloadEntries are servers outside the mesh, which only a selector can mean.
    for selector in filter(None, selection.selectors):
        for entry in selected_entries(db, namespace, selector):
            if not entry.has_sidecar:
                found[_NO_POD].add(f"WorkloadEntry {entry.key.name}")
    return tuple(
        _UnprotectedGroup(namespace, cause, tuple(sorted(found[cause])[: MOST_LISTED + 1])) for cause in sorted(found)
    )


@query
def _has_proxies(db: Database, namespace: str) -> bool:
    return bool(db.find(_WITH_PROXY, namespace))


def _enforces(db: Database, pod: Pod, selection: PolicySelector) -> bool:
    if pod.is_gateway:
        return selection.ports is not None  # A PeerAuthentication does not apply to a gateway.
    return _captures_any(db, pod, _protected_ports(db, selection, pod)) if pod.has_sidecar else not pod.no_proxy


@query
def _is_enforced_in(db: Database, selection: PolicySelector) -> bool:
    namespace, selectors = selection.namespace, sorted(selection.selectors, key=sorted)
    pods = (pod for selector in selectors for pod in selected_pods(db, namespace, selector))
    if _has_proxies(db, namespace) and any(_enforces(db, pod, selection) for pod in pods):
        return True
    return any(entry.has_sidecar for selector in selectors for entry in selected_entries(db, namespace, selector))


@query
def namespaces_with_unprotected(db: Database) -> tuple[str, ...]:
    return tuple(namespace for namespace in all_namespaces(db) if unprotected.has_unprotected(db, namespace))


def _mesh_wide_groups(db: Database, selection: PolicySelector, is_enforced: bool) -> Iterator[_UnprotectedGroup]:
    """A policy for the whole mesh is not for Kubernetes' own pods, or for namespaces that say they are outside."""
    for namespace in namespaces_with_unprotected(db):
        if any(selection.selectors) or not (
            namespace.startswith("kube-") or (is_enforced and unprotected.disabling_label(db, namespace))
        ):
            yield from _groups_in(db, selection._replace(namespace=namespace))


@query
def _unprotected(db: Database, selection: PolicySelector) -> tuple[tuple[_UnprotectedGroup, ...], bool]:
    """The first few groups, and whether any proxy enforces the policy."""
    if selection.namespace:
        groups = list(_groups_in(db, selection))
        is_enforced = not groups or _is_enforced_in(db, selection)
    elif namespaces_with_unprotected(db):
        is_enforced = any(_is_enforced_in(db, selection._replace(namespace=name)) for name in all_namespaces(db))
        groups = list(_mesh_wide_groups(db, selection, is_enforced))
    else:
        return (), True
    return tuple(sorted(groups, key=lambda group: group.cause.is_istios)[: MOST_GROUPS + 1]), is_enforced


def is_about_whole_policy(diagnostic: Diagnostic) -> bool:
    """Whether it says that no proxy at all enforces the policy. One about some of the pods has a field."""
    return diagnostic.code is Code.NO_PROXY and not diagnostic.path


def check(db: Database, policy: SecurityPolicy, report: Report) -> None:
    selection = selection_of(db, policy)
    groups, is_enforced = _unprotected(db, selection) if selection.selectors else ((), True)
    path: FieldPath = ("spec",)
    start = "the policy does not protect"
    if not is_enforced:
        path, start = (), "meshctl enforces the policy on no pod, so it does not protect"
    is_for_all = is_enforced and not (selection.namespace or any(selection.selectors))
    for number, (namespace, cause, workloads) in enumerate(groups):
        message, hint = f"{start} {listed(workloads)} in {namespace}: {cause.why}", cause.hint
        if number == MOST_GROUPS:
            message, hint = (
                f"{start} more pods than are listed, in {namespace} for example",
                "deal with those that are listed, and the next ones will be",
            )
        elif is_for_all and not (cause.is_istios or unprotected.is_injected(db, namespace)):
            hint += f"; if the namespace is meant to be outside the mesh, label it {OWN}=disabled"
        report.add(Code.NO_PROXY, path, message, hint, [ISTIOD] if cause.is_istios else [])


class _OurGateway(NamedTuple):
    """Gateway pods of meshctl's, with the first few Gateways that have one selector and select them."""

    selector: Labels
    namespace: str
    labels: Labels
    gateways: str


@query
def _our_gateways(db: Database) -> frozenset[_OurGateway]:
    by_selector = defaultdict[Labels, list[ObjectKey]](list)
    for gateway in db.find(_GATEWAYS, None):
        by_selector[gateway.selector].append(gateway.meta.key)
    return frozenset(
        _OurGateway(selector, workload.namespace, workload.labels, listed(map(str, keys)))
        for selector, keys in by_selector.items()
        for workload in selected_gateways(db, selector)
    )


def _policies(db: Database, namespace: str, labels: Labels) -> list[TargetedPolicy]:
    enforced = (policy for policy in policies.policies_for(db, namespace, labels) if not policy.is_dry_run)
    return [*enforced, *policies.authentications_for(db, namespace, labels)]


def _effect(policy: TargetedPolicy) -> object:
    """The same for a copy with another name, namespace and selector."""
    if isinstance(policy, RequestAuthentication):
        return policy.rules
    return policy.action, policy.provider, tuple((rule.sources, rule.operations) for rule in policy.rules)


def _serves(pod: Pod, selector: Labels) -> bool:
    """An empty selector is for gateways alone."""
    return bool(pod.no_proxy) if selector else pod.no_proxy is NoProxy.ISTIO_GATEWAY


def _problem(policy: TargetedPolicy, theirs: Pod, ours: _OurGateway) -> tuple[str, str]:
    message = (
        f"the policy guards Istio's {theirs.workload} in {theirs.key.namespace} but not meshctl's gateway in "
        f"{ours.namespace}, which also serves {ours.gateways}"
    )
    shared = ours.selector or {label for label in ours.labels if label[0] not in _LABELS_OF_ONE_REVISION}
    if ours.selector and (policy.target.is_mesh_wide or policy.meta.namespace == ours.namespace):
        return message, f"make its selector {label_text(shared)}"
    return message, f"copy it to {ours.namespace}, with the selector {label_text(shared)}"


@query
def _only_on_istios_in(db: Database, namespace: str) -> frozenset[tuple[ObjectKey, str, str]]:
    found = set[tuple[ObjectKey, str, str]]()
    for ours in _our_gateways(db):
        selected = unprotected.unprotected_in(db, namespace, ours.selector)
        for theirs in (pod for pod in selected if _serves(pod, ours.selector)):
            in_force = set(map(_effect, _policies(db, ours.namespace, ours.labels)))
            lacking = (policy for policy in _policies(db, namespace, theirs.labels) if _effect(policy) not in in_force)
            found.update((policy.meta.key, *_problem(policy, theirs, ours)) for policy in lacking)
    return frozenset(found)


@query
def only_on_istios_gateways(db: Database) -> dict[ObjectKey, list[tuple[str, str]]]:
    """For each such policy, messages and their hints."""
    found: dict[ObjectKey, list[tuple[str, str]]] = {}
    if not _our_gateways(db):
        return found
    for namespace in namespaces_with_unprotected(db):
        for key, message, hint in sorted(_only_on_istios_in(db, namespace)):
            found.setdefault(key, []).append((message, hint))
    return found


def check_istios_gateways(db: Database, policy: SecurityPolicy, report: Report) -> None:
    for message, hint in only_on_istios_gateways(db).get(policy.meta.key, [])[:MOST_GROUPS]:
        report.add(Code.NO_PROXY, ("spec",), message, hint)
