"""The admission webhooks: one adds sidecars to pods, and one refuses config that has errors."""

import asyncio
import base64
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from controlplane.config.diagnostics import Diagnostic, Severity
from controlplane.config.keys import GroupKind
from controlplane.config.mesh.mesh_config import NAME, written_root_namespace
from controlplane.config.parsing import parse
from controlplane.config.schema.limits import decode_json
from controlplane.injection import InjectionError, NamespaceDefaults, Template, inject, json_patch, text_labels
from controlplane.model.names import ROOT_NAMESPACE
from controlplane.model.value import Labels

log = logging.getLogger(__name__)

# The API server takes objects of up to 3 MiB, and a review may hold two.
MAX_REVIEW_BYTES = 7 * 1024 * 1024
# The API server itself waits no longer for our answer.
READ_SECONDS = 5.0
_MOST_LINES = 100
_LONGEST_LINE = 1000
_CONTENT = ("spec", "data")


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


_Lookup = Callable[[str, Labels], Awaitable[NamespaceDefaults]]


async def _no_defaults(_namespace: str, _labels: Labels) -> NamespaceDefaults:
    return NamespaceDefaults()


def webhook_app(template: Template, look_up: _Lookup = _no_defaults) -> web.Application:
    """`look_up` runs on the event loop, where the compiler's tables may be read."""

    async def injection(request: _Request) -> dict[str, Any]:
        namespace = await look_up(request.namespace, text_labels(request.object))
        return await asyncio.to_thread(_injection, template, namespace, request)

    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.router.add_post("/inject", partial(_review, injection))
    app.router.add_post("/validate", partial(_review, lambda request: asyncio.to_thread(_validation, request)))
    return app


async def _review(judge: Callable[[_Request], Awaitable[dict[str, Any]]], http: web.Request) -> web.Response:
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
        response = {"uid": review.request.uid, **await judge(review.request)}
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"this is not an admission.k8s.io/v1 AdmissionReview: {error}\n") from None
    answer = web.json_response({"apiVersion": review.api_version, "kind": review.kind, "response": response})
    # On a kept connection, a replica that has left the Service would go on injecting what an upgrade has replaced.
    answer.force_close()
    return answer


def _validation(request: _Request) -> dict[str, Any]:
    if request.operation not in ("CREATE", "UPDATE") or request.sub_resource:
        return {"allowed": True}
    if request.object is None:
        raise web.HTTPBadRequest(text="the review holds no object\n")
    return validate(request.object, request.old_object)


def _injection(template: Template, namespace: NamespaceDefaults, request: _Request) -> dict[str, Any]:
    # A pod's containers cannot change once it exists.
    if (request.kind, request.operation) != (_Kind("Pod"), "CREATE"):
        return {"allowed": True}
    if request.object is None:
        raise web.HTTPBadRequest(text="the review holds no pod\n")
    try:
        # Istio's webhook has already run, as they go by name, and a selector may depend on the pod's labels.
        pod, warnings = inject(request.object, template, namespace, keep_istio_out=False)
    except InjectionError as error:
        log.warning("refused a pod", extra={"namespace": request.namespace, "reason": str(error)})
        message = _one_line(f"cannot add a meshctl sidecar: {error}")
        return {"allowed": False, "status": {"code": 400, "message": message}}
    verdict: dict[str, Any] = {"allowed": True, "warnings": list(map(_one_line, warnings[:_MOST_LINES]))}
    if patch := json_patch(request.object, pod):
        verdict |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    return verdict


def validate(written: dict[str, Any], stored: dict[str, Any] | None) -> dict[str, Any]:
    """An AdmissionReview's response: what the compiler's own parser says. `stored` is what an update replaces.

    Only the object is looked at. What it refers to may well be the next thing in the same file.
    """
    found = _diagnose(written)
    errors = [diagnostic for diagnostic in found if diagnostic.code.severity is Severity.ERROR]
    if errors and stored and all(written.get(part) == stored.get(part) for part in _CONTENT):
        # An object that is already broken can still be labelled, and lose the finalizer that holds up its deletion.
        known = set(_diagnose(stored))
        errors = [error for error in errors if error not in known]
    refused = set(errors)
    notable = (diagnostic for diagnostic in found if diagnostic.code.severity is not Severity.INFO)
    warnings = [diagnostic for diagnostic in notable if diagnostic not in refused]
    # kubectl prints the warnings of a whole file together, and does not say which object each is about.
    verdict = {"allowed": not errors, "warnings": _lines(warnings, f"{found[0].subject}: ") if warnings else []}
    if errors:
        heading = f"{errors[0].subject} has {len(errors)} error{'s' * (len(errors) > 1)}. If it were applied:"
        verdict["status"] = {"code": 400, "message": "\n".join([_one_line(heading), *_lines(errors, "  ")])}
    elif root := _dropped_root_namespace(written, stored):
        message = (
            f"these settings leave out rootNamespace, so the policies in {root} would no longer hold for the whole "
            f"mesh; add `rootNamespace: {root}`, or `rootNamespace: {ROOT_NAMESPACE}` if that is what you want"
        )
        verdict |= {"allowed": False, "status": {"code": 400, "message": message}}
    return verdict


def _dropped_root_namespace(written: dict[str, Any], stored: dict[str, Any] | None) -> str | None:
    """`meshctl install` may have set it, and a file of settings that is applied later replaces them all."""
    match stored := stored or {}:
        case {"kind": "ConfigMap", "metadata": {"name": name}} if name == NAME:
            root = written_root_namespace(stored)
            return root if root != ROOT_NAMESPACE and written_root_namespace(written) == "" else None
    return None


def _diagnose(raw: dict[str, Any]) -> tuple[Diagnostic, ...]:
    return parse(raw, GroupKind("", "Object").key("", "under review")).diagnostics


def _lines(diagnostics: Sequence[Diagnostic], prefix: str) -> list[str]:
    lines = [
        ": ".join(filter(None, (diagnostic.field[:_LONGEST_LINE], diagnostic.message)))
        + (f" ({diagnostic.hint})" if diagnostic.hint else "")
        for diagnostic in diagnostics[:_MOST_LINES]
    ]
    if len(diagnostics) > _MOST_LINES:
        lines.append(f"and {len(diagnostics) - _MOST_LINES} more, which `meshctl analyze` lists")
    return [_one_line(prefix + line) for line in lines]


def _one_line(text: str) -> str:
    """A user's text must not drive a terminal, and the API server drops a warning that has a control character."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
