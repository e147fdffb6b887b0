"""The admission webhooks: one adds sidecars to pods, and one refuses config that has errors."""

import asyncio
import base64
import logging
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from controlplane.config.schema.limits import decode_json
from controlplane.injection import InjectionError, Template, inject, json_patch
from controlplane.server.validation import validate

log = logging.getLogger(__name__)

# The API server takes objects of up to 3 MiB, and a review may hold two.
MAX_REVIEW_BYTES = 7 * 1024 * 1024
# The API server itself waits no longer for our answer.
READ_SECONDS = 5.0


class _Kind(msgspec.Struct):
    kind: str
    group: str = ""


class _Request(msgspec.Struct, rename="camel"):
    uid: Annotated[str, msgspec.Meta(min_length=1)]
    kind: _Kind
    operation: str
    namespace: str = ""
    sub_resource: str = ""
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None


class _Review(msgspec.Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: _Request


def webhook_app(template: Template) -> web.Application:
    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.router.add_post("/inject", partial(_review, partial(_injection, template)))
    app.router.add_post("/validate", partial(_review, _validation))
    return app


async def _review(judge: Callable[[_Request], dict[str, Any]], http: web.Request) -> web.Response:
    if http.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="send an AdmissionReview as application/json\n")
    if (http.content_length or 0) > MAX_REVIEW_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REVIEW_BYTES, http.content_length or 0)
    try:
        async with asyncio.timeout(READ_SECONDS):
            content = await http.read()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the review did not arrive in {READ_SECONDS:.0f} s\n") from None
    try:
        # A large object takes a while to read and to judge, and proxies are served from this loop.
        review = await asyncio.to_thread(decode_json, content, _Review)
        response = {"uid": review.request.uid, **await asyncio.to_thread(judge, review.request)}
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"this is not an admission.k8s.io/v1 AdmissionReview: {error}\n") from None
    return web.json_response({"apiVersion": review.api_version, "kind": review.kind, "response": response})


def _validation(request: _Request) -> dict[str, Any]:
    if request.operation not in ("CREATE", "UPDATE") or request.sub_resource:
        return {"allowed": True}
    if request.object is None:
        raise web.HTTPBadRequest(text="the review holds no object\n")
    return validate(request.object, request.old_object)


def _injection(template: Template, request: _Request) -> dict[str, Any]:
    # A pod's containers cannot change once it exists.
    if (request.kind, request.operation) != (_Kind("Pod"), "CREATE"):
        return {"allowed": True}
    if request.object is None:
        raise web.HTTPBadRequest(text="the review holds no pod\n")
    try:
        # Istio's webhook has already run, as they go by name, and a selector may depend on the pod's labels.
        pod, warnings = inject(request.object, template, keep_istio_out=False)
    except InjectionError as error:
        log.warning("refused a pod", extra={"namespace": request.namespace, "reason": str(error)})
        return {"allowed": False, "status": {"code": 400, "message": f"cannot add a meshctl sidecar: {error}"}}
    verdict: dict[str, Any] = {"allowed": True, "warnings": list(warnings)}
    if patch := json_patch(request.object, pod):
        verdict |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    return verdict
