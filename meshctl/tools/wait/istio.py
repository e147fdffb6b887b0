"""Whether one of Istio's objects, or a RateLimit, is live."""

from controlplane.config.istio.authorization_policy import DRY_RUN, is_marked_dry_run
from controlplane.config.keys import AUTHORIZATION_POLICY
from controlplane.config.kubernetes.reported import ACCEPTED, PROGRAMMED, REJECTED, RESOLVED_REFS
from controlplane.kube.api import Object
from controlplane.status.conditions import LIVE_AS_DRY_RUN, NO_PROXY, StoredStatus
from meshctl.tools.wait.rollout import RolloutState, RolloutStatus, lines, unreported
from meshctl.tools.wait.targets import WaitTarget

_STATES = {REJECTED: RolloutState.REJECTED, NO_PROXY: RolloutState.NOT_ENFORCED}


def rollout_status(target: WaitTarget, resource: Object) -> RolloutStatus:
    status, generation = StoredStatus(resource.get("status")), resource["metadata"]["generation"]
    accepted, resolved, programmed = (status.get(name, generation) for name in (ACCEPTED, RESOLVED_REFS, PROGRAMMED))
    if accepted and accepted.status == "False":
        return RolloutStatus(RolloutState.NOT_ACCEPTED, lines(accepted))
    if programmed is None:
        return unreported(generation)
    if programmed.status == "True":
        is_dry_run = target.kind.group_kind == AUTHORIZATION_POLICY and is_marked_dry_run(resource)
        if is_dry_run != (programmed == LIVE_AS_DRY_RUN):
            return RolloutStatus(RolloutState.PENDING, [f"no control plane has reported on the change to {DRY_RUN}"])
        return RolloutStatus(RolloutState.LIVE, lines(accepted, resolved, programmed if is_dry_run else None))
    return RolloutStatus(_STATES.get(programmed.reason, RolloutState.PENDING), lines(programmed), may_change=True)
