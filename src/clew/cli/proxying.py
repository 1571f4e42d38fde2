"""`clew serve` and `clew wrap`."""

import asyncio
import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import cache
from typing import Annotated

from cyclopts import Parameter
from starlette.types import ASGIApp, Receive, Scope, Send

from clew.cli.options import PolicyName, Positive, UserId, policy_named
from clew.errors import ClewError
from clew.listening import LOOPBACK, listen, server_for, token_for
from clew.memory import Memory
from clew.proxy.app import Proxy
from clew.proxy.redirecting import redirected
from clew.proxy.server import Server
from clew.trace.store import find_store
from clew.trace.users import OWNERS, scope_of, scope_or
from clew.web.guard import TOKEN

PORT = 2539  # CLEW on a telephone's keys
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
    port: int = PORT,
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
        server = Server(Proxy(memory, upstream, *choices, viewer=viewer, origins=allow_origin or ()), port)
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
            server = Server(Proxy(memory, url, window, policy_named(policy), archive, coach, dose, user=user), 0)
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
        from clew.web.app import Viewer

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
