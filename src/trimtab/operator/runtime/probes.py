"""Serves /healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from trimtab.errors import UserError

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serve_probes(
    address: tuple[str, int], problems: Callable[[], list[str]], metrics: Callable[[], bytes]
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")  # If a task dies, the whole process exits.

    async def readyz(_: web.Request) -> web.Response:
        found = problems()
        return web.Response(status=503 if found else 200, text="\n".join(found or ["ok"]) + "\n")

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=metrics(), headers={"Content-Type": _METRICS_TYPE})

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    host, port = address
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise UserError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen."
            ) from None
        yield
    finally:
        await runner.cleanup()
