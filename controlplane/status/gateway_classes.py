"""meshctl's GatewayClasses in a cluster: creating them, and finding out what their CRD lets a status say."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.gatewayapi.features import ClassDefinition
from controlplane.config.gatewayapi.gateway import CONTROLLER
from controlplane.config.keys import GATEWAY_API, GATEWAY_CLASS, GroupKind
from controlplane.config.kinds import Changes, built_in_kind
from controlplane.config.meta import Meta, annotations_of
from controlplane.idle import wait_at_most
from controlplane.incremental import Database, query
from controlplane.kube.api import OWNER_LABELS, api_path, reason_of, status_of
from controlplane.kube.client import API_FAILURES
from controlplane.sources.kubernetes import KubernetesSource
from controlplane.translate.tables import GATEWAY_CLASSES, SETTINGS

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0


def _definition(_meta: Meta, raw: dict[str, Any], _report: Report) -> ClassDefinition:
    def takes_features(schema: Any) -> bool:
        # Older CRDs lack the field, or have it as a list of strings and would refuse the whole status.
        for name in ("schema", "openAPIV3Schema", "properties", "status", "properties", "supportedFeatures", "items"):
            schema = schema.get(name) or {}
        return bool(schema.get("type") == "object")

    served = (version for version in raw["spec"]["versions"] if version["served"])
    bundle_version = str(annotations_of(raw).get(f"{GATEWAY_API}/bundle-version", ""))
    return ClassDefinition(bundle_version, all(map(takes_features, served)))


_DEFINITION = built_in_kind(
    GroupKind("apiextensions.k8s.io", "CustomResourceDefinition"),
    _definition,
    is_namespaced=False,
    field_selector=f"metadata.name=gatewayclasses.{GATEWAY_API}",
    is_often_absent=True,
)


async def follow_definition(source: KubernetesSource, on_change: Callable[[ClassDefinition], None]) -> None:
    """Watches the CRD, from the moment that `source` finds the kind."""
    definition = ClassDefinition()

    def publish(changes: Changes) -> None:
        nonlocal definition
        [parsed] = changes.values()
        definition = parsed.value if parsed and isinstance(parsed.value, ClassDefinition) else ClassDefinition()
        on_change(definition)

    await source.served_version(GATEWAY_CLASS)
    await KubernetesSource(source.client, [_DEFINITION]).run(publish, lambda: on_change(definition))


@query
def _missing_classes(db: Database) -> tuple[str, ...]:
    settings = db.get(SETTINGS, None)
    names = ("meshctl", "istio") if settings and settings.takes_istio_class else ("meshctl",)
    return tuple(name for name in names if db.get(GATEWAY_CLASSES, GATEWAY_CLASS.key("", name)) is None)


class ClassCreator:
    """Creates our classes whenever they are missing. It runs on the leader, and never changes a class that exists."""

    def __init__(self, source: KubernetesSource, db: Database) -> None:
        self._source, self._db = source, db
        self._complaint = 0

    async def run(self) -> None:
        changed = asyncio.Event()
        missing = self._db.watch(changed.set, _missing_classes)
        try:
            while version := await self._source.served_version(GATEWAY_CLASS):
                changed.clear()
                for name in missing.value:
                    await self._create(name, version)
                await wait_at_most(RETRY_SECONDS if missing.value else None, changed.wait())
                await asyncio.sleep(0.1)  # Whoever deletes a class again and again must not keep us busy.
        finally:
            missing.close()

    async def _create(self, name: str, version: str) -> None:
        manifest = {
            "apiVersion": f"{GATEWAY_API}/{version}",
            "kind": GATEWAY_CLASS.kind,
            "metadata": {"name": name, "labels": OWNER_LABELS},
            "spec": {"controllerName": CONTROLLER, "description": "Gateways on Envoy, by meshctl"},
        }
        try:
            await self._source.client.send("POST", api_path(GATEWAY_API, "gatewayclasses", version=version), manifest)
        except API_FAILURES as error:
            # A conflict means that the watch has yet to show the class.
            if (status := status_of(error)) not in (409, self._complaint):
                self._complaint = status
                log.warning("cannot create a GatewayClass; retrying", extra={"class": name, "error": reason_of(error)})
        else:
            self._complaint = 0
            log.info("created a GatewayClass", extra={"class": name})
