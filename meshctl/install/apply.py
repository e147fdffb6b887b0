"""Applying a plan, and waiting until it works."""

import time
from collections.abc import Callable, Sequence

from controlplane.kube.api import STRATEGIC_MERGE, Object
from meshctl.errors import CommandError
from meshctl.install.objects import CRD, WEBHOOK_KINDS, Ref
from meshctl.install.state import KINDS_WITH_READINESS, why_not_ready
from meshctl.kube import KubeCluster

ReportProgress = Callable[[str], None]

# Server-side apply leaves alone what others have set, such as the webhook's caBundle and a Service's node ports.
_APPLY = "?fieldManager=meshctl-install&force=true"
_POLL_SECONDS = 0.5


def install(cluster: KubeCluster, manifests: Sequence[Object], timeout: int, report: ReportProgress) -> None:
    """Applies the manifests and waits until they are ready. A timeout of 0 does not wait."""
    deadline = time.monotonic() + timeout
    # The webhook refuses pods while nothing answers it, so a control plane that cannot start must not get one.
    split = next(index for index, manifest in enumerate(manifests) if manifest["kind"] in WEBHOOK_KINDS)
    for stage in (manifests[:split], manifests[split:]):
        for manifest in stage:
            report(f"{Ref.to(manifest)}: {_apply(cluster, manifest)}")
        for ref in map(Ref.to, stage):
            if timeout and ref.kind in KINDS_WITH_READINESS:
                _wait(cluster, ref, deadline, report)


def _apply(cluster: KubeCluster, manifest: Object) -> str:
    ref = Ref.to(manifest)
    before = ref.find(cluster)
    after = cluster.write("PATCH", ref.path + _APPLY, manifest, f"apply {ref}", "application/apply-patch+yaml")
    if ref.kind in WEBHOOK_KINDS:
        after = _drop_other_webhooks(cluster, manifest, after)
    if before is None:
        return "created"
    return "unchanged" if _revision(before) == _revision(after) else "updated"


def _revision(resource: Object) -> object:
    """The generation where the kind has one, since that does not count changes of status."""
    return resource["metadata"].get("generation") or resource["metadata"]["resourceVersion"]


def _drop_other_webhooks(cluster: KubeCluster, wanted: Object, live: Object) -> Object:
    """Removes entries that kubectl made. Applying leaves them, and beside Istio they would claim its namespaces."""
    extra = {webhook["name"] for webhook in live["webhooks"]} - {webhook["name"] for webhook in wanted["webhooks"]}
    if not extra:
        return live
    ref = Ref.to(wanted)
    patch = {"webhooks": [{"name": name, "$patch": "delete"} for name in sorted(extra)]}
    return cluster.write("PATCH", ref.path, patch, f"update {ref}", STRATEGIC_MERGE)


def _wait(cluster: KubeCluster, ref: Ref, deadline: float, report: ReportProgress) -> None:
    reported = None
    while reason := why_not_ready(cluster, ref):
        if time.monotonic() > deadline:
            raise CommandError(f"timed out waiting for {ref}: {reason}")
        if reason != reported:
            report(f"Waiting for {ref}: {reason}")
            reported = reason
        time.sleep(_POLL_SECONDS)
    if ref.kind != CRD:
        report(f"{ref}: ready")
