"""Keeps each managed Gateway's objects as its plan has them. It runs on the replica that holds the Lease."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from typing import NamedTuple

import msgspec

from controlplane.config.diagnostics import Report
from controlplane.config.gatewayapi.parameters import DEPLOYMENT, part_of
from controlplane.config.keys import KUBERNETES_GATEWAY, ObjectKey
from controlplane.config.kinds import Changes, built_in_kind
from controlplane.config.meta import Meta
from controlplane.deployments.manifests import KINDS, MANAGED, manifests
from controlplane.deployments.plans import Plan, plans
from controlplane.errors import UserError
from controlplane.incremental import Database
from controlplane.injection import NamespaceDefaults, Template
from controlplane.kube.api import APPLY, MERGE, ApiError, Object, api_path, reason_of, status_of
from controlplane.kube.client import API_FAILURES
from controlplane.sources.kubernetes import KubernetesSource
from controlplane.translate.frontends.gatewayapi.infrastructure import NAME_LABEL, Infrastructure

log = logging.getLogger(__name__)

FIELD_MANAGER = "meshctl"
GATEWAYS_AT_ONCE = 4
PAUSE_SECONDS = 0.2  # Between passes, so that a controller which undoes our writes costs little.
RETRY_SECONDS = 5.0


class _Seen(NamedTuple):
    """An object with our label. `content` is a hash of all that an edit can change."""

    gateway: ObjectKey
    uid: str
    owners: frozenset[str]
    content: int
    pod_failure: str


def _seen(meta: Meta, raw: Object, _report: Report) -> _Seen:
    metadata = raw["metadata"]
    conditions = part_of(raw, "status").get("conditions") or ()
    refusals = (entry.get("message", "") for entry in conditions if entry["type"] == "ReplicaFailure")
    gateway = KUBERNETES_GATEWAY.key(meta.namespace, metadata["labels"].get(NAME_LABEL, ""))
    return _Seen(gateway, metadata["uid"], _owners(raw), _content(raw), next(refusals, ""))


def _owners(raw: Object) -> frozenset[str]:
    return frozenset(owner["uid"] for owner in raw["metadata"].get("ownerReferences", ()))


def _content(raw: Object) -> int:
    marks = [raw["metadata"].get(name) for name in ("uid", "labels", "annotations", "ownerReferences")]
    return hash(msgspec.json.encode([marks, raw.get("spec"), raw.get("automountServiceAccountToken")], order="sorted"))


_SELECTOR = ",".join(map("=".join, MANAGED.items()))
_WATCHED = {
    kind: built_in_kind(kind, _seen, versions=(version,), label_selector=_SELECTOR) for kind, version in KINDS.values()
}


def _path(key: ObjectKey) -> str:
    kind = _WATCHED[key.group_kind]
    return api_path(kind.group, kind.plural, key.namespace, key.name, kind.versions[0])


def _is_own(live: Object, wanted: Infrastructure) -> bool:
    """Whether it was made for this Gateway. One that was restored from a backup has only its labels to show that."""
    labels = MANAGED | {NAME_LABEL: wanted.gateway.name}
    return wanted.uid in _owners(live) or labels.items() <= part_of(live, "metadata", "labels").items()


def _handed_over(live: Object, uid: str) -> list[Object] | None:
    """`managedFields` in which the fields of the Gateway's last controller, such as Istio, are ours to remove."""
    entries: list[Object] = live["metadata"].get("managedFields", [])
    applied = [entry for entry in entries if entry["operation"] == "Apply" and not entry.get("subresource")]
    if any(entry["manager"] == FIELD_MANAGER for entry in applied):
        return None
    for maker in applied:
        if f'k:{{"uid":"{uid}"}}' in part_of(maker, "fieldsV1", "f:metadata", "f:ownerReferences"):
            return [entry | {"manager": FIELD_MANAGER} if entry is maker else entry for entry in entries]
    return None


