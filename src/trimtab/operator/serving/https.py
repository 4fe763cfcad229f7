"""The HTTPS port that the API server calls, and its routes."""

import secrets
import ssl
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from trimtab.errors import UserError
from trimtab.kube.client import ToolkitClient
from trimtab.kube.objects import Object, decode
from trimtab.kube.tls import server_context
from trimtab.operator.api.declaration import Declaration
from trimtab.operator.crd.versions import CONVERSION_PATH
from trimtab.operator.serving.admission import Admission
from trimtab.operator.serving.aggregated import Aggregated
from trimtab.operator.serving.conversion import answer_conversion
from trimtab.operator.serving.front_proxy import FrontProxy
from trimtab.operator.serving.implicit_hooks import all_hooks
from trimtab.operator.serving.webhooks import hook_path

_LARGEST_BODY = 256 * 2**20  # A whole list is converted in one request.
_FINISH_SECONDS = 3


class Https:
    def __init__(self, operator: Declaration, client: ToolkitClient, operator_class: str) -> None:
        self.tokens: Collection[str] | None = ()
        """What a webhook's path must end with. None if somebody else chooses the paths."""
        self.probed: set[str] = set()
        self.on_answer: Callable[[str, int, float], None] | None = None
        """Given the route, the status and the seconds that it took."""
        self._routes = [*map(hook_path, all_hooks(operator)), CONVERSION_PATH, "/apis"]
        self._admission = Admission(operator, client, operator_class)
        self._aggregated = Aggregated(operator, client)
        self._identity: tuple[bytes, bytes, str] | None = None
        self._tls: ssl.SSLContext | None = None
        self._asks_certificate = bool(operator.apis)
        application = web.Application(client_max_size=_LARGEST_BODY, middlewares=[self._measure])
        application.router.add_post("/{stage:default|validate}/{kind}{token:(/[^/]*)?}", self._admit)
        if operator.converters:
            convert = partial(answer_conversion, operator)
            application.router.add_post(CONVERSION_PATH, partial(_review, convert))
        if operator.apis:
            application.router.add_route("*", "/{path:.*}", self._aggregated.handle)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=_FINISH_SECONDS)

    async def listen(self, host: str, port: int) -> int:
        """Returns the port. No handshake succeeds before `present` is called."""
        listener = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        listener.verify_mode = ssl.CERT_OPTIONAL if self._asks_certificate else ssl.CERT_NONE
        listener.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go.
        # A resumed session would skip the check against the front proxy's current authority.
        listener.options |= ssl.OP_NO_TICKET
        listener.num_tickets = 0
        listener.sni_callback = self._choose_context
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host or None, port, ssl_context=listener).start()
        except OSError as error:
            raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
        return int(self._runner.addresses[0][1])

    async def close(self) -> None:
        await self._runner.cleanup()

    def present(self, certificate: bytes, key: bytes, front_proxy: FrontProxy | None) -> None:
        """For new connections. Open ones go on undisturbed."""
        identity = certificate, key, front_proxy.authority if front_proxy else ""
        if identity != self._identity:
            self._tls, self._identity = server_context(*identity), identity
        self._aggregated.front_proxy = front_proxy

    def _choose_context(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> int | None:
        if self._tls is None:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = self._tls
        return None

    @web.middleware
    async def _measure(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        began, status = time.monotonic(), 500
        try:
            status = (response := await handler(request)).status
            return response
        except web.HTTPException as refusal:
            status = refusal.status
            raise
        finally:
            route = next((each for each in self._routes if f"{request.path}/".startswith(f"{each}/")), None)
            if route and self.on_answer:
                self.on_answer(route, status, time.monotonic() - began)

    async def _admit(self, request: web.Request) -> web.Response:
        # The API server sends a webhook no credentials, so the secret token in the path authenticates it.
        stage, kind, token = (request.match_info[part] for part in ("stage", "kind", "token"))
        given = token[1:].encode(errors="replace")
        matches = (secrets.compare_digest(given, each.encode()) for each in self.tokens or ())
        if self.tokens is not None and not any(matches):
            raise web.HTTPForbidden(text="Only the Kubernetes API server may call this port.\n")
        if kind == "probe":
            self.probed.add(stage)
        return await _review(partial(self._admission.answer, f"/{stage}/{kind}"), request)


async def _review(answer: Callable[[Object], Awaitable[Object]], request: web.Request) -> web.Response:
    try:
        review = decode(await request.read())
        envelope = {"apiVersion": review["apiVersion"], "kind": review["kind"]}
        response = {"uid": review["request"]["uid"], **await answer(review["request"])}
    except (ValueError, LookupError, TypeError, AttributeError, msgspec.DecodeError) as error:
        raise web.HTTPBadRequest(text=f"This is not a review from an API server: {error!r}\n") from None
    body = msgspec.json.encode({**envelope, "response": response})
    return web.Response(body=body, content_type="application/json")
