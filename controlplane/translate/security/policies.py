"""The security policies that select a workload, and which connections between sidecars use mutual TLS."""

import functools
import itertools
import operator
from collections.abc import Iterable

from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.peer_authentication import Mode, PeerAuthentication
from controlplane.config.istio.policy_target import PolicyTarget
from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.config.istio.service_entry import WorkloadEntry
from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.meta import oldest_first
from controlplane.config.rate_limit import RateLimit
from controlplane.incremental import Database, Index, Part, SelectorIndex, for_each, query
from controlplane.model.names import is_dns_name, is_socket_path, url_host
from controlplane.model.tls import spiffe_id
from controlplane.model.value import Labels, Value
from controlplane.translate import tables
from controlplane.translate.registry.endpoints import (
    Backend,
    Workload,
    backend_parts,
    target_parts,
    targets_in,
    workload_traits,
)
from controlplane.translate.registry.gateway_pods import with_gateway_names
from controlplane.translate.registry.workloads import sidecar_for

_PEER_AUTHENTICATIONS = SelectorIndex(
    tables.PEER_AUTHENTICATIONS, lambda policy: [((policy.meta.namespace, policy.selector), policy)]
)
_WITH_SELECTOR = Index(
    tables.PEER_AUTHENTICATIONS, lambda policy: [(policy.meta.namespace, True)] if policy.selector else []
)
_LONGEST_SNI = 255


class PeerModes(Value, frozen=True):
    default: Mode = "PERMISSIVE"
    by_port: tuple[tuple[int, Mode], ...] = ()

    def on(self, port: int) -> Mode:
        return dict(self.by_port).get(port, self.default)


def mesh_sni(host: str, port: int, subset: str = "") -> str:
    """What Istio's sidecars send, and `connection.sni` is written for. One that is too long keeps its end, the host."""
    return f"outbound_.{port}_.{subset}_.{host}"[-_LONGEST_SNI:]


def peer_authentications_in(db: Database, namespace: str, labels: Labels = frozenset()) -> list[PeerAuthentication]:
    """The namespace's own that select these labels, the oldest first."""
    return oldest_first(db.find(_PEER_AUTHENTICATIONS, (namespace, labels)))


def peer_authentications_for(db: Database, namespace: str, labels: Labels) -> list[PeerAuthentication]:
    """The oldest of the mesh's, of the namespace's and of the workload's. Each overrides those before it."""
    local = peer_authentications_in(db, namespace, labels)
    if unclear := [policy for policy in local if policy.is_unclear]:
        return unclear[:1]  # Its level is in doubt too, so it must not lose to an older or a narrower one.
    mesh_wide = peer_authentications_in(db, tables.naming(db).root_namespace)
    levels = (
        sorted(mesh_wide, key=lambda policy: not policy.is_unclear),
        [policy for policy in local if not policy.selector],
        [policy for policy in local if policy.selector],
    )
    return [level[0] for level in levels if level]


@query
def _tells_workloads_apart(db: Database, namespace: str) -> bool:
    return bool(db.find(_WITH_SELECTOR, namespace))


@query
def _peer_modes(db: Database, namespace: str, labels: Labels) -> PeerModes:
    modes = PeerModes()
    for policy in peer_authentications_for(db, namespace, labels):
        default = modes.default if policy.mode == "UNSET" else policy.mode
        modes = PeerModes(default, tuple(entry for entry in policy.by_port if entry[1] != "UNSET"))
    return modes


def peer_modes(db: Database, namespace: str, labels: Labels) -> PeerModes:
    """In most namespaces no policy has a selector, and all workloads share one result."""
    return _peer_modes(db, namespace, labels if _tells_workloads_apart(db, namespace) else frozenset())


def passes_through_sidecar(db: Database, workload: Pod | WorkloadEntry, port: int) -> bool:
    if not workload.has_sidecar or isinstance(workload, WorkloadEntry) or workload.captures(port):
        return workload.has_sidecar
    sidecar = sidecar_for(db, workload.key.namespace, workload.labels)
    return sidecar is not None and any(ingress.has_socket and ingress.port == port for ingress in sidecar.ingress)


def accepts_mutual_tls(db: Database, workload: Pod | WorkloadEntry | None, port: int) -> bool:
    if workload is None or not passes_through_sidecar(db, workload, port):
        return False
    return peer_modes(db, workload.key.namespace, workload.labels).on(port) != "DISABLE"


def _account_of(workload: Workload) -> tuple[str, str] | None:
    has_proxy = workload.has_sidecar or (isinstance(workload, Pod) and workload.is_gateway)
    return (workload.key.namespace, workload.service_account) if has_proxy and workload.service_account else None


@query
def server_identities(db: Database, service: Service) -> tuple[str, ...]:
    """Pods that are not ready count too, so that clients know an identity before they are sent to it."""
    accounts = filter(None, workload_traits(db, service, _account_of))
    identities = {spiffe_id(domain, *account) for account in accounts for domain in tables.trust_domains(db)}
    return tuple(sorted(identities.union(service.servers)))


