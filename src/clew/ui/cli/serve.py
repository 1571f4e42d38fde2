"""The commands that run a server: `serve`, `wrap`, `mcp` and `ui`.

The MCP SDK and the viewer's templates are slow to load, so each is imported only when it is served.
"""

import gc
import os
import signal
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from urllib.parse import urlencode

from cyclopts import Parameter
from starlette.types import ASGIApp, Receive, Scope, Send

from clew.errors import ClewError
from clew.integrations.http_server import LOOPBACK, HttpServer, token_for
from clew.integrations.proxy.app import Proxy, ProxyServer
from clew.integrations.proxy.environment import redirected, run_wrapped
from clew.memory import Memory
from clew.store.settings import OFF
from clew.store.store import Store, find_store
from clew.store.users import OWNERS, scope_of, scope_of_tools, scope_or
from clew.ui.cli.arguments import PolicyName, Positive, Switch, UserId, policy_named
from clew.ui.cli.output import echo, has_terminal

PROXY_PORT, MCP_PORT, VIEWER_PORT = 2539, 2540, 2541  # the first spells CLEW on a telephone's keys
VIEWER_TOKEN = "CLEW_UI_TOKEN"
COLLECT_AFTER = 150_000  # new objects; at Python's 700, long-lived ledgers are swept so often that requests stall
SWITCH_SECONDS = 0.0002  # between threads; at Python's 0.005, background work delays a request again and again


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of each run that goes through a proxy.

    Args:
        window: The model's context size, in tokens. Ollama and llama.cpp report their own.
        archive: Treat runs with no user as yours, so they recall each other. With --no-archive, nothing is added to a
            run from outside it.
        coach: `cues` (the default, which needs no model), `model` or `off`.
        dose: The lessons to give: `none`, `curated` or `full`. By default, as calibrated.
        writer: Who writes the ledger's story: `off` (the default: no model), `model` ($CLEW_LLM), or `upstream` (each
            request's own model and key).
        shadow: Change no request. Record what Clew would have sent, and report the savings at the end.
    """

    window: Annotated[int | None, Positive] = None
    policy: PolicyName = "ranked"
    archive: bool | None = None
    coach: str | None = None
    dose: str | None = None
    writer: str | None = None
    shadow: Switch = False

    def server(self, memory: Memory, upstream: str, port: int, **more: Any) -> ProxyServer:
        gc.set_threshold(COLLECT_AFTER)
        sys.setswitchinterval(SWITCH_SECONDS)
        choices = self.window, policy_named(self.policy), self.archive, self.coach, self.dose
        return ProxyServer(Proxy(memory, upstream, *choices, writer=self.writer, shadow=self.shadow, **more), port)

    @contextmanager
    def reporting(self, memory: Memory) -> Iterator[None]:
        """In shadow mode, report on the runs that go through the proxy, when it stops."""
        if not self.shadow:
            yield
            return
        from clew.ui.cli.runs import shadow_report

        runs: dict[str, None] = {}
        memory.watch(lambda request, _: runs.setdefault(request.run))
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # by default, it skips `finally`
        try:
            yield
        finally:
            report = list(shadow_report(memory.store.runs.read(run).records for run in list(runs)))
            echo(*report or ["Shadow mode: there is no request to report on."], stderr=True)


DEFAULT_OPTIONS = RunOptions()


def serve(
    *,
    upstream: str,
    port: int = PROXY_PORT,
    options: RunOptions = DEFAULT_OPTIONS,
    ui: bool = True,
    ui_port: int = 0,
    allow_origin: Annotated[list[str] | None, Parameter(negative="")] = None,
) -> None:
    """Run a proxy that adds memory to an OpenAI, Anthropic or Ollama endpoint.

    Args:
        upstream: The provider's base URL, such as http://127.0.0.1:11434/v1.
        port: The port to listen on, at 127.0.0.1.
        ui: Also serve the viewer, and print its address. /clew/ on the proxy redirects there.
        ui_port: The viewer's port; 0 picks a free one.
        allow_origin: A web page that may use the proxy, such as http://localhost:3000.
    """
    with Memory() as memory, options.reporting(memory), ExitStack() as cleanup:
        viewer, query = _start_viewer(memory.store, ui_port, cleanup) if ui else (None, "")
        server = options.server(memory, upstream, port, viewer=viewer, origins=allow_origin or ())
        echo(f"Set your client's base URL to {server.url}\nFor Anthropic's and Ollama's clients, leave out the /v1.")
        echo(f"Runs are recorded in {memory.store.home}" + (f", and shown at {viewer}/{query}" if ui else ""))
        if options.archive is None:
            echo("A run recalls no other run, unless it has a user or you add --archive to say that all are yours.")
        if options.shadow:
            echo("Shadow mode: no request is changed. Stop the proxy for a report, or see `clew show RUN`.")
        server.serve()


def wrap(
    *command: str, upstream: str | None = None, options: RunOptions = DEFAULT_OPTIONS, user_id: UserId = None
) -> int:
    """Run one command with its model requests sent through Clew.

    Args:
        command: The command and its arguments, after `--`.
        upstream: The base URL for OpenAI's clients, or for `claude`. By default, the one that the command would use.
    """
    if not command:
        raise ClewError("wrap needs a command, as in: clew wrap --window 8000 -- python agent.py")
    with Memory() as memory, options.reporting(memory), ExitStack() as servers:

        def proxy_for(url: str) -> str:
            user = scope_or(user_id, scope_of(None, archive=True) if options.archive else OWNERS)
            servers.enter_context((server := options.server(memory, url, 0, user=user)).in_background())
            return server.url

        return run_wrapped(*redirected(command, os.environ, upstream, proxy_for))


def mcp(
    *,
    http: Switch = False,
    host: str | None = None,
    port: int | None = None,
    private: Switch = False,
    user_id: UserId = None,
    archive: Switch = False,
    llm: str = OFF,
    model: str | None = None,
    dose: str | None = None,
) -> None:
    """Serve memory as MCP tools, over standard input and output or over HTTP.

    Args:
        http: Serve streamable HTTP at /mcp. Clients need the token that is printed, or $CLEW_MCP_TOKEN.
        host: The address to listen on: 127.0.0.1 by default. One that other machines reach needs $CLEW_MCP_TOKEN.
        port: The port to listen on: 2540 by default.
        private: Keep what the agent adds out of git until you share it.
        archive: Over HTTP, treat callers that name no user as you. Otherwise they see only the shared library.
        llm: A language model for `ask`. $CLEW_LLM is not used, since the caller is a model and can read the evidence.
        model: The client's model. Its calibrated dose of lessons is added to the server's instructions.
        dose: Add this dose of lessons instead: `curated` or `full`.
    """
    from clew.integrations.mcp_server import McpListener, mcp_server, serve_stdio, why_not_write

    if not http and (host, port) != (None, None):
        raise ClewError("--host and --port are for HTTP; add --http")
    if has_llm := llm.strip().lower() not in ("", OFF):
        from clew.models.llm import parse_spec

        parse_spec(llm.strip())  # refuse a bad one now, and not at the first question
    with Memory(llm=llm) as memory:
        scope = scope_of_tools(user_id, archive, private=private) if http or user_id is not None or archive else OWNERS
        lessons = memory.guidance(user=scope, model=model, dose=dose) if model or dose else ""  # hooks give them too
        refusal = why_not_write(memory.store.home)
        server = mcp_server(memory, scope=scope, private=private, has_llm=has_llm, no_writing=refusal, lessons=lessons)
        if http:
            listener = McpListener(server, host or LOOPBACK, MCP_PORT if port is None else port)
            echo(f"Serving {memory.store.home} at {listener.url}")
            listener.serve()
        else:
            if has_terminal():
                echo("Waiting for an MCP client; Ctrl-D quits. `clew install AGENT` sets one up.", stderr=True)
            serve_stdio(server)


def ui(
    *, host: str = LOOPBACK, port: int = VIEWER_PORT, open_: Annotated[bool | None, Parameter(name="--open")] = None
) -> None:
    """Browse runs and the library in a web browser. It prints an address with an access token.

    Args:
        host: The address to listen on. One that other machines reach needs $CLEW_UI_TOKEN.
        port: The port to listen on; 0 picks a free one.
        open_: Open a browser. This is the default in a terminal.
    """
    from clew.ui.viewer.app import Viewer

    store = find_store()
    token, query = token_for(host, VIEWER_TOKEN)
    with closing(Viewer(store, token)) as viewer, TemporaryDirectory(prefix="clew-") as private:
        server = HttpServer(viewer, host, port)
        viewer.warm_up()
        echo(f"Showing {store.home} at {server.root}/{query}")
        if sys.stdout.isatty() if open_ is None else open_:
            # Other accounts can read the browser's command line, so the token goes by way of a private file.
            page, address = Path(private, "open.html"), f"{server.root}/?{urlencode({'token': token})}"
            page.write_text(f'<meta http-equiv="refresh" content="0; url={escape(address)}">', encoding="utf-8")
            threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        server.serve()


def _start_viewer(store: Store, port: int, cleanup: ExitStack) -> tuple[str, str]:
    """Serve the viewer on its own port, an origin that no page of the upstream has. Return its root and query."""
    token, query = token_for(LOOPBACK, VIEWER_TOKEN)

    @cache
    def viewer() -> ASGIApp:
        from clew.ui.viewer.app import Viewer

        return cleanup.enter_context(closing(Viewer(store, token)))

    async def load_and_answer(scope: Scope, receive: Receive, send: Send) -> None:
        await viewer()(scope, receive, send)

    server = HttpServer(load_and_answer, LOOPBACK, port, "--ui-port")
    cleanup.enter_context(server.in_background())
    return server.root, query
