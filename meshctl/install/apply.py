"""Applying a plan, and waiting until it works."""

import time
from collections.abc import Callable, Sequence

from meshctl.errors import CommandError
from meshctl.install import readiness
from meshctl.install.objects import CRD, WEBHOOK_KINDS, Ref
from meshctl.kube import Cluster, Object

Progress = Callable[[str], None]

# Server-side apply leaves alone what others have set, such as the webhook's caBundle and a Service's node ports.
_APPLY = "?fieldManager=meshctl-install&force=true"
_POLL_SECONDS = 0.5


def install(cluster: Cluster, manifests: Sequence[Object], timeout: int, say: Progress) -> None:
    """A timeout of 0 applies everything and waits for nothing."""
    deadline = time.monotonic() + timeout
    # The webhook refuses pods while nothing answers it, so a control plane that cannot start must not get one.
    split = next(index for index, each in enumerate(manifests) if each["kind"] in WEBHOOK_KINDS)
    for stage in (manifests[:split], manifests[split:]):
        for manifest in stage:
            say(f"{Ref.to(manifest)}: {_apply(cluster, manifest)}")
        for ref in map(Ref.to, stage):
            if timeout and ref.kind in readiness.KINDS:
                _wait(cluster, ref, deadline, say)


def _apply(cluster: Cluster, manifest: Object) -> str:
    ref = Ref.to(manifest)
    before = ref.find(cluster)
    after = cluster.write("PATCH", ref.path + _APPLY, manifest, f"apply {ref}", "application/apply-patch+yaml")
    if ref.kind in WEBHOOK_KINDS:
        after = _drop_other_webhooks(cluster, manifest, after)
    if before is None:
        return "created"
    return "unchanged" if _revision(before) == _revision(after) else "updated"


def _revision(resource: Object) -> object:
    """A generation, where the kind has one, does not count changes of status."""
    return resource["metadata"].get("generation") or resource["metadata"]["resourceVersion"]


def _drop_other_webhooks(cluster: Cluster, wanted: Object, live: Object) -> Object:
    """Applying does not remove entries that kubectl made, and beside Istio those would claim its namespaces."""
    extra = {each["name"] for each in live["webhooks"]} - {each["name"] for each in wanted["webhooks"]}
    if not extra:
        return live
    ref = Ref.to(wanted)
    patch = {"webhooks": [{"name": name, "$patch": "delete"} for name in sorted(extra)]}
    return cluster.write("PATCH", ref.path, patch, f"update {ref}", "application/strategic-merge-patch+json")


def _wait(cluster: Cluster, ref: Ref, deadline: float, say: Progress) -> None:
    said = None
    while obstacle := readiness.obstacle(cluster, ref):
        if time.monotonic() > deadline:
            raise CommandError(f"timed out waiting for {ref}: {obstacle}")
        if obstacle != said:
            say(f"Waiting for {ref}: {obstacle}")
            said = obstacle
        time.sleep(_POLL_SECONDS)
    if ref.kind != CRD:
        say(f"{ref}: ready")
