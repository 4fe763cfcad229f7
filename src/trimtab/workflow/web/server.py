"""Serves the page and its requests on loopback."""

import asyncio
import errno
import logging
import signal
import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from trimtab.errors import UserError
from trimtab.workflow.api import Engine
from trimtab.workflow.runner.failures import printable
from trimtab.workflow.web import auth
from trimtab.workflow.web.routes import Routes

_PAGE = Path(__file__).with_name("page")
# Not from `mimetypes`, whose table depends on the machine and may be wrong.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_VIEWS = ("/", "/runs", "/compare", "/runs/{run}", "/runs/{run}/{view:timeline|tasks}")
# An address may name many runs, and other programs on localhost leave large cookies.
_LONGEST_LINE = 2**16


def listen(port: int, *, or_any: bool) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        if or_any:
            return listen(0, or_any=False)
        why = "it is in use" if error.errno == errno.EADDRINUSE else "that is not permitted"
        raise UserError(f"cannot listen on port {port}: {why}. Name another with --port.") from None


async def serve(engine: Engine, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Serves until Ctrl-C or TERM."""
    port = listener.getsockname()[1]
    guard = auth.Guard()
    application = web.Application(middlewares=[guard.check, _explain])
    application.on_response_prepare.append(auth.add_headers)
    application.add_routes((routes := Routes(engine)).table())
    application.add_routes(web.get(view, _sender(_PAGE / "index.html")) for view in _VIEWS)
    files = (file for file in _PAGE.rglob("*") if file.suffix in _TYPES)
    application.add_routes(web.get(f"/page/{file.relative_to(_PAGE)}", _sender(file)) for file in files)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        application,
        access_log=None,
        shutdown_timeout=0.5,
        max_line_size=_LONGEST_LINE,
        max_field_size=_LONGEST_LINE,
    )
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    # Read the history while the user goes to the browser.
    reading_ahead = asyncio.create_task(routes.read_ahead())
    try:
        await web.SockSite(runner, listener).start()
        announce(f"http://127.0.0.1:{port}/?token={guard.token}")
        await stop.wait()
    finally:
        reading_ahead.cancel()
        await runner.cleanup()


def _sender(file: Path) -> Handler:
    async def send(_: web.Request) -> web.Response:
        return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")

    return send


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (UserError, OSError) as error:
        return web.Response(status=400, text=printable(str(error)))
    except web.HTTPNotFound:
        if request.path.startswith(("/api/", "/page/")):
            raise
    address = request.rel_url
    if (path := "/" + "/".join(filter(None, address.raw_path.split("/")))) != address.raw_path:
        raise web.HTTPSeeOther(request.url.with_path(path, encoded=True).with_query(address.query))
    # The page says what is wrong, and leads back to the runs.
    return web.Response(status=404, body=(_PAGE / "index.html").read_bytes(), content_type="text/html")


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Hides the traceback of a malformed request, which gets its 400 anyway."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
