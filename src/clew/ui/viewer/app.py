"""The viewer's ASGI application: who may see a page, and which function answers.

Only the token opens the viewer, and never for another site in the browser. A browser sends a host's cookies to each of
its ports, where another account may listen. So a browser that has signed in is served under a path that nobody can
guess, and its cookie is valid for that path alone.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable
from functools import cache
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from clew.errors import ClewError
from clew.integrations.http_server import bears, is_other_site, is_secret
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.ui.viewer import library_pages, run_pages
from clew.ui.viewer.render import Links, address, asset, compile_templates, render
from clew.ui.viewer.site import Fields, NotFound, Redirect, Site, WebPage

Handler = Callable[[Site, Fields], WebPage | Redirect]
PAGES: dict[str, Handler] = {
    "": run_pages.runs,
    "run": run_pages.run,
    "step": run_pages.step,
    "search": run_pages.search,
    "cost": run_pages.cost,
    "workshop": run_pages.workshop,
    "comparison": run_pages.comparison,
    "calibration": run_pages.calibration,
    "candidates": run_pages.candidates,
    "library": library_pages.folder,
    "entry": library_pages.entry,
    "edit": library_pages.edit_form,
    "lessons": library_pages.lessons,
    "doses": library_pages.doses,
    "review": library_pages.review,
}
FORMS: dict[str, Handler] = {"edit": library_pages.save_edit, "review": library_pages.decide}
ASSETS = {"clew.css": "text/css", "clew.js": "text/javascript", "clew.svg": "image/svg+xml"}
COOKIE = "clew-ui"
FORM_LIMIT = 10_000_000  # bytes: the largest entry, with every byte percent-encoded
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
logger = logging.getLogger("clew")


class Viewer:
    """Its addresses are all relative, so a reverse proxy may serve it under any path."""

    def __init__(self, store: Store, token: str) -> None:
        self._site, self._token = Site(store), token
        self._key = secrets.token_hex(8)  # the path of a browser that has signed in; every form holds it too
        self._session = secrets.token_hex(16)  # its cookie, which ends with this process

    def warm_up(self) -> None:
        """Load what the first pages would otherwise wait for."""
        compile_templates()
        self._site.warm_up()

    def close(self) -> None:
        self._site.memory.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except ClientDisconnect:
            return
        response.headers.update({name: value for name, value in HEADERS.items() if name not in response.headers})
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        folder, _, name = request.scope["path"].rpartition("/")
        if name in ASSETS:
            return Response(asset(name), media_type=ASSETS[name], headers={"cache-control": "max-age=60"})
        query = Fields(request.query_params)
        form = await _read_form(request) if request.method == "POST" else Fields()
        token, refusal = query.pop("token", "") or form["token"], self._refusal(request)
        again = address(name if name in PAGES else "", **query)
        if is_secret(token, self._token):
            if is_secret(folder.removeprefix("/"), self._key):
                return self._sign_in(again, from_elsewhere=refusal == "site")
            onward = f"./{'../' * folder.count('/')}{self._key}/{name if name in PAGES else ''}"
            return RedirectResponse(f"{onward}?{request.query_params}".removesuffix("?"), 307)
        if refusal:
            page = render("refused", why=refusal, again=again, form=form, is_wrong=bool(token))
            return HTMLResponse(page, 403 if refusal == "site" else 401)
        if request.method in ("GET", "HEAD"):
            return await asyncio.to_thread(self._respond, PAGES.get(name), name, query)
        if request.method != "POST" or name not in FORMS:
            return Response(status_code=405, headers={"allow": "GET, POST" if name in FORMS else "GET"})
        if not is_secret(form["key"], self._key):  # as after a restart under an open form, whose text is given back
            return HTMLResponse(render("refused", why="key", again=again, form=form), 403)
        return await asyncio.to_thread(self._respond, FORMS[name], name, form)

    def _refusal(self, request: Request) -> str:
        """Return why a request is refused, if it is: it came from another `site`, or it has no `token`."""
        headers = request.headers
        site = headers.get("sec-fetch-site", "none")
        if site not in ("none", "same-origin") or is_other_site(headers.get("origin", ""), headers.get("host", "")):
            return "site"
        is_signed_in = is_secret(request.cookies.get(COOKIE, ""), self._session)
        return "" if is_signed_in or bears(headers.get("authorization", ""), self._token) else "token"

    def _sign_in(self, onward: str, *, from_elsewhere: bool) -> Response:
        # A redirect would still count as the other site's request, and a refresh does not.
        refresh = Response(headers={"refresh": f"0; url={onward}"}, media_type="text/html")
        response = refresh if from_elsewhere else RedirectResponse(onward, 303)
        response.set_cookie(COOKIE, self._session, path=None, httponly=True, samesite="strict")  # for this folder
        return response

    def _respond(self, handler: Handler | None, name: str, query: Fields) -> Response:
        try:
            if handler is None:
                raise NotFound("there is no such page")
            page = handler(self._site, query)
            if isinstance(page, Redirect):
                return RedirectResponse(page.address, 303)
            if page.version and page.version == query["since"]:
                return Response(status_code=204)
            return self._html(page, name, query)
        except ClewError as error:
            status, problem = 404 if isinstance(error, NotFound) else 400, str(error)
        except Exception as error:
            logger.exception("the viewer could not show the page %r", name)
            status, problem = 500, f"Clew failed ({mask(repr(error)):.300})"
        return self._html(WebPage("problem", {"problem": problem, "status": status}, status), "problem", Fields())

    def _html(self, page: WebPage, name: str, query: Fields) -> Response:
        site, links = self._site, Links(cache(self._site.store.runs.exists))
        frame = {"here": name, "query": query, "key": self._key, "version": page.version, "project": site.name}
        html = render(page.template, links=links, waiting=library_pages.count_pending(site), **frame, **page.values)
        return HTMLResponse(html, page.status)


async def _read_form(request: Request) -> Fields:
    """Return a form's fields. One that is too large counts as empty, and so is refused."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > FORM_LIMIT:
            return Fields()
    return Fields(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
