"""Plays a proxy's side of a session, one request at a time."""

from controlplane.xds.messages import Request
from controlplane.xds.resources import CDS, EDS, LDS, RDS, Layer, View
from controlplane.xds.session import Session
from tests.support.model_client import resource, snapshot_of


def config(*clusters, serial=0, endpoints=0):
    """One listener, whose route uses the last cluster."""
    return snapshot_of(
        {
            CDS: [resource(CDS, name, serial) for name in clusters],
            EDS: [resource(EDS, name, endpoints) for name in clusters],
            LDS: [resource(LDS, "l")],
            RDS: [resource(RDS, "r", uses=clusters[-1:])],
        }
    )


def with_layer(snapshot, kind, *resources):
    """The snapshot with only these resources of one type, and its other types untouched."""
    return snapshot | {kind: View((Layer(resources),))}


class Driver:
    """Each call returns what the session sent, as `TYPE name -removed`."""

    def __init__(self, snapshot, delta=True):
        self.session, self.delta, self.now = Session(snapshot, delta), delta, 0
        self.nonces, self.names = {}, {}

    def poll(self):
        lines = []
        for response in self.session.poll(self.now):
            self.nonces[response.kind] = response.nonce
            names = [*(each.name for each in response.resources), *(f"-{name}" for name in response.removed)]
            lines.append(" ".join([response.kind.name, *names]))
        return lines

    def ask(self, kind, *names, **fields):
        self.names[kind] = names or self.names.get(kind, ())
        self.receive(Request(kind.value, names if self.delta else self.names[kind], **fields))
        return self.poll()

    def receive(self, request):
        return self.session.receive(request, self.now)

    def ack(self, kind, error=None):
        return self.ask(kind, nonce=self.nonces[kind], error=error)

    def publish(self, snapshot):
        self.session.snapshot = snapshot
        return self.poll()

    def wait(self):
        self.now = self.session.deadline(self.now)
        return self.poll()

    def start(self, *clusters):
        for kind, names in ((CDS, ()), (EDS, clusters), (LDS, ()), (RDS, ("r",))):
            assert self.ask(kind, *names) and not self.ack(kind)
        return self
