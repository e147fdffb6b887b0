"""Which objects are behind a rejection that followed no edit, as when a new proxy rejects its first config."""

import re
from collections.abc import Collection, Sequence

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import KINDS, POLICY_KINDS
from controlplane.pipeline.compiler import Compiler
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS, SDS, ResourceType
from controlplane.xds.subscription import Rejection

# With more suspects than this and nothing to choose between them, an accusation would only mislead.
MAX_SUSPECTS = 5

_ISTIO_KINDS = frozenset(kind.name for kind in KINDS if kind.is_istio)
SHAPED_BY: dict[ResourceType, tuple[str, ...]] = {
    CDS: ("DestinationRule", "ServiceEntry"),
    EDS: ("DestinationRule", "ServiceEntry", "WorkloadEntry"),
    LDS: ("Gateway", "Sidecar", *(policy.kind for policy in POLICY_KINDS)),
    RDS: ("VirtualService",),
    SDS: ("Gateway", "DestinationRule"),
    ECDS: ("AuthorizationPolicy", "RequestAuthentication"),
}


def follows_an_edit(rejection: Rejection) -> bool:
    return not rejection.is_of_first_config and any(key.kind in _ISTIO_KINDS for key in rejection.causes)


def likeliest(
    compiler: Compiler, suspects: Sequence[ObjectKey], reason: str, unsettled: Collection[ObjectKey]
) -> frozenset[ObjectKey]:
    """Those whose host Envoy names; or else all, if they are few; or else those that have never been live."""
    words = set(re.findall(r"[-*.\w]+", reason))
    if named := frozenset(key for key in suspects if not words.isdisjoint(_hosts(compiler.value_of(key)))):
        return named
    return frozenset(key for key in suspects if len(suspects) <= MAX_SUSPECTS or key in unsettled)


def _hosts(value: object) -> Sequence[str]:
    return getattr(value, "hosts", None) or [getattr(value, "host", "")]
