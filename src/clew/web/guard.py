"""Who may see a page: whoever has the token, and no other site in their browser.

A browser sends a host's cookies to each of its ports, where another account may listen. So a browser that has signed in
is served under a path that nobody can guess, and its cookie holds for that path alone.
"""

import secrets
from typing import Literal

from starlette.requests import Request

from clew.listening import bears, is_other_site, is_secret

TOKEN = "CLEW_UI_TOKEN"
COOKIE = "clew-ui"
Refusal = Literal["site", "token"]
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
        self.key = secrets.token_hex(8)  # that path; every form holds it too
        self.ticket = secrets.token_hex(16)  # that cookie, which ends with this process

    def refusal(self, request: Request) -> Refusal | None:
        headers = request.headers
        site = headers.get("sec-fetch-site", "none")
        if site not in ("none", "same-origin") or is_other_site(headers.get("origin", ""), headers.get("host", "")):
            return "site"
        has_ticket = is_secret(request.cookies.get(COOKIE, ""), self.ticket)
        return None if has_ticket or bears(headers.get("authorization", ""), self._token) else "token"

    def is_key(self, given: str) -> bool:
        return is_secret(given, self.key)

    def is_token(self, given: str) -> bool:
        return is_secret(given, self._token)
