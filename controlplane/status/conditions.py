"""An object's three conditions, from its diagnostics and the replicas' records."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from controlplane.config.diagnostics import Code, Diagnostic, Severity
from controlplane.config.kubernetes.reported import ACCEPTED, NOT_ACCEPTED, PENDING, PROGRAMMED, REJECTED, RESOLVED_REFS
from controlplane.status.record import MAX_NAMED_PROXIES, Lag
from controlplane.translate.checks.no_proxy import is_about_whole_policy

NO_PROXY = Code.NO_PROXY.value
MAX_MESSAGE_LENGTH = 4_000
_TYPES = (ACCEPTED, RESOLVED_REFS, PROGRAMMED)
_OBSERVED = "observedGeneration"


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str = ""


LIVE = Condition(PROGRAMMED, "True", PROGRAMMED, "every connected proxy that it affects has acknowledged it")
# An annotation changes no generation, so this is what tells a policy that is enforced from the dry run that it was.
LIVE_AS_DRY_RUN = LIVE._replace(message=f"{LIVE.message}, as a dry run that refuses nothing")
UNUSED = Condition(PROGRAMMED, "False", NOT_ACCEPTED, "nothing of the object is sent to proxies")


def is_missing_reference(diagnostic: Diagnostic) -> bool:
    return diagnostic.code.startswith("Missing")


def holds_back(diagnostic: Diagnostic) -> bool:
    """Whether proxies may be sent more of the object once this is gone."""
    return is_missing_reference(diagnostic) or diagnostic.code in (Code.CONFLICT, Code.NO_EFFECT)


def _text(parts: Iterable[str]) -> str:
    text = "\n".join(parts)
    return text if len(text) <= MAX_MESSAGE_LENGTH else f"{text[: MAX_MESSAGE_LENGTH - 3]}..."


def _described(diagnostics: Iterable[Diagnostic]) -> str:
    return _text(
        (f"{each.field}: " if each.field else "") + each.message + (f" (hint: {each.hint})" if each.hint else "")
        for each in diagnostics
    )


def of_diagnostics(diagnostics: Sequence[Diagnostic], is_used: bool) -> tuple[Condition, Condition]:
    """Accepted and ResolvedRefs."""
    missing = [each for each in diagnostics if is_missing_reference(each)]
    errors = [each for each in diagnostics if each.code.severity is Severity.ERROR and not is_missing_reference(each)]
    others = [each for each in diagnostics if each.code.severity is not Severity.ERROR and each not in missing]
    told = [*errors, *others]
    if errors or not is_used:
        accepted = Condition(ACCEPTED, "False", (told or missing)[0].code, _described(told))
    else:
        accepted = Condition(ACCEPTED, "True", ACCEPTED, _described(told))
    if missing:
        return accepted, Condition(RESOLVED_REFS, "False", missing[0].code, _described(missing))
    if not is_used:
        return accepted, Condition(RESOLVED_REFS, "Unknown", NOT_ACCEPTED)
    return accepted, Condition(RESOLVED_REFS, "True", RESOLVED_REFS)


def of_acknowledged(diagnostics: Sequence[Diagnostic], live: Condition) -> Condition:
    """Programmed, for an object that no proxy lacks. That is also true of a policy whose pods have no proxy."""
    unenforced = [each for each in diagnostics if is_about_whole_policy(each)]
    return Condition(PROGRAMMED, "False", NO_PROXY, _described(unenforced)) if unenforced else live


def of_lags(lags: Sequence[Lag], silent_replicas: Sequence[str]) -> Condition:
    """Programmed, for an object that is not live."""
    rejections = sorted({text for lag in lags for text in lag.rejections})
    named = sorted({text for lag in lags for text in lag.proxies})[:MAX_NAMED_PROXIES]
    unnamed = sum(lag.count for lag in lags) - len(named)
    lines = [*rejections, *named, *([f"and {unnamed} more; see meshctl proxy-status"] if unnamed > 0 else [])]
    lines += [f"the replica {name} has not reported on it" for name in sorted(silent_replicas)]
    return Condition(PROGRAMMED, "False", REJECTED if rejections else PENDING, _text(lines))


class StoredStatus:
    """An object's status as it is stored. Our CRDs let anything be written there."""

    def __init__(self, content: bytes) -> None:
        status = msgspec.json.decode(content)
        self._status: dict[str, Any] = status if isinstance(status, dict) else {}
        listed = self._status.get("conditions")
        self._conditions: list[Any] = listed if isinstance(listed, list) else []

    def get(self, name: str, generation: int) -> Condition | None:
        found = self._find(name)
        if not found or found.get(_OBSERVED, self._status.get(_OBSERVED)) != generation:
            return None
        return Condition(*(str(found.get(field, "")) for field in Condition._fields))

    def patch(self, ours: Sequence[Condition], generation: int, now: str) -> dict[str, Any] | None:
        """What to merge into the status, if anything differs. All that other writers put there stays."""
        theirs = [each for each in self._conditions if not (isinstance(each, dict) and each.get("type") in _TYPES)]
        is_current = all(self.get(each.type, generation) == each for each in ours)
        if is_current and len(ours) + len(theirs) == len(self._conditions):
            return None
        written = []
        for each in ours:
            before = self._find(each.type)
            since = before.get("lastTransitionTime") if before.get("status") == each.status else None
            written.append(each._asdict() | {_OBSERVED: generation, "lastTransitionTime": since or now})
        # The status's own observedGeneration is Istio's. kubectl needs it only where a CRD drops that of a condition.
        is_dropped = ours and (earlier := self._find(PROGRAMMED)) and _OBSERVED not in earlier
        return {"conditions": [*written, *theirs], **({_OBSERVED: generation} if is_dropped else {})}

    def _find(self, name: str) -> dict[str, Any]:
        return next((each for each in self._conditions if isinstance(each, dict) and each.get("type") == name), {})
