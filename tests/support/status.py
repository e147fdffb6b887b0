"""A replica's status tracking, with the real compiler and sessions and a clock that tests move."""

from controlplane.config.kinds import is_security_policy, kind_of
from controlplane.sources.stored import stored
from controlplane.status.conditions import LIVE
from controlplane.status.proxy_acks import ProxyAcks
from controlplane.status.replicas import ReplicaRecord, tag
from controlplane.status.tracker import PATIENCE_SECONDS, StatusTracker
from controlplane.xds.messages import decode_request
from controlplane.xds.progress import Drains, Progress
from controlplane.xds.resources import CDS, LDS, RDS
from controlplane.xds.session import Session
from tests.support.compiled import Compiled, parsed
from tests.support.objects import service
from tests.support.xds_stream import request


class Client:
    """It answers only when told to."""

    def __init__(self, replica, proxy):
        self.replica, self.proxy = replica, proxy
        self.config = replica.compiled.compiler.watch(proxy, self._take_change)
        self.session = Session(self.config.value, True)
        self.progress = Progress(
            self.session, self.config.value, self.config.serial, replica.now, Drains(0, is_security_policy)
        )
        for kind, names in ((CDS, []), (LDS, []), (RDS, ["9080", "http.80"])):
            self._send(kind, resource_names_subscribe=names)

    def _take_change(self):
        self.progress.expect(self.config.value, self.config.serial, self.config.causes)
        self._poll()

    def _poll(self):
        self.session.snapshot, self.session.serial = self.config.value, self.config.serial
        self.session.poll(self.replica.now)

    def _send(self, kind, **fields):
        self.progress.receive(decode_request(request(kind, **fields), True), self.replica.now)
        self._poll()

    def answer(self, rejecting=None, reason=""):
        while owed := [(kind, each.pending[0]) for kind, each in self.session.subscriptions.items() if each.pending]:
            kind, sent = owed[0]
            self._send(kind, response_nonce=sent.nonce, error_detail={"message": reason} if kind is rejecting else None)


class Replica:
    def __init__(self):
        self.compiled = Compiled(service("reviews", "10.96.0.20"), service("ratings", "10.96.0.30"))
        self.tracker, self.clients, self.now, self.version = StatusTracker(self.compiled.compiler), [], 0, 0

    def connect(self, proxy, answers=True):
        self.clients.append(client := Client(self, proxy))
        if answers:
            client.answer()
        return client

    def apply(self, manifest, is_compiled=True):
        self.version += 1
        manifest["metadata"] |= {"generation": self.version, "resourceVersion": str(self.version)}
        key = parsed(manifest).key
        if (kind := kind_of(key)).has_status:
            self.tracker.observe(key, stored(kind, "", manifest), self.now)
        self.tracker.committed(self.compiled.apply(*[manifest] * is_compiled), self.now)
        return key

    def collect_acks(self, *others):
        self.now += PATIENCE_SECONDS / 2
        unsettled = dict(self.tracker.unsettled)
        acks = ProxyAcks(self.compiled.compiler, unsettled, self.now)
        for client in self.clients:
            acks.add(client)
        lags = acks.lags(self.tracker.objects)
        self.record = ReplicaRecord(
            "own", dict(self.tracker.seen), {tag(k): v for k, v in lags.items()}, self.tracker.obstacles
        )
        self.tracker.learn([self.record, *others], self.now)
        self.tracker.note_acks(unsettled, lags)

    def conditions(self, key, *others):
        for _ in range(2):
            self.collect_acks(*others)
            self.tracker.conditions(key, self.now - PATIENCE_SECONDS)
        return self.tracker.conditions(key, self.now)

    def programmed(self, key, *others):
        condition = self.conditions(key, *others)[-1]
        return condition == LIVE or condition.message
