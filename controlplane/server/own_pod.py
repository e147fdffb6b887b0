"""The images of the server's own pod. Injected pods get the same, whatever tool has rewritten them."""

import asyncio
import logging

from controlplane.errors import UserError
from controlplane.kube.client import API_FAILURES, KubeClient

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


async def own_image(client: KubeClient, namespace: str, pod: str, container: str, flag: str) -> str:
    """The image of one of the pod's containers or init containers. `flag` is the other way to give it."""
    while True:
        try:
            # The server may list pods, and may not get one.
            pages = client.list(f"/api/v1/namespaces/{namespace}/pods", f"metadata.name={pod}")
            specs = [found["spec"] async for items, _ in pages for found in items]
            break
        except API_FAILURES as error:
            log.warning("cannot read the server's own pod", extra={"pod": pod, "reason": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
    if not specs:
        raise UserError(f"there is no pod {pod} in namespace {namespace} to take images from: give {flag}")
    for found in (*specs[0]["containers"], *specs[0].get("initContainers", ())):
        if found["name"] == container:
            return str(found["image"])
    raise UserError(f"the pod {pod} has no container named {container} to take an image from: give {flag}")
