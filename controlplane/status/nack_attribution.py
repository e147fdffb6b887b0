"""Which objects are behind a rejection that followed no edit, as when a new proxy rejects its first config."""

import re
from collections.abc import Collection, Sequence

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.pipeline.compiler import Compiler
from controlplane.xds.subscription import Rejection

# With more suspects than this and nothing to choose between them, an accusation would only mislead.
MAX_SUSPECTS = 5


def follows_an_edit(rejection: Rejection) -> bool:
    return not rejection.is_of_first_config and any(kind_of(key).has_status for key in rejection.causes)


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
