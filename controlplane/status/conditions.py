"""An object's three conditions, and how they are merged into the status that it has."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, Severity
from controlplane.config.kubernetes.reported import (
    ACCEPTED,
    NOT_ACCEPTED,
    PENDING,
    PROGRAMMED,
    REJECTED,
    RESOLVED_REFS,
    StatusCondition,
)
from controlplane.kube.api import Object
from controlplane.status.replicas import MAX_NAMED_PROXIES, Lag
from controlplane.translate.checks.no_proxy import is_about_whole_policy

NO_PROXY = Code.NO_PROXY.value
MAX_MESSAGE_LENGTH = 4_000
_TYPES = (ACCEPTED, RESOLVED_REFS, PROGRAMMED)
_OBSERVED = "observedGeneration"

LIVE = StatusCondition(PROGRAMMED, "True", PROGRAMMED, "every connected proxy that it affects has acknowledged it")
# An annotation changes no generation, so this is what tells a policy that is enforced from the dry run that it was.
LIVE_AS_DRY_RUN = replace(LIVE, message=f"{LIVE.message}, as a dry run that refuses nothing")
AT_START = replace(LIVE, message="pods that are made from now on get it; restart those that are already running")
ALL_LIVE = (LIVE, LIVE_AS_DRY_RUN, AT_START)
SENT = StatusCondition(PROGRAMMED, "False", PENDING, "proxies have yet to acknowledge it")
UNUSED = StatusCondition(PROGRAMMED, "False", NOT_ACCEPTED, "nothing of the object is sent to proxies")


def is_missing_reference(diagnostic: Diagnostic) -> bool:
    return diagnostic.code.startswith("Missing")


def holds_back(diagnostic: Diagnostic) -> bool:
    """Whether proxies may be sent more of the object once this is gone."""
    return is_missing_reference(diagnostic) or diagnostic.code in (Code.CONFLICT, Code.NO_EFFECT)


def shortened(text: str) -> str:
    return text if len(text) <= MAX_MESSAGE_LENGTH else f"{text[: MAX_MESSAGE_LENGTH - 3]}..."


def _text(parts: Iterable[str]) -> str:
    return shortened("\n".join(parts))


def _described(diagnostics: Iterable[Diagnostic]) -> str:
    return _text(
        (f"{diagnostic.field}: " if diagnostic.field else "")
        + diagnostic.message
        + (f" (hint: {diagnostic.hint})" if diagnostic.hint else "")
        for diagnostic in diagnostics
    )


def of_diagnostics(diagnostics: Sequence[Diagnostic], is_used: bool) -> tuple[StatusCondition, StatusCondition]:
    """Accepted and ResolvedRefs."""
    missing = [diagnostic for diagnostic in diagnostics if is_missing_reference(diagnostic)]
    others = [diagnostic for diagnostic in diagnostics if not is_missing_reference(diagnostic)]
    errors = [diagnostic for diagnostic in others if diagnostic.code.severity is Severity.ERROR]
    told = errors + [diagnostic for diagnostic in others if diagnostic.code.severity is not Severity.ERROR]
    if errors or not is_used:
        accepted = StatusCondition(ACCEPTED, "False", (told or missing)[0].code, _described(told))
    else:
        accepted = StatusCondition(ACCEPTED, "True", ACCEPTED, _described(told))
    if missing:
        return accepted, StatusCondition(RESOLVED_REFS, "False", missing[0].code, _described(missing))
    if not is_used:
        return accepted, StatusCondition(RESOLVED_REFS, "Unknown", NOT_ACCEPTED)
    return accepted, StatusCondition(RESOLVED_REFS, "True", RESOLVED_REFS)


def of_acknowledged(diagnostics: Sequence[Diagnostic], live: StatusCondition) -> StatusCondition:
    """Programmed, for an object that no proxy lacks. That is also true of a policy whose pods have no proxy."""
    unenforced = [diagnostic for diagnostic in diagnostics if is_about_whole_policy(diagnostic)]
    return StatusCondition(PROGRAMMED, "False", NO_PROXY, _described(unenforced)) if unenforced else live


def of_lags(lags: Sequence[Lag], silent_replicas: Sequence[str]) -> StatusCondition:
    """Programmed, for an object that is not live."""
    rejections = sorted({text for lag in lags for text in lag.rejections})
    named = sorted({text for lag in lags for text in lag.proxies})[:MAX_NAMED_PROXIES]
    unnamed = sum(lag.count for lag in lags) - len(named)
    lines = [*rejections, *named, *([f"and {unnamed} more; see meshctl proxy-status"] if unnamed > 0 else [])]
    lines += [f"the replica {name} has not reported on it" for name in sorted(silent_replicas)]
    return StatusCondition(PROGRAMMED, "False", REJECTED if rejections else PENDING, _text(lines))


def stamped(ours: Iterable[StatusCondition], stored: Iterable[StatusCondition]) -> tuple[StatusCondition, ...]:
    """Gives each condition its `lastTransitionTime`: the stored one while its status is the same, or else now."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    since = {(old.type, old.status): old.last_transition_time for old in stored}
    return tuple(replace(new, last_transition_time=since.get((new.type, new.status)) or now) for new in ours)


class StoredStatus:
    """A custom resource's status, or one of its listeners or parents. Our CRDs let anything be written there."""

    def __init__(self, status: object) -> None:
        self._status: Object = status if isinstance(status, dict) else {}
        self._conditions = self._list("conditions")

    def get(self, name: str, generation: int) -> StatusCondition | None:
        """The condition without its time, if it is about this generation."""
        found = self._find(name)
        if not found or found.get(_OBSERVED, self._status.get(_OBSERVED)) != generation:
            return None
        return replace(_condition(found), last_transition_time="")

    def patch(self, ours: Sequence[StatusCondition], generation: int) -> Object | None:
        """What to merge into the status, if anything differs. All that other writers put there stays."""
        theirs = [raw for raw in self._conditions if _field(raw, "type") not in _TYPES]
        is_current = all(self.get(condition.type, generation) == condition for condition in ours)
        if is_current and len(ours) + len(theirs) == len(self._conditions):
            return None
        timed = stamped(ours, (_condition(self._find(name)) for name in _TYPES))
        written = [msgspec.to_builtins(condition) | {_OBSERVED: generation} for condition in timed]
        # The status's own observedGeneration is Istio's. kubectl needs it only where a CRD drops that of a condition.
        is_dropped = ours and (earlier := self._find(PROGRAMMED)) and _OBSERVED not in earlier
        return {"conditions": [*written, *theirs], **({_OBSERVED: generation} if is_dropped else {})}

    def _list(self, name: str) -> list[Any]:
        return listed if isinstance(listed := self._status.get(name), list) else []

    def _find(self, name: str) -> Object:
        return next((raw for raw in self._conditions if _field(raw, "type") == name), {})


def _field(raw: object, name: str) -> Any:
    return raw.get(name) if isinstance(raw, dict) else None


def _condition(raw: Object) -> StatusCondition:
    return StatusCondition(*(str(raw.get(name) or "") for name in StatusCondition.__struct_encode_fields__))
