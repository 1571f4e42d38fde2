"""The viewer as an ASGI application: which page answers, and what becomes of a fault."""

import asyncio
import logging
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from clew.errors import ClewError
from clew.trace.masking import mask
from clew.trace.store import Store
from clew.web.guard import COOKIE, HEADERS, Guard
from clew.web.linking import Links, address
from clew.web.page import Onward, Page, Query
from clew.web.pages import costs, editing, lessons, library, review, runs, search, workshop
from clew.web.rendering import render
from clew.web.site import Missing, Site

FORM_LIMIT = 10_000_000  # bytes: the largest entry, with every byte spelt out for an address
Handler = Callable[[Site, Query], Page | Onward]
PAGES: dict[str, Handler] = {
    "": runs.listed,
    "run": runs.run,
    "step": runs.step,
    "search": search.search,
    "library": library.folder,
    "entry": library.entry,
    "edit": editing.form,
    "lessons": lessons.listed,
    "doses": lessons.doses,
    "review": review.waiting,
    "workshop": workshop.listed,
    "comparison": workshop.comparison,
    "calibration": workshop.calibration,
    "candidates": workshop.candidates,
    "cost": costs.costs,
}
FORMS: dict[str, Handler] = {"edit": editing.save, "review": review.decide}
ASSETS = {"clew.css": "text/css", "clew.js": "text/javascript", "clew.svg": "image/svg+xml"}
logger = logging.getLogger("clew")


class Viewer:
    """Its addresses are all relative, so a reverse proxy may serve it under any path."""

    def __init__(self, store: Store, token: str) -> None:
        self.site, self._guard = Site(store), Guard(token)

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
        query = Query(request.query_params)
        form = await _form(request) if request.method == "POST" else Query()
        token, refusal = query.pop("token", "") or form["token"], self._guard.refusal(request)
        again = address(name if name in PAGES else "", **query)
        if self._guard.is_token(token):
            if self._guard.is_key(folder.removeprefix("/")):
                return self._signed_in(again, from_elsewhere=refusal == "site")
            onward = f"./{'../' * folder.count('/')}{self._guard.key}/{name if name in PAGES else ''}"
            return RedirectResponse(f"{onward}?{request.query_params}".removesuffix("?"), 307)
        if refusal:
            page = render("refused", why=refusal, again=again, form=form, is_wrong=bool(token))
            return HTMLResponse(page, 403 if refusal == "site" else 401)
        if request.method in ("GET", "HEAD"):
            return await asyncio.to_thread(self._page, PAGES.get(name), name, query)
        if request.method != "POST" or name not in FORMS:
            return Response(status_code=405, headers={"allow": "GET, POST" if name in FORMS else "GET"})
        if not self._guard.is_key(form["key"]):  # as after a restart under an open form, whose text is given back
            return HTMLResponse(render("refused", why="key", again=again, form=form), 403)
        return await asyncio.to_thread(self._page, FORMS[name], name, form)

    def _page(self, handler: Handler | None, name: str, query: Query) -> Response:
        site = self.site
        try:
            if handler is None:
                raise Missing("there is no such page")
            page = handler(site, query)
            if isinstance(page, Onward):
                return RedirectResponse(page.address, 303)
            if page.version and page.version == query["since"]:
                return Response(status_code=204)
            return self._rendered(page, name, query)
        except ClewError as error:
            status, problem = 404 if isinstance(error, Missing) else 400, str(error)
        except Exception as error:
            logger.exception("the viewer could not show the page %r", name)
            status, problem = 500, f"Clew failed ({mask(repr(error)):.300})"
        return self._rendered(Page("problem", {"problem": problem, "status": status}, status), "problem", Query())

    def _rendered(self, page: Page, name: str, query: Query) -> Response:
        site, links = self.site, Links(cache(self.site.shared.traces.exists))
        around = {"here": name, "query": query, "key": self._guard.key, "version": page.version, "project": site.name}
        html = render(page.template, links=links, waiting=review.count(site), **around, **page.values)
        return HTMLResponse(html, page.status)

    def _signed_in(self, onward: str, *, from_elsewhere: bool) -> Response:
        """A redirect would still count as the other site's request, which a refresh does not."""
        response = Response(headers={"refresh": f"0; url={onward}"}, media_type="text/html")
        response = response if from_elsewhere else RedirectResponse(onward, 303)
        response.set_cookie(COOKIE, self._guard.ticket, path=None, httponly=True, samesite="strict")  # for this folder
        return response


@cache
def asset(name: str) -> bytes:
    return files("clew.web").joinpath("static", name).read_bytes()


async def _form(request: Request) -> Query:
    """One that is too large is taken for empty, and so refused."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > FORM_LIMIT:
            return Query()
    return Query(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
