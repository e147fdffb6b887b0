"""VHDS, with which a request that has waited for its host learns that the route table now has it.

Virtual hosts are only ever sent in their table, so each answer is a resource with no body. Envoy also waits for one
such resource before it uses a table that has `vhds`.
"""

from collections.abc import Iterable

from controlplane.xds.messages import ProtocolError
from controlplane.xds.subscription import MAX_SUBSCRIPTION_BYTES, Subscription, names_cost


class VirtualHostRequests:
    def __init__(self) -> None:
        self._asked: dict[str, int | None] = {}  # With the serial of the first snapshot after the request.
        self._started: set[str] = set()  # The tables that have had their first resource, or are among `_due`.
        self._due: list[str] = []
        self.is_behind = False  # `follow` must be called again, though no request for route tables may come.

    def __bool__(self) -> bool:
        return bool(self._asked or self._due)

    def ask(self, aliases: Iterable[str]) -> None:
        """An alias ends in a client's Host header, and Envoy repeats it on each stream, so any length must do."""
        self._asked = dict.fromkeys(aliases) | self._asked
        if names_cost(self._asked) > MAX_SUBSCRIPTION_BYTES:
            raise ProtocolError(f"the virtual hosts that are asked for take more than {MAX_SUBSCRIPTION_BYTES} bytes")

    def follow(self, routes: Subscription, asked_again: Iterable[str]) -> None:
        """Call this after each request for route tables. Envoy ignores a resource whose table it does not have yet."""
        self._started.difference_update(asked_again)
        self.is_behind = bool(routes.pending or routes.awaits_new_names)
        if not self.is_behind:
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
