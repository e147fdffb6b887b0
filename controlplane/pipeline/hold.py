"""Holds back an edit that would leave a live route without its subset or delegate, until the other half arrives.

`kubectl apply` writes objects one by one. This is the one place where output depends on the order of arrival, and only
for `HOLD_SECONDS`, so it stands in front of the compiler and tries each edit on a small database of its own.
"""

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import VIRTUAL_SERVICE, ObjectKey
from controlplane.config.kinds import Changes, Parsed, kind_of
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.incremental import Database, Watch, query
from controlplane.model.names import host_covers
from controlplane.model.proxy import PUBLIC
from controlplane.model.value import Labels
from controlplane.translate.frontends.istio import delegate_problem
from controlplane.translate.proxies.scope import namespace_scope
from controlplane.translate.registry.services import resolve
from controlplane.translate.routing.backend_policies import backend_policies, subsets_of
from controlplane.translate.routing.inputs import policy_index
from controlplane.translate.tables import BY_KIND, SETTINGS, VIRTUAL_SERVICES

HOLD_SECONDS = 2.0


class CallerSelector(NamedTuple):
    """The proxies in a namespace that have these labels. No namespace stands for all with no rule of their own."""

    namespace: str = ""
    labels: Labels = frozenset()


class Dependency(NamedTuple):
    """Of a delegate, `host` is its key as text."""

    callers: CallerSelector
    host: str
    subset: str


_POLICY_CALLERS = policy_index(
    lambda rule: [
        (
            "*" if rule.host.startswith("*") else rule.host,
            CallerSelector(rule.meta.namespace, rule.selector or frozenset()),
        )
    ],
)


@dataclass(slots=True)
class _Edit:
    parsed: Parsed | None
    until: float
    hosts: set[str]  # Edits that share none of these cannot be halves of one change.


class Hold:
    """The held edits. Pass every change through `admit`, and call it again at `deadline`. Times are in seconds."""

    def __init__(self, settings: CompilerSettings, on_error: Callable[[str, Exception], None] | None = None) -> None:
        self._db = Database(on_error)
        self._db.stage(SETTINGS, None, settings)
        self._is_open = False
        self._held: dict[ObjectKey, _Edit] = {}
        self._live: dict[ObjectKey, object] = {}
        self._live_needs: dict[ObjectKey, dict[Dependency, bool]] = {}
        self._watches: dict[ObjectKey, Watch[dict[Dependency, bool]]] = {}
        self._touched: set[ObjectKey] = set()

    @property
    def held(self) -> Collection[ObjectKey]:
        return self._held.keys()

    @property
    def deadline(self) -> float | None:
        return min((edit.until for edit in self._held.values()), default=None)

    def open(self) -> None:
        """Start holding edits. Until now none was held, because no route was live."""
        self._is_open = True
        self._accept(self._live)

    def admit(self, changes: Changes, now: float) -> Changes:
        """Returns what takes effect now: most of these changes, and any held edit that is now safe or overdue."""
        admitted = {key: parsed for key, parsed in changes.items() if not self._may_hold(key)}
        for key, parsed in admitted.items():
            if key.group_kind in BY_KIND and kind_of(key).affects_subsets:
                self._db.stage(BY_KIND[key.group_kind], key, parsed and parsed.value)
            if kind_of(key).may_be_held:
                self._live[key] = parsed and parsed.value
        if not self._is_open:
            return admitted
        self._accept(())
        arrived = [key for key in changes if key not in admitted]
        for key in arrived:
            self._enter(key, changes[key], now)
        if moved := [*arrived, *(key for key, edit in self._held.items() if edit.until <= now)]:
            admitted |= self._settle(self._related_to(moved), now)
        return admitted

    def abandon(self) -> Changes:
        """Let every held edit through unexamined."""
        held, self._held = self._held, {}
        return {key: edit.parsed for key, edit in held.items()}

    def _may_hold(self, key: ObjectKey) -> bool:
        return self._is_open and kind_of(key).may_be_held

    def _enter(self, key: ObjectKey, parsed: Parsed | None, now: float) -> None:
        """Hold an edit. Editing a held object again does not restart its time."""
        edit = self._held.setdefault(key, _Edit(parsed, now + HOLD_SECONDS, set()))
        edit.parsed = parsed
        edit.hosts.update(_hosts(parsed and parsed.value), _hosts(self._live.get(key)))
        edit.hosts.update(need.host for need in self._live_needs.get(key, ()))

    def _related_to(self, keys: Iterable[ObjectKey]) -> set[ObjectKey]:
        related, newest = set(keys), set(keys)
        while newest and len(related) < len(self._held):
            hosts = {host for key in newest for host in self._held[key].hosts}
            newest = self._concerning(hosts, self._held.keys() - related)
            related |= newest
        return related

    def _concerning(self, hosts: set[str], keys: Iterable[ObjectKey]) -> set[ObjectKey]:
        patterns = [host for host in hosts if host.startswith("*")]

        def is_shared(own: str) -> bool:
            if own.startswith("*") and any(host_covers(own, host) for host in hosts):
                return True
            return own in hosts or any(host_covers(pattern, own) for pattern in patterns)

        return {key for key in keys if any(map(is_shared, self._held[key].hosts))}

    def _settle(self, keys: set[ObjectKey], now: float) -> dict[ObjectKey, Parsed | None]:
        """Let through the overdue edits, then all that are safe together, then any that is safe alone."""
        edits = {key: self._held[key] for key in keys}
        self._release([key for key in keys if edits[key].until <= now])
        together = keys & self._held.keys()
        while suspects := self._try(together):
            together -= suspects
        if len(keys) > 1:
            for key in sorted(keys & self._held.keys()):
                self._try({key})
        return {key: edit.parsed for key, edit in edits.items() if key not in self._held}

    def _try(self, keys: set[ObjectKey]) -> set[ObjectKey]:
        """Release these edits if no route loses its subset by them. Otherwise return those that may be at fault."""
        self._write({key: self._wanted(key) for key in keys})
        broken = {key: hosts for key in self._touched if (hosts := self._newly_broken(key))}
        if not broken:
            self._release(keys)
            return set()
        self._write({key: self._live.get(key) for key in keys})
        self._accept(keys)
        hosts = set[str]().union(*broken.values())
        suspects = (keys & broken.keys()) | self._concerning(hosts, keys) or set(keys)
        for key in suspects:
            self._held[key].hosts |= broken.get(key, hosts if len(keys) == 1 else set())
        return suspects

    def _newly_broken(self, key: ObjectKey) -> set[str]:
        before = self._live_needs.get(key, {})
        # Where a host's subsets are only for some proxies, the others have nothing to lose.
        served = {(need.callers, need.host) for need, is_met in before.items() if is_met}
        hosts = {host for _, host in served}
        left_out = {(need.callers, need.host) for need in before if need.host in hosts} - served
        unmet = (need for need, is_met in self._needs(key).items() if not is_met and before.get(need, True))
        return {need.host for need in unmet if (need.callers, need.host) not in left_out}

    def _release(self, keys: Collection[ObjectKey]) -> None:
        values = {key: self._wanted(key) for key in keys}
        self._write(values)
        self._live |= values
        for key in keys:
            del self._held[key]
        self._accept(keys)

    def _wanted(self, key: ObjectKey) -> object:
        parsed = self._held[key].parsed
        return parsed and parsed.value

    def _write(self, values: dict[ObjectKey, object]) -> None:
        for key, value in values.items():
            self._db.stage(BY_KIND[key.group_kind], key, value)
        self._db.commit()
        self._watch(values)

    def _watch(self, keys: Iterable[ObjectKey]) -> None:
        for key in keys:
            if key.is_a(VIRTUAL_SERVICE) and key not in self._watches:
                self._watches[key] = self._db.watch(functools.partial(self._touched.add, key), subset_needs, key)
                self._touched.add(key)

    def _needs(self, key: ObjectKey) -> dict[Dependency, bool]:
        watch = self._watches[key]
        return {} if watch.has_failed else watch.value

    def _accept(self, keys: Iterable[ObjectKey]) -> None:
        """Take the database as it stands for what is live, and forget those of these objects that are not in it."""
        self._db.commit()
        self._watch(keys := list(keys))
        self._live_needs |= {key: self._needs(key) for key in self._touched}
        self._touched.clear()
        for key in keys:
            if self._live.get(key) is None:
                self._live.pop(key, None)
                if watch := self._watches.pop(key, None):
                    watch.close()
                    del self._live_needs[key]


