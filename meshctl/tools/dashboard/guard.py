"""Keeps other users and other sites from reading the dashboard, and the page from loading anything else."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from meshctl.addresses import LOOPBACK

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these the browser refuses to parse any string as HTML, so a name can only ever be text.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def own_page_only(port: int, home: str) -> Middleware:
    """A site that points its own name at 127.0.0.1 still sends that name as the Host. `home` is a secret path."""
    hosts = {f"{name}{suffix}" for name in (LOOPBACK, "localhost") for suffix in (f":{port}", *[""] * (port == 80))}

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        if host not in hosts:
            raise web.HTTPForbidden(text=f"The dashboard answers only at {LOOPBACK}:{port}\n")
        # It is in the path because a cookie would be sent to every other port of this host too.
        if not secrets.compare_digest(request.raw_path[: len(home)].encode(errors="replace"), home.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `meshctl dashboard` has printed\n")
        # A link may lead here from anywhere. An image or a script from another site has no Origin, but says this.
        is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and request.path != home
        if is_foreign or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="The dashboard answers only its own page\n")
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
