"""One resource type on one stream: what the proxy wants, what it holds, and what it has yet to answer."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from controlplane.xds.messages import ProtocolError, Request, Response
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS, Resource, ResourceType, Snapshot, View

MAX_NAMES = 200_000
MAX_FLIGHTS = 64
MAX_REASON_LENGTH = 2_000
WILDCARD = "*"


@dataclass(slots=True)
class Flight:
    """A response that awaits its answer. Once it is accepted, the proxy has all of `snapshot` for this type."""

    nonce: str
    names: list[str]
    sent_at: float
    serial: int
    has_new_names: bool
    snapshot: Snapshot | None = None


@dataclass(eq=False, slots=True)
class Rejection:
    """`causes` starts as those of the rejections that this one repeats."""

    reason: str
    causes: frozenset[Any]
    is_of_first_config: bool = False
    is_explained: bool = False  # For whoever completes the causes.


@dataclass(slots=True)
class Retirement:
    """A resource that no longer exists, but that the proxy's routes may still use."""

    vanished_at: float
    unused_since: float | None = None


class Subscription:
    def __init__(self, kind: ResourceType, delta: bool) -> None:
        self.kind = kind
        self.view = View()
        self.flights: list[Flight] = []
        self.rejected: dict[str, Rejection] = {}
        self.retiring: dict[str, Retirement] = {}
        self._delta = delta
        self._serial = 0  # Of the view.
        self._answered = 0
        self._has_new_names = False
        self._sends_everything = not delta and kind in (CDS, LDS)
        self._opened = False
        self._wildcard = False
        self._names: set[str] = set()
        self._has_named_any = False
        self._held: dict[str, Resource] = {}
        self._unchecked: set[str] = set()
        self._different: set[str] = set()
        self._owed: set[str] = set()  # To be sent even if the proxy holds the same.
        self._owes_response = False
        self._suspects: set[str] = set()  # To be sent one by one.

    @property
    def has_unsent(self) -> bool:
        return bool(self._different or self._owed or self._owes_response or self._suspects)

    @property
    def answered(self) -> int:
        """The serial of the newest view of which the proxy has accepted or rejected all that it wants."""
        return self._answered if self.flights or self.has_unsent else self._serial

    @property
    def awaits_new_names(self) -> bool:
        """Whether the proxy has asked for something that it has never had, as a warming listener does."""
        return (self._has_new_names and self.has_unsent) or any(flight.has_new_names for flight in self.flights)

    def wants(self, name: str) -> bool:
        return self._wildcard or name in self._names

    def change(self, request: Request) -> None:
        """Follow the request's names. Its nonce does not matter: a stale one changes the subscription too."""
        first, self._opened = not self._opened, True
        names = set(map(sys.intern, request.names))
        self._has_named_any |= bool(names)
        if not self._has_named_any and (first or not self._delta):
            names = {WILDCARD}
        if self._delta:
            self._unsubscribe(request.unsubscribe)
        else:
            self._unsubscribe(self._names - names | ({WILDCARD} - names))
            names -= self._names | ({WILDCARD} if self._wildcard else set())
        self._subscribe(names)
        if len(self._names) + len(request.held_versions) > MAX_NAMES:
            raise ProtocolError(f"the subscription has more than {MAX_NAMES} names")
        if first:
            self._resume(request)

    def _subscribe(self, names: set[str]) -> None:
        if WILDCARD in names:
            names.remove(WILDCARD)
            if self.kind in (CDS, LDS):
                self._wildcard = self._owes_response = True
                self._owed.update(self.view.names())
        self._has_new_names |= bool(names)
        self._names |= names
        self._owed |= names

    def _unsubscribe(self, names: Iterable[str]) -> None:
        dropped = set(names)
        if WILDCARD in dropped and self._wildcard:
            self._wildcard = False
            dropped |= (self._held.keys() | self._different | self._owed) - self._names
        for name in dropped:
            if self._wildcard and name in self._names:
                self._owed.add(name)  # The client cannot tell whether the wildcard still covers it.
            self._names.discard(name)
            if not self._wildcard:
                self._held.pop(name, None)
                self.retiring.pop(name, None)
                self._different.discard(name)
                self._owed.discard(name)
                self._suspects.discard(name)
        if not self._wildcard:
            self._clear_rejections(dropped)

    def _resume(self, request: Request) -> None:
        for name, version in request.held_versions.items():
            if self.wants(name):
                self._held[sys.intern(name)] = Resource(name, version)
                self._unchecked.add(name)
                # A cluster may be warming, and only its endpoints end that.
                if self.kind is not EDS:
                    self._owed.discard(name)

    def resend(self, names: Iterable[str]) -> None:
        self._owed.update(filter(self.wants, names))

    def look_at(self, view: View, serial: int, now: float) -> None:
        """Work out what the proxy lacks of this view."""
        if serial != self._serial:
            self._answered, self._serial = self.answered, serial
        if view is self.view and not self._unchecked:
            return
        names = self._unchecked.union(filter(self.wants, view.changes_since(self.view)))
        self.view, self._unchecked = view, set()
        for name in names:
            current, held = view.get(name), self._held.get(name)
            self._different.discard(name)
            if current is not None:
                self.retiring.pop(name, None)
                if held is not None and held.version == current.version:
                    self._held[name] = current
                else:
                    self._different.add(name)
            elif held is not None and self.kind in (CDS, EDS, SDS):
                self.retiring.setdefault(name, Retirement(now))
            elif held is not None:
                self._different.add(name)

    def retire(self, name: str) -> None:
        del self.retiring[name]
        self._different.add(name)

    def flush(self, nonce: str, now: float, earlier_views: Sequence[View] = ()) -> Response | None:
        """`earlier_views` supply what was deleted after the proxy heard of it but before it asked."""
        unsent = self._different | self._owed
        for name in self._owed - self._held.keys() if earlier_views else ():
            last = next(filter(None, (view.get(name) for view in earlier_views)), None)
            if last and not self.view.get(name):
                self._held[name], self.retiring[name] = last, Retirement(now)
        self._suspects -= unsent
        if self._suspects and not unsent:
            unsent = {self._suspects.pop()}
        if self._sends_everything:
            # Whatever the proxy has refused, or may yet refuse, is news to it once more.
            unsent.update(self.rejected, *(flight.names for flight in self.flights))
        names = sorted(unsent)
        self._different, self._owed, self._owes_response = set(), set(), False
        has_new_names, self._has_new_names = self._has_new_names, False
        resources, removed = [], []
        for name in names:
            resource = self._held[name] if name in self.retiring else self.view.get(name)
            if resource is not None and resource.parts:
                self._held[name] = resource
                resources.append(resource)
            else:
                self._held.pop(name, None)
                self.retiring.pop(name, None)
                removed.append(name)
        if self._sends_everything:
            resources, removed = [self._held[name] for name in sorted(self._held)], []
        elif self.kind in (RDS, SDS) and not self._delta:
            # This protocol has no way to remove these. The proxy drops them along with their listener.
            self._clear_rejections(removed)
            names, removed = [resource.name for resource in resources], []
            if not names:
                return None
        self.flights = [*self.flights[-MAX_FLIGHTS:], Flight(nonce, names, now, self._serial, has_new_names)]
        return Response(self.kind, nonce, resources, removed)

    def answer(self, nonce: str, error: str | None) -> Flight | None:
        """Take an acknowledgement or a rejection, which also answers every response before its own."""
        position = next((i for i, flight in enumerate(self.flights) if flight.nonce == nonce), None)
        if position is None:
            return None
        answered, self.flights = self.flights[: position + 1], self.flights[position + 1 :]
        names = [name for flight in answered for name in flight.names]
        self._answered = answered[-1].serial
        repeated = {self.rejected[name].causes for name in self.rejected.keys() & names} if self.rejected else ()
        self._clear_rejections(names)
        if error is not None:
            rejection = Rejection(error[:MAX_REASON_LENGTH].strip() or "no reason given", frozenset().union(*repeated))
            self.rejected.update(dict.fromkeys(names, rejection))
            self._clear_rejections([name for name in names if not self.wants(name)])
            if self.kind is SDS and len(names) > 1:
                # Envoy stops at the first secret that it refuses, and other hosts must not go without theirs.
                self._suspects.update(filter(self.wants, names))
        return answered[-1]

    def _clear_rejections(self, names: Iterable[str]) -> None:
        """A rejection is of a response, not of a resource. Once part of it is replaced or gone, ask about the rest."""
        if self.rejected:
            cleared = {self.rejected.pop(name) for name in self.rejected.keys() & names}
            self.resend(
                name for name, rejection in self.rejected.items() if rejection in cleared and name not in self._suspects
            )
