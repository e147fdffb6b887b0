"""Answers the trace form, and finds the traced path in the graph."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from controlplane.config.keys import GATEWAY, KUBERNETES_GATEWAY, LISTENER_SET
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.explain.gateways import is_balanced
from meshctl.errors import CommandError
from meshctl.inputs.mesh import pod_name
from meshctl.tools.dashboard.graph import GraphNode, MeshView, NodeKind
from meshctl.tools.dashboard.rules import Place, place_of_cluster
from meshctl.tools.trace.output import as_document
from meshctl.tools.trace.request import parse_header, parse_request
from meshctl.tools.trace.result import Step
from meshctl.tools.trace.tracer import find_caller, trace

_CLUSTER = re.compile(r"outbound\|\S+|\b(Passthrough|BlackHole)Cluster|\bInvalidBackend")
_PARENTS = (GATEWAY, KUBERNETES_GATEWAY, LISTENER_SET)
_MOST_PODS_TRIED = 10


class Form(msgspec.Struct, forbid_unknown_fields=True):
    """The trace form. No `caller` is a client outside the mesh. `headers` has one on each line."""

    url: str
    caller: str = ""
    method: str = "GET"
    headers: str = ""


def answer(view: MeshView, form: Form) -> dict[str, object]:
    """What `meshctl trace -o json` prints, with the `places` that the request passes and its `hops` between them."""
    headers = [parse_header(line.strip()) for line in form.headers.split("\n") if line.strip()]
    with view.lock:
        caller = _caller(view, form.caller.strip())
        request = parse_request(_url(view, form.url.strip(), caller), form.method.strip(), headers)
        result = trace(view.mesh, caller, request)
    homes = {pod_name(pod.pod): pod.place for pod in view.pods}
    path, start = _Path(view.nodes), homes[pod_name(caller)] if isinstance(caller, Pod) else None
    path.follow(result.steps, path.go(None, start) if start else None)
    # With no sidecar at the caller, there is no cluster to go by.
    if not path.hops:
        start = next(iter(path.places), None) if request.is_udp else start
        for reached in filter(None, (outcome.pod for outcome in result.outcomes)):
            path.go(start, homes[reached])
    return as_document(result) | {"title": result.title, "places": list(path.places), "hops": list(path.hops)}


def _cards_named(view: MeshView, text: str) -> list[GraphNode]:
    name = text.lower()
    return [node for node in view.nodes.values() if name in (node.id, node.name, f"{node.name}.{node.namespace}")]


def _caller(view: MeshView, text: str) -> Pod | Node | None:
    """What `--from` takes, or else a pod of the card with this name."""
    try:
        return find_caller(view.mesh, text or None)
    except CommandError:
        if not (cards := _cards_named(view, text)):
            raise
    names = sorted({f"{card.name}.{card.namespace}" for card in cards})
    if len(names) > 1:
        raise CommandError(f"{text!r} is in several namespaces; write {names[0]} for example")
    if pods := [view.mesh.find_pod(name) for card in cards for name in card.pods[:_MOST_PODS_TRIED]]:
        return min(pods, key=lambda pod: (pod.is_terminating, not pod.is_ready))
    if any(card.kind is NodeKind.GATEWAY for card in cards):
        return None  # A request from a gateway is one that arrives there.
    raise CommandError(f"there is no running pod of {names[0]} to call from")


def _url(view: MeshView, text: str, caller: Pod | Node | None) -> str:
    """A card's name with no scheme and no port stands for the card's own address."""
    name, _, path = text.partition("/")
    cards = [card for card in _cards_named(view, name) if card.url and not (caller and card.kind is NodeKind.GATEWAY)]
    cards = [card for card in cards if isinstance(caller, Pod) and card.namespace == caller.key.namespace] or cards
    if len(cards) != 1:
        return text
    return f"{cards[0].url.removesuffix('/')}/{path}" if path else cards[0].url


class _Path:
    def __init__(self, nodes: Mapping[str, GraphNode]) -> None:
        self._nodes = nodes
        gateways = [node for node in nodes.values() if node.kind is NodeKind.GATEWAY]
        self._gateways = {
            key: node.id for node in gateways for key in node.objects if key.group_kind in _PARENTS or is_balanced(key)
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
