"""Sends HTTP requests to the API server, and retries those that may be retried."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from trimtab.kube.credentials import Credentials
from trimtab.kube.errors import ApiError, UnreachableError
from trimtab.kube.kubeconfig import Connection
from trimtab.kube.proxies import proxy_for

# The server gives up on a request after 60 s, and its answer says more than our timeout would.
TIMEOUT = aiohttp.ClientTimeout(total=65, sock_connect=10)
RETRIES = 3  # Few, because the loops above retry for ever and should not hold a worker meanwhile.
THROTTLED_RETRIES = 10  # As client-go.
NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)


class Transport:
    def __init__(self, connection: Connection) -> None:
        self.server = connection.cluster.server
        self._base = URL(self.server)
        self.answers: Counter[tuple[str, str]] = Counter()  # By method and status code.
        self._credentials = Credentials(connection)
        self._proxy = proxy_for(connection.cluster)
        self._server_name = connection.cluster.tls_server_name or None
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout = TIMEOUT,
        before_attempt: Callable[[], None] | None = None,
    ) -> aiohttp.ClientResponse:
        """Returns a successful response with its body unread, or raises."""
        url = URL.build(
            scheme=self._base.scheme,
            authority=self._base.raw_authority,
            path=self._base.raw_path.rstrip("/") + path,
            query_string=_query_string(*query.items()) if query else "",
            encoded=True,
        )
        attempt = 0
        reauthenticated = False
        while True:
            identity = await self._credentials.current()
            if before_attempt:
                before_attempt()
            pause = 0.2 * 2 ** min(attempt, 5) * random.uniform(0.8, 1.2)
            try:
                response = await self._open_session().request(
                    method,
                    url,
                    data=body,
                    headers=[("Content-Type", content_type), *identity.headers],
                    ssl=identity.tls,
                    server_hostname=self._server_name,
                    proxy=self._proxy,
                    timeout=timeout,
                    allow_redirects=False,
                )
                self.answers[method, str(response.status)] += 1
                if response.status < 300:
                    return response
                refusal = refusal_from(response.status, await response.read())
            except NETWORK_ERRORS as error:
                self.answers[method, "<error>"] += 1
                if isinstance(error, aiohttp.ClientSSLError):
                    self._credentials.reject(identity)  # The CA may have rotated.
                # A POST that was sent may have been carried out.
                repeatable = method != "POST" or isinstance(error, aiohttp.ClientConnectorError)
                if attempt >= RETRIES or not repeatable or isinstance(error, TimeoutError):
                    raise self.unreachable(error) from None
            else:
                asked = response.headers.get("Retry-After", "")
                pause = int(asked) if asked.isdecimal() else pause
                if refusal.code == 401 and not reauthenticated:
                    self._credentials.reject(identity)
                    reauthenticated, pause = True, 0
                elif attempt >= _retries(method, refusal.code, bool(asked)):
                    raise refusal
            attempt += 1
            await asyncio.sleep(pause)

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()
        except NETWORK_ERRORS as error:
            raise self.unreachable(error) from None

    def unreachable(self, error: Exception) -> UnreachableError:
        cause: object = error
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = error.certificate_error
        elif isinstance(error, aiohttp.ClientConnectorError):
            cause = error.os_error
        elif isinstance(error, aiohttp.ClientResponseError):
            cause = f"{error.status} {error.message}"  # Its own text has the proxy's URL, with any password.
        return UnreachableError(f"Cannot reach the API server at {self.server}: {str(cause) or 'timed out'}")

    def _open_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # Watches must not starve other requests.
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": "trimtab", "Accept": "application/json, */*"},
            )
        return self._session


@lru_cache(maxsize=64)  # Nearly every write has the same one.
def _query_string(*pairs: tuple[str, str]) -> str:
    return urlencode(pairs)


def _retries(method: str, code: int, invited: bool) -> int:
    if code == 429:
        return THROTTLED_RETRIES
    return RETRIES if code >= 500 and (method != "POST" or invited) else 0


class _Status(msgspec.Struct):
    message: str
    reason: str = ""
    code: int = 0


def refusal_from(code: int, body: bytes) -> ApiError:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):  # A load balancer's page, say.
        return ApiError(code, "", f"HTTP {code}: {body[:200].decode(errors='replace').strip()}")
    if code == 401:
        return ApiError(
            code, status.reason, "The API server rejected the credentials (401). Have they expired?"
        )
    return ApiError(status.code or code, status.reason, status.message)
