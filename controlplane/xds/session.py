"""One ADS stream: requests and snapshots in, responses out, in an order that fails no request.

Changes are made before anything is broken. Clusters and their endpoints go first. Listeners, routes and filters
come from the newest snapshot whose clusters the proxy has acknowledged. A cluster is removed once none of them uses it.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

from controlplane.model.names import POD_ADDRESSES
from controlplane.xds.messages import Request, Response
from controlplane.xds.resources import (
    CDS,
    ECDS,
    EDS,
    LDS,
    RDS,
    SDS,
    TYPES_BY_URL,
    VHDS,
    Resource,
    ResourceType,
    Snapshot,
    View,
)
from controlplane.xds.subscription import Subscription
from controlplane.xds.virtual_hosts import VirtualHostRequests

# Envoy withholds its CDS acknowledgement while any cluster warms. After this long, newer clusters go out anyway.
STUCK_SECONDS = 1.0
# ...and after this long, so do the routes that were waiting for that acknowledgement.
ROUTE_PATIENCE_SECONDS = 10.0
# Acknowledgements queue behind other proxies' TLS handshakes, and newer endpoints wait for one only this long.
ENDPOINT_PATIENCE_SECONDS = 0.1
# Envoy's workers take up new routes after its acknowledgement, and requests on old ones may still retry.
REMOVAL_GRACE_SECONDS = 3.0
# A proxy that never accepts its new routes keeps its old clusters for this long.
REMOVAL_LIMIT_SECONDS = 300.0
# A list of pods' addresses is sent whole, so a long one is sent seldom. A pod has its address well before it serves.
POD_ADDRESS_BYTES_A_SECOND = 32 * 2**10

_PATIENCE = {CDS: STUCK_SECONDS, EDS: ENDPOINT_PATIENCE_SECONDS}
_USE_CLUSTERS = (LDS, RDS, ECDS)


class Sync(Enum):
    """How far a proxy is with one type of resource."""

    NOT_SUBSCRIBED = auto()
    SYNCED = auto()
    STALE = auto()
    REJECTED = auto()


class TypeStatus(NamedTuple):
    sync: Sync
    reason: str = ""
    rejected: tuple[str, ...] = ()


class Session:
    """The server's side of one ADS stream.

    Call `poll` after `receive`, after setting `snapshot`, and at `deadline`. Times are seconds on any clock.
    `serial` may be set along with `snapshot`, to a number that grows, to learn how far the proxy has answered.
    """

    def __init__(self, snapshot: Snapshot, delta: bool, nonce_prefix: str = "") -> None:
        self.snapshot = snapshot
        self.serial = 0
        self._delta = delta
        self._nonce_prefix, self._responses = nonce_prefix, 0
        self.subscriptions: dict[ResourceType, Subscription] = {}
        self._virtual_hosts: VirtualHostRequests | None = None
        self._routable: Snapshot | None = None
        self._routable_serial = 0
        self._expect_clusters_until = self._pod_addresses_due = -math.inf
        self._is_idle = False  # The proxy has acknowledged all of `_routable`, and has asked for nothing since.

    def receive(self, request: Request, now: float) -> bool:
        """Take a request, and return whether it is for a type that we serve."""
        kind = TYPES_BY_URL.get(request.type_url)
        if kind is None:
            return self._delta and request.type_url == VHDS.value and self._receive_virtual_hosts(request)
        self._is_idle = False
        if not self.subscriptions and request.is_resuming:
            # It holds routes from another stream, and asks for clusters next unless one of them is warming.
            self._expect_clusters_until = now + STUCK_SECONDS
        if kind not in self.subscriptions:
            self.subscriptions[kind] = Subscription(kind, self._delta)
        subscription = self.subscriptions[kind]
        sent = subscription.answer(request.nonce, request.error)
        if sent and sent.snapshot:
            self._routable, self._routable_serial = sent.snapshot, sent.serial
        subscription.change(request)
        if kind is RDS and self._virtual_hosts is not None:
            self._virtual_hosts.follow(subscription, request.names)
        self._is_idle = self._has_everything()
        return True

    def _receive_virtual_hosts(self, request: Request) -> bool:
        if self._virtual_hosts is None:
            self._virtual_hosts = VirtualHostRequests()
            if routes := self.subscriptions.get(RDS):
                self._virtual_hosts.follow(routes, ())
        self._virtual_hosts.ask(request.names)
        self._is_idle = self._has_everything()
        return True

    def _has_everything(self) -> bool:
        if self._virtual_hosts:
            return False
        for kind, subscription in self.subscriptions.items():
            if subscription.view is not self.snapshot[kind] or subscription.serial != self.serial:
                return False
            if subscription.pending or subscription.removals or subscription.rejected or subscription.has_unsent:
                return False
        return self._routable is self.snapshot

    @property
    def is_idle(self) -> bool:
        """Whether `poll` would do nothing, as after most acknowledgements."""
        return self._is_idle and self._routable is self.snapshot

    def poll(self, now: float) -> list[Response]:
        if self._is_idle and (responses := self._poll_replacements(now)) is not None:
            return responses
        responses = self._poll_in_order(now)
        self._is_idle = not responses and self._has_everything()
        return responses

    def _poll_replacements(self, now: float) -> list[Response] | None:
        """The fast path, for the usual change that only replaces endpoints or routes. None for any other change."""
        snapshot, changed = self.snapshot, None
        for kind, subscription in self.subscriptions.items():
            if subscription.view is not snapshot[kind] and subscription.view != snapshot[kind]:
                if changed or kind not in (EDS, RDS):
                    return None
                changed = subscription
        resources = changed.replacements(snapshot[changed.kind]) if changed else []
        if resources is None:
            return None
        responses = []
        for kind, subscription in self.subscriptions.items():
            if subscription is changed and resources:
                responses.append(Response(kind, self._next_nonce(), resources))
                subscription.replace(snapshot[kind], self.serial, responses[0], now)
            else:
                subscription.skip_to(snapshot[kind], self.serial)
        self._routable, self._routable_serial, self._is_idle = snapshot, self.serial, not responses
        return responses

    def _next_nonce(self) -> str:
        self._responses += 1
        return f"{self._nonce_prefix}{self._responses}"

    def _poll_in_order(self, now: float) -> list[Response]:
        subscriptions = self.subscriptions
        for kind in (CDS, EDS, SDS):
            if kind in subscriptions:
                subscriptions[kind].set_view(self.snapshot[kind], self.serial, now)
        self._advance_routes(now)
        self._remove_unused(now)
        responses = []
        for kind in (SDS, CDS, EDS, *_USE_CLUSTERS):
            if kind in subscriptions and subscriptions[kind].has_unsent and (response := self._flush(kind, now)):
                responses.append(response)
        routes = subscriptions.get(RDS)
        if routes and self._virtual_hosts is not None and self._virtual_hosts.is_behind:
            self._virtual_hosts.follow(routes, ())
        if self._virtual_hosts and routes and (names := self._virtual_hosts.answers(self.serial, routes.answered)):
            nonce = self._next_nonce()
            responses.append(Response(VHDS, nonce, [Resource.alias(name, nonce) for name in names]))
        return responses

    def deadline(self, now: float) -> float | None:
        """When `poll` may next have something to send, if nothing else happens."""
        if self._is_idle:
            return None
        times = [] if CDS in self.subscriptions else [self._expect_clusters_until]
        for kind, subscription in self.subscriptions.items():
            if kind is CDS and subscription.pending:
                times += [response.sent_at + ROUTE_PATIENCE_SECONDS for response in subscription.pending]
            if subscription.pending and kind in _PATIENCE and subscription.has_unsent:
                times.append(subscription.pending[-1].sent_at + _PATIENCE[kind])
            if kind is ECDS and subscription.has_unsent:
                times.append(self._pod_addresses_due)
            for removal in subscription.removals.values():
                times.append(removal.deleted_at + REMOVAL_LIMIT_SECONDS)
                if removal.unused_since is not None:
                    times.append(removal.unused_since + REMOVAL_GRACE_SECONDS)
        return min((time for time in times if time > now), default=None) if times else None

    def status(self, kind: ResourceType) -> TypeStatus:
        subscription = self.subscriptions.get(kind)
        if subscription is None:
            return TypeStatus(Sync.NOT_SUBSCRIBED)
        if subscription.rejected:
            reasons = dict.fromkeys(rejection.reason for rejection in subscription.rejected.values())
            return TypeStatus(Sync.REJECTED, "; ".join(reasons), tuple(sorted(subscription.rejected)))
        return TypeStatus(Sync.SYNCED if self._is_current(subscription) else Sync.STALE)

    def _is_current(self, subscription: Subscription) -> bool:
        is_busy = subscription.pending or subscription.has_unsent
        return not is_busy and subscription.view == self.snapshot[subscription.kind]

    def _advance_routes(self, now: float) -> None:
        clusters = self.subscriptions.get(CDS)
        if clusters is None:
            if now >= self._expect_clusters_until and self.subscriptions.keys() - {EDS, SDS}:
                self._routable, self._routable_serial = self.snapshot, self.serial
        elif not clusters.pending:
            if not clusters.has_unsent:
                self._routable, self._routable_serial = self.snapshot, self.serial
        else:
            if not clusters.has_unsent:
                clusters.pending[-1].snapshot, clusters.pending[-1].serial = self.snapshot, self.serial
            for response in clusters.pending:
                if response.snapshot and now >= response.sent_at + ROUTE_PATIENCE_SECONDS:
                    self._routable, self._routable_serial, response.snapshot = response.snapshot, response.serial, None
        for kind in _USE_CLUSTERS:
            if self._routable and (subscription := self.subscriptions.get(kind)):
                subscription.set_view(self._routable[kind], self._routable_serial, now)

    def _remove_unused(self, now: float) -> None:
        for subscription in self.subscriptions.values():
            if not subscription.removals:
                continue
            routes_are_current = self._routes_are_current()
            for name, removal in list(subscription.removals.items()):
                due = removal.deleted_at + REMOVAL_LIMIT_SECONDS
                if routes_are_current:
                    if removal.unused_since is None:
                        removal.unused_since = now
                    due = removal.unused_since + REMOVAL_GRACE_SECONDS
                if now >= due:
                    del subscription.removals[name]

    def _routes_are_current(self) -> bool:
        routing = [self.subscriptions[kind] for kind in _USE_CLUSTERS if kind in self.subscriptions]
        # After a rejection the proxy keeps its older listener or table, and either can name any cluster.
        return all(self._is_current(subscription) and not subscription.rejected for subscription in routing)

    def _flush(self, kind: ResourceType, now: float) -> Response | None:
        subscription = self.subscriptions[kind]
        if kind in _USE_CLUSTERS and self._routable is None:
            return None
        if subscription.pending and now < subscription.pending[-1].sent_at + _PATIENCE.get(kind, math.inf):
            return None
        is_spaced = kind is ECDS and subscription.lacks_only_updates(POD_ADDRESSES)
        if is_spaced and now < self._pod_addresses_due:
            return None
        response = subscription.flush(self._next_nonce(), now, self._earlier_endpoints() if kind is EDS else ())
        if response and is_spaced:
            size = sum(len(part) for resource in response.resources for part in resource.parts)
            self._pod_addresses_due = now + size / POD_ADDRESS_BYTES_A_SECOND
        if response and kind is CDS:
            sent = subscription.pending[-1]
            sent.snapshot = self.snapshot
            if endpoints := self.subscriptions.get(EDS):
                # A changed cluster warms until it is sent its endpoints, even if they are the same.
                endpoints.resend({resource.name for resource in response.resources}.intersection(sent.names))
        return response

    def _earlier_endpoints(self) -> list[View]:
        """The endpoints of each snapshot whose clusters are unacknowledged. Routes may yet come from any of those."""
        pending = self.subscriptions[CDS].pending if CDS in self.subscriptions else []
        return [response.snapshot[EDS] for response in reversed(pending) if response.snapshot]
