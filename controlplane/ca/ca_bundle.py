"""CA bundles: the mesh's, which is published in every namespace and in the webhooks, and this machine's."""

import asyncio
import base64
import logging
import ssl
from collections.abc import Iterator
from typing import Any

from controlplane.ca.trust import RETRY_SECONDS, CaManager
from controlplane.config.diagnostics import Report
from controlplane.config.keys import CONFIG_MAP, NAMESPACE, GroupKind, ObjectKey
from controlplane.config.kinds import Changes, built_in_kind
from controlplane.config.meta import Meta
from controlplane.idle import wait_at_most
from controlplane.kube.api import OWNER_LABELS, api_path, status_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.sources.kubernetes import KubernetesSource

log = logging.getLogger(__name__)

CONFIG_MAP_NAME = "meshctl-ca-root"
ENTRY = "root-cert.pem"


def _is_live(_meta: Meta, raw: dict[str, Any], _report: Report) -> bool:
    return "deletionTimestamp" not in raw["metadata"]


def _bundle_in(_meta: Meta, raw: dict[str, Any], _report: Report) -> str:
    return str(raw.get("data", {}).get(ENTRY, ""))


def _bundles_by_webhook(_meta: Meta, raw: dict[str, Any], _report: Report) -> dict[str, str | None]:
    return {hook["name"]: hook["clientConfig"].get("caBundle") for hook in raw.get("webhooks", ())}


_ADMISSION = "admissionregistration.k8s.io"
_WEBHOOKS = {
    name: built_in_kind(
        GroupKind(_ADMISSION, name),
        _bundles_by_webhook,
        is_namespaced=False,
        field_selector="metadata.name=meshctl",
    )
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
}
_KINDS = (
    built_in_kind(NAMESPACE, _is_live, is_namespaced=False),
    built_in_kind(CONFIG_MAP, _bundle_in, field_selector=f"metadata.name={CONFIG_MAP_NAME}"),
    *_WEBHOOKS.values(),
)


class CaBundlePublisher:
    """Keeps the CA bundle in a ConfigMap of every namespace, and in the webhooks' configurations."""

    def __init__(self, client: KubeClient, ca: CaManager) -> None:
        self._client, self._ca = client, ca
        self._objects: dict[ObjectKey, Any] = {}
        self._changed = asyncio.Event()
        self._complaints: set[str] = set()

    async def run(self) -> None:
        listed = asyncio.Event()
        await self._ca.ready.wait()
        self._ca.listeners.add(self._changed.set)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(KubernetesSource(self._client, _KINDS).run(self._publish, listed.set))
                await listed.wait()
                while True:
                    self._changed.clear()
                    succeeded = [await self._write(*write) for write in list(self._writes())]
                    await wait_at_most(None if all(succeeded) else RETRY_SECONDS, self._changed.wait())
        finally:
            self._ca.listeners.discard(self._changed.set)

    def _publish(self, changes: Changes) -> None:
        for key, parsed in changes.items():
            self._objects.pop(key, None)
            if parsed:
                self._objects[key] = parsed.value
        self._changed.set()

    def _writes(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        bundle = self._ca.authority.ca_bundle
        data, encoded = {ENTRY: bundle.decode()}, base64.b64encode(bundle).decode()
        for key, value in self._objects.items():
            if key.kind in _WEBHOOKS and any(stored != encoded for stored in value.values()):
                hooks = [{"name": name, "clientConfig": {"caBundle": encoded}} for name in value]
                yield "PATCH", api_path(_ADMISSION, _WEBHOOKS[key.kind].plural, name=key.name), {"webhooks": hooks}
            elif key.is_a(NAMESPACE) and value:
                path = api_path("", "configmaps", key.name)
                present = self._objects.get(CONFIG_MAP.key(key.name, CONFIG_MAP_NAME))
                if present is None:
                    yield "POST", path, {"metadata": {"name": CONFIG_MAP_NAME, "labels": OWNER_LABELS}, "data": data}
                elif present != data[ENTRY]:
                    yield "PATCH", f"{path}/{CONFIG_MAP_NAME}", {"data": data}

    async def _write(self, method: str, path: str, body: dict[str, Any]) -> bool:
        try:
            await self._client.send(method, path, body)
        except API_FAILURES as error:
            # A conflict only means that we have not yet seen our own last write.
            if status_of(error) != 409 and path not in self._complaints:
                self._complaints.add(path)
                log.warning("cannot publish the roots; retrying", extra={"path": path, "error": str(error)})
            return False
        self._complaints.discard(path)
        return True


def system_ca_bundle() -> bytes:
    """This machine's CAs as PEM. Proxies are sent them, as Envoy refuses a cluster that names a file which it lacks."""
    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, sorted(roots))).encode()
