"""Carries out a plan, and waits until what it applied is ready."""

import time
from collections.abc import Callable, Iterable, Iterator

from controlplane.kube.api import MERGE, STRATEGIC_MERGE, Object
from meshctl.errors import CommandError
from meshctl.install import installed, objects
from meshctl.install.edits import with_changed_values, without_removed_values
from meshctl.install.objects import CRD, FIELD_MANAGER, WEBHOOK_KINDS, Ref
from meshctl.install.plan import InstallPlan
from meshctl.kube import ForbiddenError, KubeCluster, RefusedError

ReportProgress = Callable[[str], None]
_Change = tuple[Object, Object]  # As in InstallPlan.changes.

_POLL_SECONDS = 0.5
_SHUTDOWN_SECONDS = 10  # Twice a replica's preStop hook. One that stays longer is on a node that is down.


def install(cluster: KubeCluster, plan: InstallPlan, timeout: int, report: ReportProgress) -> None:
    """Applies the manifests, waits until they are ready, and deletes the unwanted. A timeout of 0 does not wait."""
    manifests, deadline = plan.manifests, time.monotonic() + timeout
    contested = _try(cluster, plan)
    previous = installed.values_config_map(plan.choice.namespace, plan.previous, installed.PREVIOUS_VALUES)
    if any(ref.kind != "ConfigMap" for ref in plan.changes):  # The settings are written before anything can time out.
        apply(cluster, previous)
    # The webhook refuses pods while nothing answers it, so a control plane that cannot start must not get one.
    split = next(index for index, manifest in enumerate(manifests) if manifest["kind"] in WEBHOOK_KINDS)
    for stage in (manifests[:split], manifests[split:]):
        for manifest in stage:
            ref = Ref.to(manifest)
            report(f"{ref}: {_update(cluster, manifest, plan.changes.get(ref), is_contested=ref in contested)}")
        for ref in map(Ref.to, stage):
            if timeout and ref.kind in objects.KINDS_WITH_READINESS:
                _wait(cluster, ref, deadline, report)
    _wait_for_old_replicas(cluster, plan.choice.namespace, min(deadline, time.monotonic() + _SHUTDOWN_SECONDS), report)
    for line in delete(cluster, plan.unwanted):
        report(line)
    cluster.delete(Ref.to(previous).path, str(Ref.to(previous)))


def _try(cluster: KubeCluster, plan: InstallPlan) -> set[Ref]:
    """Has the API server judge what the values went into, since only it knows all of Kubernetes' rules.

    Returns the objects whose change of values cannot be applied, but can be patched. Applying leaves what kubectl has
    set too, so a port with a new number would be there twice.
    """
    namespaces = {namespace["metadata"]["name"] for namespace in objects.list_all(cluster, "Namespace")}
    contested = set()
    for manifest in plan.manifests:
        if (ref := Ref.to(manifest)).kind in objects.KINDS_WITH_VALUES:
            # A namespace that is yet to be made would refuse everything.
            home = {} if ref.namespace in namespaces else {"namespace": "default"}
            try:
                apply(cluster, manifest | {"metadata": manifest["metadata"] | home}, f"apply {ref}", dry_run=True)
            except RefusedError as error:
                if isinstance(error, ForbiddenError) or not (ref in plan.changes and (live := ref.find(cluster))):
                    raise
                _patch(cluster, live, _changed(live, plan.changes[ref]), dry_run=True)
                contested.add(ref)
    return contested


def _changed(live: Object, change: _Change) -> Object:
    return _with_replicas(with_changed_values("", change[0], live, change[1]), live)


def _with_replicas(manifest: Object, live: Object | None) -> Object:
    """Leaving them out would reset them to 1 if we had set them, as before an autoscaler was turned on."""
    if live and live["kind"] == "Deployment":
        return manifest | {"spec": {"replicas": live["spec"]["replicas"]} | manifest["spec"]}
    return manifest


def _patch(cluster: KubeCluster, live: Object, wanted: Object, *, dry_run: bool = False) -> Object:
    """Sends only the difference. An update would conflict with the status that a controller has written meanwhile."""
    ref = Ref.to(live)
    path = f"{ref.path}?fieldManager={FIELD_MANAGER}{'&dryRun=All' * dry_run}"
    return cluster.write("PATCH", path, _difference(live, wanted), f"update {ref}", MERGE)


def _difference(live: Object, wanted: Object) -> Object:
    return dict.fromkeys(live.keys() - wanted.keys()) | {
        key: _difference(live[key], value) if isinstance(value, dict) and isinstance(live.get(key), dict) else value
        for key, value in wanted.items()
        if value != live.get(key)
    }


def apply(cluster: KubeCluster, manifest: Object, action: str = "", *, dry_run: bool = False) -> Object:
    """Server-side apply leaves alone what others have set, such as a webhook's caBundle and a Service's node ports."""
    ref = Ref.to(manifest)
    path = f"{ref.path}?fieldManager={FIELD_MANAGER}&force=true{'&dryRun=All' * dry_run}"
    return cluster.write("PATCH", path, manifest, action or f"apply {ref}", "application/apply-patch+yaml")


def _update(cluster: KubeCluster, manifest: Object, change: _Change | None, *, is_contested: bool) -> str:
    ref = Ref.to(manifest)
    before = ref.find(cluster)
    if before and change and is_contested:
        _patch(cluster, before, _changed(before, change))
    after = apply(cluster, _with_replicas(manifest, before))
    if ref.kind in WEBHOOK_KINDS:
        after = _drop_other_webhooks(cluster, manifest, after)
    elif change and (rest := without_removed_values(after, *change)) != after:  # kubectl had set those fields too.
        after = _patch(cluster, after, rest)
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


def _wait_for_old_replicas(cluster: KubeCluster, namespace: str, deadline: float, report: ReportProgress) -> None:
    """A replica that is shutting down still answers the webhook for a moment, and injects pods by the old values."""
    for pod in objects.find_replicas(cluster, namespace):
        if "deletionTimestamp" in pod["metadata"] and time.monotonic() < deadline:
            ref = Ref("Pod", pod["metadata"]["name"], namespace)
            report(f"Waiting for {ref}: it is shutting down")
            while ref.find(cluster) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)


def delete(cluster: KubeCluster, refs: Iterable[Ref]) -> Iterator[str]:
    for ref in refs:
        if cluster.delete(ref.path, str(ref)):
            yield f"{ref}: deleted"
