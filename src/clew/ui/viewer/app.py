"""The viewer's ASGI application: who may see a page, and which function answers."""

import asyncio
import base64
import hashlib
import logging
import secrets
from collections.abc import Callable, Collection, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl

from markupsafe import Markup
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from clew.errors import ClewError
from clew.integrations.http_server import bears, is_other_site, is_secret
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.ui.viewer import library_pages as editing
from clew.ui.viewer import library_pages as lessons
from clew.ui.viewer import library_pages as library
from clew.ui.viewer import library_pages as review
from clew.ui.viewer import run_pages as costs
from clew.ui.viewer import run_pages as runs
from clew.ui.viewer import run_pages as search
from clew.ui.viewer import run_pages as workshop
from clew.ui.viewer.render import Anchors, Links, address, environment, render
from clew.ui.viewer.run_pages import overall
from clew.ui.viewer.site import Missing, Onward, Page, Query, Site
from clew.ui.viewer.timeline import Timeline, total

# Who may see a page: whoever has the token, and no other site in their browser.
#
# A browser sends a host's cookies to each of its ports, where another account may listen.
# So a browser that has signed in
# is served under a path that nobody can guess, and its cookie holds for that path alone.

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


FORM_LIMIT = 10_000_000  # bytes: the largest entry, with every byte spelt out for an address
Handler = Callable[[Site, Query], Page | Onward]
PAGES: dict[str, Handler] = {
    "": runs.runs_page,
    "run": runs.run,
    "step": runs.step,
    "search": search.search,
    "library": library.folder,
    "entry": library.entry,
    "edit": editing.form,
    "lessons": lessons.listed,
    "doses": lessons.doses,
    "review": review.waiting,
    "workshop": workshop.workshop_page,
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

    def warm_up(self) -> None:
        for name in environment().list_templates():
            environment().get_template(name)
        self.site.warm()

    def close(self) -> None:
        self.site.close()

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
    return files("clew.ui.viewer").joinpath("static", name).read_bytes()


async def _form(request: Request) -> Query:
    """One that is too large is taken for empty, and so refused."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > FORM_LIMIT:
            return Query()
    return Query(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


RUNS_WRITTEN = 10  # in full, the longest; each holds all of its steps


def write_replay(path: Path, timelines: Sequence[tuple[str, Timeline]], window: int, policy: str) -> None:
    """Each timeline comes with the name of its recording."""
    longest = sorted(timelines, key=lambda pair: -pair[1].billing.bill.whole)
    written = [{"name": name, **overall(timeline)} for name, timeline in longest[:RUNS_WRITTEN]]
    refs = [ref for _, timeline in longest[:RUNS_WRITTEN] for ref in timeline.places]
    bill = total(timeline.billing.bill for _, timeline in timelines)
    write(path, "replay_file", refs, runs=written, every=longest, bill=bill, window=window, policy=policy)


def write(path: Path, template: str, refs: Collection[str] = (), **values: Any) -> None:
    style = asset("clew.css")
    digest = base64.b64encode(hashlib.sha256(style).digest()).decode()
    path.write_bytes(render(template, links=Anchors(refs), style=Markup(style.decode()), style_digest=digest, **values))
