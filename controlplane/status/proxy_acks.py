"""Asks this replica's proxies what they lack, and turns that into which objects lag."""

import heapq
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import is_security_policy, kind_of
from controlplane.incremental import Watch
from controlplane.model.proxy import Proxy
from controlplane.pipeline.compiler import Compiler
from controlplane.status.replicas import MAX_NAMED_PROXIES, Lag
from controlplane.status.tracker import PendingChange
from controlplane.xds.progress import Progress
from controlplane.xds.resources import ResourceType, Snapshot
from controlplane.xds.subscription import Rejection

# A proxy that has just connected may hold older config, so recent changes wait for it. Older changes do only once it
# is overdue, or where pods never stop starting they would wait for ever.
CONNECTING_SECONDS = 2.0
MAX_REJECTIONS = 3
MAX_REASON_LENGTH = 1_000
# With more suspects than this and nothing to choose between them, an accusation would only mislead.
MAX_SUSPECTS = 5


class ConnectedProxy(Protocol):
    """What status needs of an xDS stream."""

    proxy: Proxy
    config: Watch[Snapshot]
    progress: Progress


class _ProxyGroup:
    """The proxies that keep the same objects from being live."""

    def __init__(self) -> None:
        self.owing: dict[ConnectedProxy, tuple[ResourceType, ...]] = {}  # One that owes no type is draining.
        self.rejecting: dict[tuple[ResourceType, str], set[ConnectedProxy]] = {}


class ProxyAcks:
    """What connected proxies have yet to acknowledge, by object.

    `add` every proxy, and then ask for the `lags`. The work goes by groups of objects, not by proxy and object.
    """

    def __init__(self, compiler: Compiler, unsettled: Mapping[ObjectKey, PendingChange], now: float) -> None:
        self._compiler, self._unsettled, self._now = compiler, unsettled, now
        self._groups: dict[frozenset[ObjectKey], _ProxyGroup] = {}
        self._connecting, self._overdue, self._resumed = _ProxyGroup(), _ProxyGroup(), _ProxyGroup()
        self._unexplained: dict[ResourceType, list[tuple[ConnectedProxy, Rejection]]] = {}

    def add(self, connected: ConnectedProxy) -> None:
        for causes, kinds, *_ in connected.progress.unanswered(self._now):
            if causes:
                group = self._group(causes)
            else:
                is_overdue = self._now > connected.progress.connected_at + CONNECTING_SECONDS
                group = self._overdue if is_overdue else self._connecting
            group.owing[connected] = kinds
        draining = connected.progress.draining(self._now)
        if None in draining:
            self._resumed.owing[connected] = ()
        if policies := draining - {None}:
            self._group(policies).owing.setdefault(connected, ())
        for kind, rejection in connected.progress.rejections():
            if rejection.is_explained or _follows_an_edit(rejection):
                self._add_rejection(connected, kind, rejection)
            else:
                self._unexplained.setdefault(kind, []).append((connected, rejection))

    def lags(self, objects: Collection[ObjectKey]) -> dict[ObjectKey, Lag]:
        self._explain(objects)
        groups: dict[ObjectKey, list[_ProxyGroup]] = {}
        for keys, group in (*self._groups.items(), *self._of_first_config()):
            for key in keys:
                groups.setdefault(key, []).append(group)
        for key, change in self._unsettled.items():
            if ridden := [group for other in change.rides_on for group in groups.get(other, ())]:
                groups.setdefault(key, []).extend(ridden)
        shared = {key: frozenset(found) for key, found in groups.items() if key in objects}
        lags = {found: _lag(found) for found in set(shared.values())}
        return {key: lags[found] for key, found in shared.items()}

    def _group(self, keys: frozenset[ObjectKey]) -> _ProxyGroup:
        return self._groups.get(keys) or self._groups.setdefault(keys, _ProxyGroup())

    def _add_rejection(self, connected: ConnectedProxy, kind: ResourceType, rejection: Rejection) -> None:
        self._group(rejection.causes).rejecting.setdefault((kind, rejection.reason), set()).add(connected)

    def _explain(self, objects: Collection[ObjectKey]) -> None:
        for kind, found in self._unexplained.items():
            keys = [key for key in objects if kind.name in kind_of(key).xds_types]
            suspects: list[list[ObjectKey]] = [[] for _ in found]
            for key, readers in self._compiler.readers_of(keys, [connected.config for connected, _ in found]).items():
                for reader in readers:
                    suspects[reader].append(key)
            for (connected, rejection), read in zip(found, suspects, strict=True):
                rejection.causes |= _likeliest(self._compiler, read, rejection.reason, self._unsettled)
                rejection.is_explained = True
                self._add_rejection(connected, kind, rejection)

    def _of_first_config(self) -> Iterable[tuple[Iterable[ObjectKey], _ProxyGroup]]:
        """A change from before a proxy connected is somewhere in the first config that it is sent."""
        if self._connecting.owing:
            latest = max(connected.progress.connected_at for connected in self._connecting.owing)
            earliest = self._now - 2 * CONNECTING_SECONDS
            recent = [key for key, change in self._unsettled.items() if earliest <= change.since <= latest]
            yield recent, self._connecting
        yield from self._by_readers(self._overdue, self._unsettled)
        yield from self._by_readers(self._resumed, filter(is_security_policy, self._unsettled))

    def _by_readers(
        self, late: _ProxyGroup, keys: Iterable[ObjectKey]
    ) -> Iterable[tuple[Iterable[ObjectKey], _ProxyGroup]]:
        """For the changes from before these proxies connected, those of them that each one affects."""
        if not (proxies := list(late.owing)):
            return
        latest = max(connected.progress.connected_at for connected in proxies)
        older = [key for key in keys if self._unsettled[key].since <= latest]
        sharing: dict[tuple[int, ...], list[ObjectKey]] = {}
        for key, readers in self._compiler.readers_of(older, [connected.config for connected in proxies]).items():
            sharing.setdefault(readers, []).append(key)
        for readers, shared in sharing.items():
            group = _ProxyGroup()
            group.owing = {proxies[reader]: late.owing[proxies[reader]] for reader in readers}
            yield (shared if readers else ()), group


