"""Who may see a page: the user's own browser at this address, and no other site in it."""

import hashlib
import hmac
import os
import secrets
from typing import Literal

from starlette.requests import Request

from clew.listening import bears, is_other_site, names_loopback

TOKEN = "CLEW_UI_TOKEN"
COOKIE = "clew-ui"
Refusal = Literal["host", "site", "token"]
HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # with none at all, a form's own Origin would be null
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, token: str) -> None:
        self._token = token
        # In every page, and needed by every form and script. So a page that the proxy relays from its upstream,
        # and that shares this origin, cannot simply fetch one.
        self.key = secrets.token_urlsafe(16)

    @property
    def ticket(self) -> str:
        """What a browser keeps in place of the token. It ends with this process."""
        return hmac.new(os.fsencode(self._token), self.key.encode(), hashlib.sha256).hexdigest()

    def refusal(self, request: Request) -> Refusal | None:
        headers = request.headers
        host, site = headers.get("host", ""), headers.get("sec-fetch-site", "none")
        if not (self._token or names_loopback(host)):
            return "host"
        if site not in ("none", "same-origin") or is_other_site(headers.get("origin", ""), host):
            return "site"
        if headers.get("sec-fetch-dest") not in (None, "document") and not self.is_key(headers.get("x-clew-key", "")):
            return "site"
        has_ticket = _same(request.cookies.get(COOKIE, ""), self.ticket)
        if self._token and not (has_ticket or bears(headers.get("authorization", ""), self._token)):
            return "token"
        return None

    def is_key(self, given: str) -> bool:
        return _same(given, self.key)

    def is_token(self, given: str) -> bool:
        return _same(given.strip(), self._token)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
