"""Answers the trace form, and finds the trace's path in the graph."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from controlplane.config.keys import GATEWAY, INGRESS
from controlplane.config.kubernetes.pod import Pod
from meshctl.inputs.mesh import pod_name
from meshctl.tools.dashboard.graph import GraphNode, MeshView, NodeKind
from meshctl.tools.dashboard.places import Place, place_of_cluster
from meshctl.tools.trace.output import as_document
from meshctl.tools.trace.request import parse_header, parse_request
from meshctl.tools.trace.result import Step
from meshctl.tools.trace.tracer import find_caller, trace

_CLUSTER = re.compile(r"outbound\|\S+|\b(Passthrough|BlackHole)Cluster")


class Form(msgspec.Struct, forbid_unknown_fields=True):
    """The trace form. No `caller` is a client outside the mesh. `headers` has one on each line."""

    url: str
    caller: str = ""
    method: str = "GET"
    headers: str = ""


def answer(view: MeshView, form: Form) -> dict[str, object]:
    """What `meshctl trace -o json` prints, with the `places` that the request passes and its `hops` between them."""
    headers = [parse_header(line.strip()) for line in form.headers.split("\n") if line.strip()]
    request = parse_request(form.url.strip(), form.method.strip(), headers)
    with view.lock:
        caller = find_caller(view.mesh, form.caller.strip() or None)
        result = trace(view.mesh, caller, request)
    homes = {pod_name(pod.pod): pod.place for pod in view.pods}
    path, start = _Path(view.nodes), homes[pod_name(caller)] if isinstance(caller, Pod) else None
    path.follow(result.steps, path.go(None, start) if start else None)
    # With no sidecar at the caller, there is no cluster to go by.
    if not path.hops:
        for reached in filter(None, (outcome.pod for outcome in result.outcomes)):
            path.go(start, homes[reached])
    return as_document(result) | {"places": list(path.places), "hops": list(path.hops)}


class _Path:
    def __init__(self, nodes: Mapping[str, GraphNode]) -> None:
        self._nodes = nodes
        gateways = [node for node in nodes.values() if node.kind is NodeKind.GATEWAY]
        self._gateways = {
            key: node.id for node in gateways for key in node.objects if key.group_kind in (GATEWAY, INGRESS)
        }
        self.places: dict[Place, None] = {}
        self.hops: dict[tuple[Place, Place], None] = {}

    def go(self, start: Place | None, end: Place) -> Place:
        self.places[end] = None
        if start and start != end:
            self.hops[start, end] = None
        return end

    def follow(self, steps: Sequence[Step], at: Place | None, called: Place | None = None) -> None:
        """Adds the steps' places. `called` is the host whose rules are being tried, which may lead to another."""
        for step in steps:
            here, next_called = self._take(step, at, called)
            self.follow(step.steps, here, next_called)
            if not step.steps:
                at, called = here, next_called
        if called and steps and not steps[-1].steps:
            self.go(at, called)

    def _take(self, step: Step, at: Place | None, called: Place | None) -> tuple[Place | None, Place | None]:
        if at is None:
            gateways = (self._gateways.get(source.key) for source in step.sources)
            at = next((self.go(None, Place(gateway)) for gateway in gateways if gateway), None)
        if step.stage == "host" and at and self._nodes[at.node].kind is not NodeKind.GATEWAY:
            host = step.text.partition(":")[0]
            return at, Place(host) if host in self._nodes else None
        if step.stage == "backend" and (host := step.text.partition(":")[0]) in self._nodes:
            return self.go(at, Place(host)), None
        named = _CLUSTER.search(step.text) if step.stage == "cluster" else None
        if named and (end := place_of_cluster(named[0])).node in self._nodes:
            return self.go(self.go(at, called) if called and called.node != end.node else at, end), None
        return at, called
