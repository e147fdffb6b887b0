"""Health, readiness and metrics over HTTP."""

import asyncio

import prometheus_client
from aiohttp import web


def monitoring_app(ready: asyncio.Event) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        return web.Response(text="ready\n") if ready.is_set() else web.Response(status=503, text="not ready\n")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", health),
            web.get("/ready", readiness),
            web.get("/readyz", readiness),
            web.get("/metrics", metrics),
        ]
    )
    return app
