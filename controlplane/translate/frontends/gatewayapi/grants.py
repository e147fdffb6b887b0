"""Whether an object may name one in another namespace."""

from controlplane.config.diagnostics import Code, Diagnostic
from controlplane.config.gatewayapi.references import Fault, Reference
from controlplane.config.keys import REFERENCE_GRANT, GroupKind, ObjectKey
from controlplane.incremental import Database, Index, query
from controlplane.translate.tables import REFERENCE_GRANTS

NOT_PERMITTED = "RefNotPermitted"
_TARGETS = Index(
    REFERENCE_GRANTS, lambda grant: [((grant.meta.namespace, referrer), grant.targets) for referrer in grant.referrers]
)


@query
def _is_granted(db: Database, kind: GroupKind, namespace: str, target: ObjectKey) -> bool:
    granted = (entry for targets in db.find(_TARGETS, (target.namespace, (kind, namespace))) for entry in targets)
    return any(own_kind == target.group_kind and name in ("", target.name) for own_kind, name in granted)


def is_permitted(db: Database, referrer: ObjectKey, target: ObjectKey) -> bool:
    return referrer.namespace == target.namespace or _is_granted(db, referrer.group_kind, referrer.namespace, target)


def refusal(db: Database, referrer: ObjectKey, reference: Reference, cost: str) -> Fault | None:
    """Ask this before looking for the target, so that no status tells what another namespace holds."""
    path, target = reference
    if is_permitted(db, referrer, target):
        return None
    message = f"no ReferenceGrant lets {referrer.kind}s in {referrer.namespace} name {target}; {cost}"
    hint = f"create one in {target.namespace}"
    absent = (REFERENCE_GRANT.key(target.namespace, ""),)
    return Fault(NOT_PERMITTED, Diagnostic(Code.REFUSED, referrer, path, message, hint, absent))
