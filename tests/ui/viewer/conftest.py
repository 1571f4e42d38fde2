import json
import re
from contextlib import ExitStack, closing, contextmanager
from html import unescape
from pathlib import Path

import httpx2
import pytest

from clew.integrations.http_server import LOOPBACK, HttpServer
from clew.store.store import find_store
from clew.ui.viewer.app import Viewer

EXAMPLE = Path(__file__).parents[3] / "examples/long-run.json"


class Visitor(httpx2.Client):
    """A client of the viewer that sends forms as a browser would."""

    def words(self, page, /, **query):
        answer = self.get(page, params=query)
        assert answer.status_code == 200, answer.text
        return " ".join(unescape(re.sub(r"<[^>]*>", "", answer.text)).split())

    def form(self, page, **query):
        """The hidden fields of its first form that posts."""
        form = self.get(page, params=query).text.partition('method="post"')[2].partition("</form>")[0]
        fields = re.findall(r'<input (?:type="hidden" )?name="(\w+)" value="([^"]*)"', form)
        return {name: unescape(value) for name, value in fields}


@contextmanager
def serving(app):
    with (server := HttpServer(app, LOOPBACK, 0)).in_background():
        yield server.root


@pytest.fixture
def host():
    """Serves an application for the length of the test, and gives its address."""
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(serving(app))


@pytest.fixture
def token():
    return "a-token-of-some-length"


@pytest.fixture
def visit(home, host, token, caplog):
    with ExitStack() as stack:

        def start():
            """A visitor who has not signed in."""
            viewer = stack.enter_context(closing(Viewer(find_store(home), token)))
            visitor = Visitor(base_url=host(viewer), trust_env=False, follow_redirects=True, timeout=60)
            return stack.enter_context(visitor)

        yield start
    assert not [record for record in caplog.get_records("call") if "could not show" in record.getMessage()]


@pytest.fixture
def ui(visit, token):
    visitor = visit()
    visitor.base_url = visitor.get("", params={"token": token}).url
    return visitor


@pytest.fixture
def worked(memory):
    """Plays the example's first steps as the run `r`. Gives each request as it was sent, by its newest step."""

    def play(steps=70, window=4000, **choices):
        recorded = json.loads(EXAMPLE.read_text())
        messages = (recorded["messages"] if isinstance(recorded, dict) else recorded)[:steps]
        run, ends = memory.run(window, id="r", **choices), range(1, len(messages))
        return {end: run.compose(messages[:end]) for end in ends if messages[end]["role"] == "assistant"}

    return play
