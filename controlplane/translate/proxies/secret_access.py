"""Which service accounts need which Secrets for their proxies, so that the server can have their rights reviewed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.istio.server_tls import ROOTS_SUFFIX
from controlplane.config.istio.sidecar import Sidecar
from controlplane.config.keys import ACCESS_REVIEW, SECRET, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.config.routing.listener import Credential, SecretName
from controlplane.incremental import Database, Index, LabelIndex, SelectorIndex, query
from controlplane.model.value import Labels
from controlplane.translate.registry.workloads import sidecar_for
from controlplane.translate.routing.inputs import listeners_for, policy_index
from controlplane.translate.tables import PODS, SECRET_ACCESS, SECRETS, SIDECARS, settings


class SecretReader(NamedTuple):
    """Pods that differ in nothing that decides their Secrets."""

    labels: Labels
    account: str
    is_gateway: bool
    has_sidecar: bool


def _reader(pod: Pod) -> SecretReader:
    return SecretReader(pod.labels, pod.service_account, pod.is_gateway, pod.has_sidecar)


def _client_secrets(rule: BackendPolicy) -> frozenset[str]:
    policies = (port for *_, level in rule.policies() for port in (level.default, *dict(level.by_port).values()))
    return frozenset(policy.tls.secret.rpartition("/")[2] for policy in policies if policy.tls and policy.tls.secret)


def _server_secrets(credentials: Iterable[Credential | None]) -> frozenset[str]:
    sources = (source for used in credentials if used for source in (*used.certificates, used.roots))
    return frozenset(source.name for source in sources if isinstance(source, SecretName))


def _ingress_secrets(sidecar: Sidecar) -> frozenset[str]:
    return _server_secrets(ingress.credential for ingress in sidecar.ingress)


def _filed(policy: BackendPolicy) -> list[tuple[tuple[str | None, Labels], frozenset[str]]]:
    """Under its namespace, for sidecars, and under None, for gateways."""
    names = _client_secrets(policy)
    return [((place, policy.selector or frozenset()), names) for place in (policy.meta.namespace, None) if names]


_CLIENT_SECRETS = policy_index(_filed, SelectorIndex)
_SELECTORS = policy_index(
    lambda rule: [] if rule.selector is None else [((rule.meta.namespace, rule.selector), True)], SelectorIndex
)
_RULE_NAMESPACES = policy_index(lambda rule: [(None, rule.meta.namespace)] if _client_secrets(rule) else [])
_SIDECARS_WITH_SECRETS = Index(SIDECARS, lambda sidecar: [(None, sidecar)] if _ingress_secrets(sidecar) else [])
_WORKLOADS = LabelIndex(PODS, lambda pod: [] if pod.has_finished else [((pod.key.namespace, pod.labels), _reader(pod))])
_GATEWAY_NAMESPACES = Index(PODS, lambda pod: [(None, pod.key.namespace)] if pod.is_gateway else [])
_POD_NAMESPACES = Index(PODS, lambda pod: [(None, pod.key.namespace)])


@query
def workloads_in(db: Database, namespace: str) -> frozenset[SecretReader]:
    return frozenset(db.find(_WORKLOADS, (namespace, frozenset())))


@query
def _pod_namespaces(db: Database) -> frozenset[str]:
    return frozenset(db.find(_POD_NAMESPACES, None))


def namespaces_under(db: Database, sidecar: Sidecar) -> frozenset[str]:
    """Those in which it may apply."""
    is_for_mesh = sidecar.meta.is_in_root and not sidecar.selector
    return _pod_namespaces(db) if is_for_mesh else frozenset({sidecar.meta.namespace})


def reviewed_account(db: Database, namespace: str, account: str, is_gateway: bool) -> str | None:
    """The account whose rights decide what a proxy is sent, or None if it needs none.

    A gateway beside the control plane needs none: RBAC could not let it read every Secret there but the CA's.
    """
    own = settings(db)
    return account if own.reviews_secrets and not (is_gateway and namespace == own.namespace) else None


@query
def accounts_of(db: Database, namespace: str, selector: Labels, of_gateways: bool) -> frozenset[str | None]:
    """The reviewed accounts of the gateways, or else the sidecars, that a selector picks. With none, it is None."""
    if reviewed_account(db, namespace, "", of_gateways) is None:
        return frozenset({None})
    selected = db.find(_WORKLOADS, (namespace, selector))
    proxies = (pod for pod in selected if (pod.is_gateway if of_gateways else pod.has_sidecar))
    return frozenset[str | None](pod.account for pod in proxies) or frozenset({None})


@query
def client_secrets(db: Database, namespace: str, labels: Labels, is_gateway: bool) -> frozenset[str]:
    """All that backend policies may name for such a proxy. One that selects a sidecar merges with its neighbours."""
    names = frozenset[str]().union(*_CLIENT_SECRETS.find(db, (None if is_gateway else namespace, labels)))
    return names if names and (is_gateway or _SELECTORS.find(db, (namespace, labels))) else frozenset()


def _named_for(db: Database, namespace: str, workload: SecretReader) -> Iterator[str]:
    labels = workload.labels
    yield from client_secrets(db, namespace, labels, workload.is_gateway)
    if workload.is_gateway:
        yield from _server_secrets(listener.credential for listener in listeners_for(db, namespace, labels))
    elif sidecar := sidecar_for(db, namespace, labels):
        yield from _ingress_secrets(sidecar)


@query
def _wanted_in(db: Database, namespace: str) -> dict[ObjectKey, frozenset[str]]:
    found = defaultdict[ObjectKey, frozenset[str]](frozenset)
    for workload in workloads_in(db, namespace):
        if account := reviewed_account(db, namespace, workload.account, workload.is_gateway):
            named = (name + suffix for name in _named_for(db, namespace, workload) for suffix in ("", ROOTS_SUFFIX))
            if existing := {name for name in named if db.get(SECRETS, SECRET.key(namespace, name))}:
                found[ACCESS_REVIEW.key(namespace, account)] |= existing
    return dict(found)


@query
def wanted_reviews(db: Database) -> dict[ObjectKey, frozenset[str]]:
    """The Secrets of each account. They follow from pods and not from streams, so every replica finds the same."""
    of_sidecars = (namespaces_under(db, sidecar) for sidecar in db.find(_SIDECARS_WITH_SECRETS, None))
    namespaces = {*_RULE_NAMESPACES.find(db, None), *db.find(_GATEWAY_NAMESPACES, None)}.union(*of_sidecars)
    return {key: names for namespace in sorted(namespaces) for key, names in _wanted_in(db, namespace).items()}


@query
def is_reviewed(db: Database, namespace: str, account: str) -> bool:
    key = ACCESS_REVIEW.key(namespace, account)
    access, names = db.get(SECRET_ACCESS, key), wanted_reviews(db).get(key, ())
    return all(access and access.covers(name) for name in names)
