"""Lets in only the browser that was given the token, and only from the page itself."""

import secrets
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

# With any port, so that `ssh -L` works. Other names are refused, to stop DNS rebinding.
_HOSTS = ("127.0.0.1", "localhost", "::1")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(36)

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        name, port = _split(host)
        if name not in _HOSTS:
            raise web.HTTPForbidden(text="This page answers only as 127.0.0.1 or localhost.")
        reading = request.method in ("GET", "HEAD")
        own = f"http://{host}"
        foreign = request.headers.get("Origin", own if reading else None) != own
        # A link from elsewhere may lead to the page, but not to its data.
        linked = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        if foreign or (linked and request.path.startswith("/api/")):
            raise web.HTTPForbidden(text="This request did not come from trimtab's page.")
        # The name has the port, so that tunnels to two servers do not share a cookie.
        cookie = f"trimtab-{port}"
        in_url = self._is_token(request.query.get("token"))
        # Every port of the host gets the cookie, so it holds only the token's second half. The page keeps
        # the first and sends it as `key`, which is of no use alone either, as in a copied download link.
        in_halves = self._is_token(request.query.get("key", "") + request.cookies.get(cookie, ""))
        # The page's own files hold no data, and must load before it can send its half.
        if not request.path.startswith("/api/"):
            if "token" in request.query and not in_url:
                # A link from before a restart. The page works without it, or says what to open.
                kept = [(name, value) for name, value in request.query.items() if name != "token"]
                raise web.HTTPSeeOther(request.url.with_query(kept))
        elif not (in_url or in_halves):
            raise web.HTTPUnauthorized(text='Open the address that "trimtab ui" printed, with its token.')
        response = await handler(request)
        if in_url and not response.prepared:
            response.set_cookie(cookie, self.token[len(self.token) // 2 :], httponly=True, samesite="Lax")
        return response

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self.token.encode())


def _split(host: str) -> tuple[str | None, int | None]:
    try:
        address = urlsplit(f"//{host}")
        return None if "@" in host else address.hostname, address.port
    except ValueError:
        return None, None


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
