"""The steps and outcomes of a trace, and how partial traces are joined."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.route_set import HttpRule
from controlplane.explain.services import labels_as_caller
from controlplane.model.proxy import Proxy, Scope
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.rendered import Rendered
from meshctl.inputs.source import Source
from meshctl.output.terminal import some
from meshctl.tools.trace.request import Flow


class Mark(StrEnum):
    TAKEN = "taken"
    MISSED = "missed"
    FAILED = "failed"
    NOTE = "note"


class Ending(StrEnum):
    DELIVERED = "delivered"  # To the application in a pod.
    LEFT = "left"  # For an address or a name that is no pod's.
    ANSWERED = "answered"  # By a proxy.
    CLOSED = "closed"  # With no HTTP answer.


class Step(NamedTuple):
    """One line of a trace. `steps` follow only for the traffic that takes this one."""

    stage: str
    text: str
    mark: Mark = Mark.TAKEN
    sources: tuple[Source, ...] = ()
    hint: str = ""
    steps: tuple["Step", ...] = ()


class Outcome(NamedTuple):
    """One way for the request to end. `status` is what an HTTP caller sees, if every server answers 200.

    `share` is the part of such requests that ends so, as a fraction. `pod` is NAME.NAMESPACE, and is set only if its
    application gets the request. `host` and `subset` are of the last cluster that a rule chose, and `path` and
    `authority` as they were last sent. `cause` is the step at which a proxy ended the request.
    """

    ending: Ending
    status: int | None
    share: float = 1.0
    pod: str = ""
    address: str = ""
    port: int = 0
    host: str = ""
    subset: str = ""
    path: str = ""
    authority: str = ""
    is_mutual_tls: bool = False
    is_denied: bool = False
    location: str = ""
    cause: Step | None = None

    @property
    def has_failed(self) -> bool:
        return self.cause is not None and self.cause.mark is Mark.FAILED


class Trace(NamedTuple):
    title: str
    steps: tuple[Step, ...]
    outcomes: tuple[Outcome, ...]


class Tail(NamedTuple):
    """The rest of a trace from some point. Its steps name no pod at that point, so that replicas' tails are equal."""

    steps: tuple[Step, ...]
    outcomes: tuple[Outcome, ...]

    def after(self, *steps: Step) -> "Tail":
        return Tail((*steps, *self.steps), self.outcomes)


class Hop(NamedTuple):
    """A proxy that handles the flow. `onward` follows a connection that it opens, by the `rule` if there is one."""

    mesh: CompiledMesh
    pod: Pod
    proxy: Proxy
    is_inbound: bool
    onward: Callable[[Flow], Tail]
    rule: HttpRule | None = None

    @property
    def caller(self) -> Scope:
        """Who calls, as far as rules can tell. A node's proxy does not know the namespace."""
        return Scope(self.proxy.namespace if self.proxy.node is None else "", labels_as_caller(self.mesh.db, self.pod))

    @property
    def config(self) -> Rendered:
        return self.mesh.rendered(self.proxy)


class TraceBranch(NamedTuple):
    step: Step
    weight: float
    tail: Tail


def outcome(flow: Flow, ending: Ending, status: int | None) -> Outcome:
    path, authority = (flow.http.path, flow.http.authority) if flow.http else ("", "")
    return Outcome(ending, status, host=flow.host, subset=flow.subset, path=path, authority=authority)


def ended(flow: Flow, step: Step, status: int | None = None, is_denied: bool = False, location: str = "") -> Tail:
    """A tail of one last step. With no status, the connection is closed."""
    result = outcome(flow, Ending.CLOSED if status is None else Ending.ANSWERED, status)
    return Tail((step,), (result._replace(cause=step, is_denied=is_denied, location=location),))


def failed(
    flow: Flow, stage: str, text: str, hint: str, sources: tuple[Source, ...] = (), status: int | None = None
) -> Tail:
    return ended(flow, Step(stage, text, Mark.FAILED, sources, hint), status)


def percent(share: float) -> str:
    return f"{share * 100:.4g}%"


def forked(branches: Sequence[TraceBranch]) -> Tail:
    """Joins alternatives by their relative weights. A branch with no weight is never taken."""
    branches = [branch for branch in branches if branch.weight]
    if len(branches) == 1:
        return branches[0].tail.after(branches[0].step)
    total = sum(branch.weight for branch in branches)
    steps = (
        step._replace(text=f"{percent(weight / total)} {step.text}", steps=tail.steps)
        for step, weight, tail in branches
    )
    return Tail(tuple(steps), _weighted(branches))


def _weighted(tails: Sequence[tuple[object, float, Tail]]) -> tuple[Outcome, ...]:
    total = sum(weight for _, weight, _ in tails)
    return merged(end._replace(share=end.share * weight / total) for _, weight, tail in tails for end in tail.outcomes)


def merged(outcomes: Iterable[Outcome]) -> tuple[Outcome, ...]:
    shares = defaultdict[Outcome, float](float)
    for result in outcomes:
        shares[result._replace(share=1.0)] += result.share
    return tuple(result._replace(share=share) for result, share in shares.items())


def answered(tail: Tail, status: int) -> Tail:
    """Where a proxy's own connection fails, it answers its client."""
    outcomes = (
        result._replace(ending=Ending.ANSWERED, status=status) if result.status is None else result
        for result in tail.outcomes
    )
    return Tail(tail.steps, merged(outcomes))


def spread(targets: Iterable[tuple[str, float, Tail]]) -> Tail:
    """Joins the tails of endpoints, each with its name and weight. Equal ones are shown once."""
    alike = defaultdict[tuple[Step, ...], list[tuple[str, float, Tail]]](list)
    for target in targets:
        alike[target[2].steps].append(target)
    branches = []
    for steps, group in alike.items():
        total = sum(weight for _, weight, _ in group)
        step = Step("endpoint", some([name for name, _, _ in group]))
        branches.append(TraceBranch(step, total, Tail(steps, _weighted(group))))
    return forked(branches)
