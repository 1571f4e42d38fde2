"""The commands that run a server: `serve`, `wrap`, `mcp` and `ui`."""

import asyncio
import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import webbrowser
from contextlib import ExitStack, closing
from functools import cache
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import urlencode

from cyclopts import Parameter
from starlette.types import ASGIApp, Receive, Scope, Send

from clew.errors import ClewError
from clew.integrations.http_server import LOOPBACK, listen, server_for, token_for
from clew.integrations.mcp_server import mcp_server, serve_stdio
from clew.integrations.proxy.app import Proxy, ProxyServer
from clew.integrations.proxy.environment import redirected
from clew.memory import Memory
from clew.store.project import holds_home
from clew.store.settings import OFF
from clew.store.store import find_store
from clew.store.users import OWNERS, scope_of, scope_of_tools, scope_or
from clew.ui.cli.arguments import Flag, PolicyName, Positive, UserId, policy_named
from clew.ui.viewer.app import TOKEN, Viewer
from clew.ui.viewer.render import compile_templates

PROXY_PORT = 2539  # CLEW on a telephone's keys
COLLECT_AFTER = 150_000  # new objects; at Python's 700, long-lived ledgers are swept so often that requests stall
WATCH_SECONDS = 0.05  # between two looks at a wrapped command
TURN_SECONDS = 0.0002  # of a thread; at Python's 0.005, a request waits that long for work behind it, again and again
Window = Annotated[
    int | None, Positive, Parameter(help="The model's whole context, in tokens. Ollama and llama.cpp tell their own.")
]
Archive = Annotated[
    bool | None,
    Parameter(help="Take every run with no user for yours, so that earlier ones may add to it; or let nothing add."),
]
Coach = Annotated[str | None, Parameter(help="`off`; `cues`, which need no model and are the default; or `model`.")]
Dose = Annotated[str | None, Parameter(help="Of lessons: `none`, `curated` or `full`. By default, what was measured.")]


def serve(
    *,
    upstream: str,
    port: int = PROXY_PORT,
    window: Window = None,
    policy: PolicyName = "ranked",
    archive: Archive = None,
    coach: Coach = None,
    dose: Dose = None,
    ui: bool = True,
    ui_port: int = 0,
    allow_origin: Annotated[list[str] | None, Parameter(negative="")] = None,
) -> None:
    """Run a proxy that gives an OpenAI, Anthropic or Ollama endpoint a memory.

    Args:
        upstream: The provider's base URL, such as http://127.0.0.1:11434/v1.
        port: The port to listen on, at 127.0.0.1.
        ui: Serve the viewer too, at an address with a token. /clew/ on the proxy leads there.
        ui_port: The viewer's port; 0 takes any free one.
        allow_origin: A web page that may use the proxy, such as http://localhost:3000.
    """
    with Memory() as memory, ExitStack() as closing:
        viewer, query = _start_viewer(ui_port, closing) if ui else (None, "")
        choices = window, policy_named(policy), archive, coach, dose
        server = ProxyServer(Proxy(memory, upstream, *choices, viewer=viewer, origins=allow_origin or ()), port)
        print(f"Set your client's base URL to {server.url}\nFor Anthropic's and Ollama's clients, leave out the /v1.")
        print(f"Runs are kept in {find_store().runs}" + f", and shown at {viewer}/{query}" * ui, flush=True)
        if archive is None:
            print("A run sees no other, unless it has a user or --archive says that all are yours.", flush=True)
        _tune_python()
        server.serve()


def wrap(
    *command: str,
    upstream: str | None = None,
    window: Window = None,
    policy: PolicyName = "ranked",
    archive: Archive = None,
    coach: Coach = None,
    dose: Dose = None,
    user_id: UserId = None,
) -> int:
    """Run a command with its base URLs pointed at a proxy of its own.

    Args:
        command: The command and its arguments, after `--`.
        upstream: The base URL for OpenAI's clients, or for `claude`. By default, where the command would have gone.
    """
    if not command:
        raise ClewError("wrap needs a command, as in: clew wrap --window 8000 -- python agent.py")
    with Memory() as memory, ExitStack() as serving:

        def proxy_for(url: str) -> str:
            user = scope_or(user_id, scope_of(None, archive) if archive else OWNERS)
            server = ProxyServer(Proxy(memory, url, window, policy_named(policy), archive, coach, dose, user=user), 0)
            serving.enter_context(server.in_background())
            return server.url

        arguments, environment = redirected(command, os.environ, upstream, proxy_for)
        _tune_python()
        return _run(arguments, environment)


def _start_viewer(port: int, closing: ExitStack) -> tuple[str, str]:
    """Serve the viewer on its own port, an origin that no page of the upstream has. Return its root and query."""
    token, query = token_for(LOOPBACK, TOKEN)
    socket, root = listen(LOOPBACK, port, "--ui-port")
    server = server_for(_viewer(token, closing), interface="asgi3", lifespan="off")
    threading.Thread(target=server.run, args=[[socket]], daemon=True).start()
    closing.callback(setattr, server, "should_exit", True)
    return root, query


