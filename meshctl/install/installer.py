"""Carries out a plan, and waits until what it applied is ready."""

import time
from collections.abc import Callable, Iterable, Iterator

from controlplane.kube.api import STRATEGIC_MERGE, Object
from meshctl.errors import CommandError
from meshctl.install import objects
from meshctl.install.edits import without_removed_values
from meshctl.install.objects import CRD, FIELD_MANAGER, WEBHOOK_KINDS, Ref
from meshctl.install.plan import InstallPlan
from meshctl.kube import KubeCluster

ReportProgress = Callable[[str], None]

_POLL_SECONDS = 0.5


def install(cluster: KubeCluster, plan: InstallPlan, timeout: int, report: ReportProgress) -> None:
    """Applies the manifests, waits until they are ready, and deletes the unwanted. A timeout of 0 does not wait."""
    manifests, deadline = plan.manifests, time.monotonic() + timeout
    _try(cluster, manifests)
    # The webhook refuses pods while nothing answers it, so a control plane that cannot start must not get one.
    split = next(index for index, manifest in enumerate(manifests) if manifest["kind"] in WEBHOOK_KINDS)
    for stage in (manifests[:split], manifests[split:]):
        for manifest in stage:
            report(f"{Ref.to(manifest)}: {_update(cluster, manifest, plan.changes.get(Ref.to(manifest)))}")
        for ref in map(Ref.to, stage):
            if timeout and ref.kind in objects.KINDS_WITH_READINESS:
                _wait(cluster, ref, deadline, report)
    for line in delete(cluster, plan.unwanted):
        report(line)


def _try(cluster: KubeCluster, manifests: list[Object]) -> None:
    """Has the API server judge what the values went into, since only it knows all of Kubernetes' rules."""
    namespaces = {namespace["metadata"]["name"] for namespace in objects.list_all(cluster, "Namespace")}
    for manifest in manifests:
        if (ref := Ref.to(manifest)).kind in objects.KINDS_WITH_VALUES:
            # A namespace that is yet to be made would refuse everything.
            home = {} if ref.namespace in namespaces else {"namespace": "default"}
            apply(cluster, manifest | {"metadata": manifest["metadata"] | home}, f"apply {ref}", dry_run=True)


def apply(cluster: KubeCluster, manifest: Object, action: str = "", *, dry_run: bool = False) -> Object:
    """Server-side apply leaves alone what others have set, such as a webhook's caBundle and a Service's node ports."""
    ref = Ref.to(manifest)
    path = f"{ref.path}?fieldManager={FIELD_MANAGER}&force=true{'&dryRun=All' * dry_run}"
    return cluster.write("PATCH", path, manifest, action or f"apply {ref}", "application/apply-patch+yaml")


def _update(cluster: KubeCluster, manifest: Object, change: tuple[Object, Object] | None) -> str:
    ref = Ref.to(manifest)
    before = ref.find(cluster)
    # Applying would reset it to 1 if we had set it, as before an autoscaler was turned on.
    scale = {"replicas": before["spec"]["replicas"]} if before and ref.kind == "Deployment" else {}
    after = apply(cluster, manifest | {"spec": scale | manifest["spec"]} if scale else manifest)
    if ref.kind in WEBHOOK_KINDS:
        after = _drop_other_webhooks(cluster, manifest, after)
    elif change and (rest := without_removed_values(after, *change)) != after:  # kubectl had set those fields too.
        after = cluster.write("PUT", f"{ref.path}?fieldManager={FIELD_MANAGER}", rest, f"update {ref}")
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
    while reason := objects.why_not_ready(cluster, ref):
        if time.monotonic() > deadline:
            raise CommandError(f"timed out waiting for {ref}: {reason}")
        if reason != reported:
            report(f"Waiting for {ref}: {reason}")
            reported = reason
        time.sleep(_POLL_SECONDS)
    if ref.kind != CRD:
        report(f"{ref}: ready")


def delete(cluster: KubeCluster, refs: Iterable[Ref]) -> Iterator[str]:
    for ref in refs:
        if cluster.delete(ref.path, str(ref)):
            yield f"{ref}: deleted"