class Deployer:
    """Applies a Gateway's objects whenever its plan or one of them changes. Kubernetes deletes them with it."""

    def __init__(self, source: KubernetesSource, db: Database, template: Template) -> None:
        self._failures: dict[ObjectKey, str] = {}
        self._source, self._client, self._db, self._template = source, source.client, db, template
        self._changed = asyncio.Event()
        self._due: set[ObjectKey] = set()
        self._owned = defaultdict[ObjectKey, dict[ObjectKey, _Seen]](dict)  # By Gateway.
        self._gateway_of: dict[ObjectKey, ObjectKey] = {}
        self._applied: dict[ObjectKey, tuple[int, int]] = {}  # Hashes of the manifest, and of what came of it.

    def undeployed(self) -> dict[str, str]:
        """Why each Gateway's objects are not as planned, by its NAMESPACE/NAME. Only the leader knows of any."""
        return {f"{key.namespace}/{key.name}": failure for key, failure in self._failures.items()}

    async def run(self) -> None:
        try:
            with contextlib.closing(self._db.watch(self._changed.set, plans)) as current:
                while current.has_failed or not current.value:  # A cluster with no Gateway costs no watches.
                    await self._changed.wait()
                    self._changed.clear()
                await self._source.has_named_objects()  # A class's defaults may keep a load balancer internal.
                async with asyncio.TaskGroup() as tasks:
                    source = KubernetesSource(self._client, [*_WATCHED.values()])
                    tasks.create_task(source.run(self._note, lambda: None))
                    tasks.create_task(self._retry())
                    done: dict[ObjectKey, Plan] = {}
                    while True:
                        self._changed.clear()
                        before, done = done, current.value
                        self._due.update(key for key, plan in done.items() if before.get(key) != plan)
                        await self._pass(done)
                        await asyncio.sleep(PAUSE_SECONDS)
                        await self._changed.wait()
        finally:
            for state in (self._failures, self._owned, self._gateway_of, self._applied):
                state.clear()

    async def _retry(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            if self._failures:
                self._due.update(self._failures)
                self._changed.set()

    def _note(self, changes: Changes) -> None:
        for key, parsed in changes.items():
            now, before = parsed.value if parsed and isinstance(parsed.value, _Seen) else None, None
            if gateway := self._gateway_of.pop(key, None):
                before = self._owned[gateway].pop(key)
                if not self._owned[gateway]:
                    del self._owned[gateway]
            if now:
                self._gateway_of[key], self._owned[now.gateway][key] = now.gateway, now
            else:
                self._applied.pop(key, None)
            if now != before:
                self._due.update(seen.gateway for seen in (before, now) if seen)
                self._changed.set()

    async def _pass(self, current: dict[ObjectKey, Plan]) -> None:
        async def work() -> None:
            while due:
                key = due.pop()
                self._record(key, await self._attempt(key, current[key]))

        due, self._due = self._due & current.keys(), set()
        for key in self._failures.keys() - current.keys():
            del self._failures[key]
        await asyncio.gather(*(work() for _ in range(GATEWAYS_AT_ONCE)))

    def _record(self, key: ObjectKey, failure: str) -> None:
        if self._failures.pop(key, "") != failure and failure:
            log.warning("cannot deploy a Gateway's proxies; retrying", extra={"object": str(key), "error": failure})
        if failure:
            self._failures[key] = failure

    async def _attempt(self, key: ObjectKey, plan: Plan) -> str:
        """Returns what went wrong."""
        try:
            kept = await self._deploy(plan.wanted, plan.namespace) if plan.wanted else set()
            owned = dict(self._owned.get(key, ()))
            for surplus in owned.keys() - kept:
                if plan.uid in owned[surplus].owners:
                    await self._send("DELETE", surplus, {"preconditions": {"uid": owned[surplus].uid}})
        except API_FAILURES as error:
            if status_of(error) != 409:
                return reason_of(error)
            self._due.add(key)  # Somebody has written since we read.
            self._changed.set()
            return self._failures.get(key, "")
        except Exception:  # Proxies must be served whatever goes wrong here.
            log.exception("a bug raised while deploying a Gateway", extra={"object": str(key)})
            return "a bug in meshctl; the log of its leader has more"
        return next((seen.pod_failure for own, seen in owned.items() if own in kept and seen.pod_failure), "")

    async def _deploy(self, wanted: Infrastructure, namespace: NamespaceDefaults) -> set[ObjectKey]:
        """Nothing is written if any name is taken: pods would run as another's account, or join another's Service."""
        keys = {entry: KINDS[entry][0].key(wanted.gateway.namespace, wanted.name) for entry in wanted.patches}
        live = {entry: await self._send("GET", keys[entry]) for entry in KINDS if entry in keys}
        for entry, found in live.items():
            if found and not _is_own(found, wanted):
                hint = "delete it, or give the Gateway another name"
                raise UserError(f"{keys[entry]} exists, and was not made for this Gateway (hint: {hint})")
        selector = part_of(live[DEPLOYMENT], "spec", "selector", "matchLabels")
        for entry, manifest in manifests(wanted, self._template, namespace, selector).items():
            await self._apply(keys[entry], manifest, live[entry], wanted.uid)
        return set(keys.values())

    async def _apply(self, key: ObjectKey, manifest: Object, live: Object, owner: str) -> None:
        digest, query = hash(msgspec.json.encode(manifest, order="sorted")), f"?fieldManager={FIELD_MANAGER}"
        if live:
            if self._applied.get(key) == (digest, _content(live)):
                return
            if managers := _handed_over(live, owner):
                body = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managers}}
                await self._send("PATCH", key, body, MERGE)
            manifest = manifest | {"metadata": manifest["metadata"] | {"uid": live["metadata"]["uid"]}}
            query += "&force=true"
        self._applied[key] = digest, _content(await self._send("PATCH", key, manifest, APPLY, query))

    async def _send(self, method: str, key: ObjectKey, body: object = None, patch: str = "", query: str = "") -> Object:
        """Empty if there is no object to get or to delete."""
        try:
            return await self._client.send(method, _path(key) + query, body, patch)
        except ApiError as error:
            if error.status == 404 and method != "PATCH":
                return {}
            if error.status == 409:
                raise
            raise UserError(f"Kubernetes refuses {key}: {error.body.get('message') or error}") from None