@query
def _answers(db: Database, part: Part[Backend]) -> set[bool]:
    return {accepts_mutual_tls(db, one.workload, one.endpoint.port) for one in part.items if not one.awaits_pod}


@query
def is_wholly_meshed(db: Database, service: Service, port: int) -> bool:
    return set[bool]().union(*for_each(db, _answers, backend_parts(db, service, port))) == {True}


@query
def is_wholly_unmeshed(db: Database, service: Service, port: int) -> bool:
    return set[bool]().union(*for_each(db, _answers, backend_parts(db, service, port))) == {False}


def _verdicts(db: Database, number: int, known: Iterable[tuple[Workload | None, str, int]]) -> dict[str, bool]:
    return {
        f"{url_host(address)}:{dialled}": accepts_mutual_tls(db, workload, dialled)
        for workload, address, target in known
        for dialled in (number, target)
        if not (is_dns_name(address) or is_socket_path(address))
    }


@query
def _verdicts_on_backends(db: Database, part: Part[Backend], number: int) -> dict[str, bool]:
    known = (backend for backend in part.items if not backend.awaits_pod)
    return _verdicts(db, number, ((one.workload, one.endpoint.address, one.endpoint.port) for one in known))


@query
def _verdicts_on_pods(db: Database, part: Part[Pod] | Part[Backend], port: ServicePort) -> dict[str, bool]:
    known = ((pod, address, target) for pod, target in targets_in(part, port) for address in pod.addresses)
    return _verdicts(db, port.number, known)


@query
def plaintext_destinations(db: Database, service: Service, number: int) -> tuple[str, ...] | None:
    """Where a headless Service's port takes no mutual TLS, as ADDRESS:PORT. None if that is everywhere.

    It is these that are listed, so that a pod that is not known yet is never called in plaintext.
    """
    of_parts = for_each(db, _verdicts_on_backends, backend_parts(db, service, number), number)
    if port := service.port(number):
        of_parts += for_each(db, _verdicts_on_pods, target_parts(db, service, port), port)
    verdicts: dict[str, bool] = functools.reduce(operator.ior, of_parts, {})
    plain = tuple(sorted(itertools.filterfalse(verdicts.get, verdicts)))
    return None if plain and len(plain) == len(verdicts) else plain


_Filed = tuple[ObjectKey, PolicyTarget]  # Not the rules, so that an edit to those repeats no workload's search.


def _filed(
    policy: AuthorizationPolicy | RequestAuthentication | RateLimit,
) -> list[tuple[tuple[str | None, Labels], _Filed]]:
    """Under None if it is mesh-wide. A Service that it names may select any pod."""
    place = None if policy.target.is_mesh_wide else policy.meta.namespace
    selectors: tuple[Labels, ...] = (frozenset(),) if policy.target.services else policy.target.selectors
    return [((place, selector), (policy.meta.key, policy.target)) for selector in selectors]


_POLICIES = SelectorIndex(tables.AUTHORIZATION_POLICIES, _filed)
_AUTHENTICATIONS = SelectorIndex(tables.REQUEST_AUTHENTICATIONS, _filed)
_RATE_LIMITS = SelectorIndex(tables.RATE_LIMITS, _filed)


def _selects(db: Database, target: PolicyTarget, namespace: str, labels: Labels) -> bool:
    services = (db.get(tables.SERVICES, SERVICE.key(namespace, name)) for name in target.services)
    selectors = (*target.selectors, *(service.selector for service in services if service))
    return any(selector <= labels for selector in selectors)


def _selecting(db: Database, index: SelectorIndex[_Filed], namespace: str, labels: Labels) -> tuple[ObjectKey, ...]:
    labels = with_gateway_names(db, namespace, labels)
    found = dict(filed for place in (None, namespace) for filed in db.find(index, (place, labels)))
    return tuple(key for key in sorted(found) if _selects(db, found[key], namespace, labels))


def policy_keys_for(db: Database, namespace: str, labels: Labels) -> tuple[ObjectKey, ...]:
    return _selecting(db, _POLICIES, namespace, labels)


def rate_limit_keys_for(db: Database, namespace: str, labels: Labels) -> tuple[ObjectKey, ...]:
    return _selecting(db, _RATE_LIMITS, namespace, labels)


def policies_for(db: Database, namespace: str, labels: Labels) -> list[AuthorizationPolicy]:
    keys = policy_keys_for(db, namespace, labels)
    return [policy for key in keys if (policy := db.get(tables.AUTHORIZATION_POLICIES, key))]


def authentications_for(db: Database, namespace: str, labels: Labels) -> list[RequestAuthentication]:
    keys = _selecting(db, _AUTHENTICATIONS, namespace, labels)
    return [policy for key in keys if (policy := db.get(tables.REQUEST_AUTHENTICATIONS, key))]