def _hosts(value: object) -> list[str]:
    if isinstance(value, VirtualService):
        delegates = [value.meta.key] if value.is_delegate else [rule.delegate for rule in value.delegating_rules]
        return [*(to.host for to in value.destinations() if to.subset), *map(str, delegates)]
    return [value.host] if isinstance(value, BackendPolicy) else []


@query
def subset_needs(db: Database, key: ObjectKey) -> dict[Dependency, bool]:
    """The subsets and delegates that a VirtualService routes to, and whether the proxies that obey it have them.

    A host that does not exist needs no subset: its requests fail either way.
    """
    rules = db.get(VIRTUAL_SERVICES, key)
    if rules is None:
        return {}
    needs = {}
    for delegate in (rule.delegate for rule in rules.delegating_rules if not rules.is_delegate):
        needs[Dependency(CallerSelector(), str(delegate), "")] = not delegate_problem(db, key.namespace, delegate)
    for host, subset in {(to.host, to.subset) for to in rules.destinations() if to.subset}:
        for callers in _caller_selectors(db, rules, host):
            scope = replace(namespace_scope(db, callers.namespace), labels=callers.labels)
            if service := resolve(db, scope, host):
                is_met = subset in subsets_of(backend_policies(db, scope, service))
                needs[Dependency(callers, service.host, subset)] = is_met
    return needs


def _caller_selectors(db: Database, rules: VirtualService, host: str) -> set[CallerSelector]:
    """Of the proxies that obey these rules, enough to stand for every set of subsets that the host has."""
    service = resolve(db, PUBLIC, host)
    with_rules = (*_POLICY_CALLERS.find(db, service.host if service else host), *_POLICY_CALLERS.find(db, "*"))
    named = rules.visibility.namespaces
    plain = map(CallerSelector, ("", rules.meta.namespace) if named is None else named)
    return {*plain, *(callers for callers in with_rules if rules.visibility.includes(callers.namespace))}
