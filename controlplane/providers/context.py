"""All that a provider is given."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from controlplane.config.diagnostics import Code
from controlplane.config.keys import ObjectKey
from controlplane.incremental import Database, Query, Watch
from controlplane.kube.client import KubeClient
from controlplane.model.balancer import Balancer, ProviderName
from controlplane.translate.balancers import balancers

P = ParamSpec("P")
R = TypeVar("R")


class BalancerState(NamedTuple):
    """What a provider reports of one load balancer.

    `reason` is one word in CamelCase. `addresses` go into an Ingress's status, where None keeps what is there.
    """

    is_programmed: bool
    reason: str = "Programmed"
    message: str = ""
    addresses: tuple[str, ...] | None = None


class Installation(NamedTuple):
    """Where the control plane runs. With files there is no `client`."""

    client: KubeClient | None
    namespace: str


class ProviderContext:
    """A provider's view of the compiler, and its way to report."""

    def __init__(
        self, db: Database, provider: ProviderName, installation: Installation, on_report: Callable[[], None]
    ) -> None:
        self.installation = installation
        self.states: dict[ObjectKey, BalancerState] = {}
        self._db, self._on_report = db, on_report
        self._changed = asyncio.Event()
        self._watches: list[Watch[Any]] = []
        self._balancers = self.watch(balancers, provider)

    @property
    def balancers(self) -> dict[ObjectKey, Balancer]:
        """All that the provider should realise, the oldest first."""
        return self._balancers.value

    def watch(self, query: Query[P, R], *args: P.args, **kwargs: P.kwargs) -> Watch[R]:
        """Any other query that the provider needs. `changed` then waits for that one too."""
        self._watches.append(watch := self._db.watch(self.wake, query, *args, **kwargs))
        return watch

    def wake(self) -> None:
        self._changed.set()

    async def changed(self) -> None:
        """Returns at once if anything has changed since it last returned."""
        await self._changed.wait()
        self._changed.clear()

    def report(self, states: dict[ObjectKey, BalancerState]) -> None:
        """Of every balancer. One that is left out keeps what its status says."""
        states = {key: self._or_refused(key, state) for key, state in states.items()}
        if states != self.states:
            self.states = states
            self._on_report()

    def _or_refused(self, key: ObjectKey, state: BalancerState) -> BalancerState:
        if (balancer := self.balancers.get(key)) and balancer.refusal:
            return BalancerState(False, Code.REFUSED.value, balancer.refusal, state.addresses)
        return state

    def close(self) -> None:
        for watch in self._watches:
            watch.close()