def _name(connected: ConnectedProxy) -> str:
    return f"{connected.proxy.name}.{connected.proxy.namespace}"


def _lag(groups: Collection[_ProxyGroup]) -> Lag:
    owing = set[ConnectedProxy]().union(*(group.owing for group in groups))
    named = []
    for connected in heapq.nsmallest(MAX_NAMED_PROXIES, owing, key=_name):
        kinds = sorted({kind.name for group in groups for kind in group.owing.get(connected, ())})
        lack = f"has not acknowledged {', '.join(kinds)}" if kinds else "is draining connections that may be refused"
        named.append(f"{_name(connected)} {lack}")
    rejecting: dict[tuple[str, str], set[ConnectedProxy]] = {}
    for group in groups:
        for (kind, reason), proxies in group.rejecting.items():
            rejecting.setdefault((kind.name, reason[:MAX_REASON_LENGTH]), set()).update(proxies)
    rejections = []
    for (kind_name, reason), proxies in sorted(rejecting.items())[:MAX_REJECTIONS]:
        others = f" and {len(proxies) - 1} more" if len(proxies) > 1 else ""
        rejections.append(f"{min(map(_name, proxies))}{others} rejected {kind_name}: {reason}")
    return Lag(len(owing), tuple(named), tuple(rejections))


def _follows_an_edit(rejection: Rejection) -> bool:
    return not rejection.is_of_first_config and any(kind_of(key).has_status for key in rejection.causes)


def _likeliest(
    compiler: Compiler, suspects: Sequence[ObjectKey], reason: str, unsettled: Collection[ObjectKey]
) -> frozenset[ObjectKey]:
    """The objects behind a rejection that followed no edit, as when a new proxy rejects its first config.

    Those whose host Envoy names; or else all, if they are few; or else those that have never been live.
    """
    words = set(re.findall(r"[-*.\w]+", reason))
    if named := frozenset(key for key in suspects if not words.isdisjoint(_hosts(compiler.value_of(key)))):
        return named
    return frozenset(key for key in suspects if len(suspects) <= MAX_SUSPECTS or key in unsettled)


def _hosts(value: object) -> Sequence[str]:
    return getattr(value, "hosts", None) or [getattr(value, "host", "")]
