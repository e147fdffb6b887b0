"""VHDS, with which a request that has waited for its host learns that the route table now has it.

Virtual hosts are only ever sent in their table, so each answer is a resource with no body. Envoy also waits for one
such resource before it uses a table that has `vhds`.
"""

from collections.abc import Iterable

from controlplane.xds.messages import ProtocolError
from controlplane.xds.subscription import MAX_NAME_LENGTH, Subscription

MAX_UNANSWERED = 10_000


class VirtualHostRequests:
    def __init__(self) -> None:
        self._asked: dict[str, int | None] = {}  # With the serial of the first snapshot after the request.
        self._started: set[str] = set()  # The tables that have had their first resource, or are among `_due`.
        self._due: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._asked or self._due)

    def ask(self, aliases: Iterable[str]) -> None:
        for alias in aliases:
            if len(self._asked) >= MAX_UNANSWERED or len(alias) > MAX_NAME_LENGTH:
                raise ProtocolError("the proxy has asked for too many virtual hosts, or for too long a name")
            self._asked.setdefault(alias)

    def follow(self, routes: Subscription, asked_again: Iterable[str]) -> None:
        """Call this after each request for route tables. Envoy ignores a resource whose table it does not have yet."""
        self._started.difference_update(asked_again)
        if not (routes.pending or routes.awaits_new_names):
            tables = {table.name for table in routes.sent() if table.has_vhds}
            self._due += (f"{table}/" for table in sorted(tables - self._started))
            self._started = tables

    def answers(self, serial: int, routes_answered: int) -> list[str]:
        """The names to answer, given the serials of the newest snapshot and of the routes that the proxy has."""
        due, self._due = self._due, []
        for alias, asked_at in list(self._asked.items()):
            self._asked[alias] = awaited = serial if asked_at is None else asked_at
            if awaited <= routes_answered:
                del self._asked[alias]
                due.append(alias)
        return due
