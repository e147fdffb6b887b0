"""Which AuthorizationPolicies and RequestAuthentications select a workload."""

from typing import TypeVar

from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.policy_target import PolicyTarget
from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.config.keys import SERVICE
from controlplane.incremental import Database, Index
from controlplane.model.value import Labels
from controlplane.translate.tables import AUTHORIZATION_POLICIES, REQUEST_AUTHENTICATIONS, SERVICES

P = TypeVar("P", AuthorizationPolicy, RequestAuthentication)
_Place = tuple[str | None, tuple[str, str] | None]  # A namespace and a label. None is any.


def _filed(policy: P) -> list[tuple[_Place, P]]:
    """A workload has all of a selector's labels or it is not selected, so filing under one of them is enough."""
    target = policy.target
    labels = {min(selector, default=None) for selector in target.selectors} | ({None} if target.services else set())
    return [((None if target.is_mesh_wide else policy.meta.namespace, label), policy) for label in labels]


_POLICIES = Index[_Place, AuthorizationPolicy](AUTHORIZATION_POLICIES, _filed)
_AUTHENTICATIONS = Index[_Place, RequestAuthentication](REQUEST_AUTHENTICATIONS, _filed)


def _selects(db: Database, target: PolicyTarget, namespace: str, labels: Labels) -> bool:
    services = (db.get(SERVICES, SERVICE.key(namespace, name)) for name in target.services)
    selectors = (*target.selectors, *(service.selector for service in services if service))
    return any(selector <= labels for selector in selectors)


def _selecting(db: Database, index: Index[_Place, P], namespace: str, labels: Labels) -> list[P]:
    places = ((where, label) for where in (None, namespace) for label in (None, *labels))
    found = {policy.meta.key: policy for place in places for policy in db.find(index, place)}
    return [found[key] for key in sorted(found) if _selects(db, found[key].target, namespace, labels)]


def policies_for(db: Database, namespace: str, labels: Labels) -> list[AuthorizationPolicy]:
    return _selecting(db, _POLICIES, namespace, labels)


def authentications_for(db: Database, namespace: str, labels: Labels) -> list[RequestAuthentication]:
    return _selecting(db, _AUTHENTICATIONS, namespace, labels)