def _viewer(token: str, closing: ExitStack) -> ASGIApp:
    """It is loaded when it is first asked for, so that a proxy which nobody looks at pays nothing for it."""
    lock = threading.Lock()

    @cache
    def load() -> ASGIApp:
        from clew.ui.viewer.app import Viewer

        viewer = Viewer(find_store(), token)
        closing.callback(viewer.site.close)
        return viewer

    def loaded() -> ASGIApp:
        with lock:
            return load()

    async def view(scope: Scope, receive: Receive, send: Send) -> None:
        await (await asyncio.to_thread(loaded))(scope, receive, send)

    return view


def _tune_python() -> None:
    gc.set_threshold(COLLECT_AFTER)
    sys.setswitchinterval(TURN_SECONDS)


def _run(command: list[str], environment: dict[str, str]) -> int:
    if sys.platform == "win32":  # where npm's programs, such as `claude`, are .cmd files that Popen does not look for
        command = [shutil.which(command[0]) or command[0], *command[1:]]
    # The terminal sends Ctrl-C to the child as well, and the child may want to go on after it.
    signal.signal(signal.SIGINT, lambda *_: None)
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        print(f"clew: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    while (status := child.poll()) is None:  # a plain wait would sleep through a signal that another thread took
        if stops and stops.pop():
            child.terminate()
        time.sleep(WATCH_SECONDS)
    return status if status >= 0 else 128 - status


VIEWER_PORT = 2541  # after the proxy's and the MCP server's


def ui(
    *, host: str = LOOPBACK, port: int = VIEWER_PORT, open_: Annotated[bool | None, Parameter(name="--open")] = None
) -> None:
    """Show the store in a browser, at an address with a token.

    Args:
        host: The address to listen on. Beyond loopback, $CLEW_UI_TOKEN must be set.
        port: The port to listen on; 0 takes any free one.
        open_: Open a browser on it. By default, it does when run from a terminal.
    """
    store = find_store()
    token, query = token_for(host, TOKEN)
    viewer = Viewer(store, token)
    socket, url = listen(host, port)
    with closing(viewer.site), ExitStack() as cleanup:
        compile_templates()
        viewer.site.warm()
        print(f"Showing {store.home} at {url}/{query}", flush=True)
        if sys.stdout.isatty() if open_ is None else open_:
            private = cleanup.enter_context(TemporaryDirectory(prefix="clew-"))
            _open(f"{url}/?{urlencode({'token': token})}", Path(private, "open.html"))
        server_for(viewer, interface="asgi3", lifespan="off").run([socket])


def _open(address: str, page: Path) -> None:
    """Open a browser by way of a private file, since other accounts can read the browser's command line."""
    page.write_text(f'<meta http-equiv="refresh" content="0; url={escape(address)}">', encoding="utf-8")
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()


MCP_PORT = 2540  # next to the proxy's


def mcp(
    *,
    http: Flag = False,
    host: str | None = None,
    port: int | None = None,
    private: Flag = False,
    user_id: UserId = None,
    archive: Flag = False,
    llm: str = OFF,
    model: str | None = None,
    dose: str | None = None,
) -> None:
    """Serve memory as MCP tools, over standard input and output unless you ask for HTTP.

    Args:
        http: Serve streamable HTTP at /mcp, to clients with the token that it prints, or $CLEW_MCP_TOKEN.
        host: The address to listen on: 127.0.0.1 by default. Beyond loopback, $CLEW_MCP_TOKEN must be set.
        port: The port to listen on: 2540 by default.
        private: Keep what the agent adds out of git until you share it.
        archive: Over HTTP, take callers that name no user for you. Otherwise they see the shared library alone.
        llm: A language model for `ask`. $CLEW_LLM is not used, since the caller is a model and can read the evidence.
        model: The client's model, whose measured dose of lessons then joins the server's instructions.
        dose: A dose to give in place of that: `curated` or `full`.
    """
    if not http and (host, port) != (None, None):
        raise ClewError("--host and --port are for HTTP; add --http")
    if has_llm := llm.strip().lower() not in ("", OFF):
        from clew.models.llm import parse_spec

        parse_spec(llm.strip())  # a bad one is refused now, and not at some later question
    with Memory(llm=llm) as memory:
        scope = scope_of_tools(user_id, archive, private=private) if http or user_id is not None or archive else OWNERS
        # Only if asked for, or hooks would double them.
        lessons = memory.guidance(user=scope, model=model, dose=dose) if model or dose else ""
        server = mcp_server(
            memory, scope=scope, private=private, has_llm=has_llm, no_writing=_outside_any_project(), lessons=lessons
        )
        if http:
            from clew.integrations.mcp_http import McpListener

            listener = McpListener(server, host or "127.0.0.1", MCP_PORT if port is None else port)
            print(f"Serving {find_store().home} at {listener.url}", flush=True)
            listener.serve()
        else:
            if sys.stdin.isatty():
                print("Waiting for an MCP client; Ctrl-D ends. `clew install AGENT` sets one up.", file=sys.stderr)
            serve_stdio(server)


def _outside_any_project() -> str:
    """A client may start its servers in the home folder. A store made there would serve every folder below it."""
    store = find_store().home
    if os.environ.get("CLEW_HOME") or store.exists() or not holds_home(str(store.parent)):
        return ""
    return f"{store.parent} is not a project, so nothing is kept; the user can start you in one, or set $CLEW_HOME"
