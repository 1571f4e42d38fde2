"""`clew ui`."""

import sys
import threading
import webbrowser
from contextlib import ExitStack, closing
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import urlencode

from cyclopts import Parameter

from clew.listening import LOOPBACK, listen, server_for, token_for
from clew.trace.store import find_store
from clew.web.app import Viewer
from clew.web.guard import TOKEN
from clew.web.rendering import compile_templates

PORT = 2541  # after the proxy's and the MCP server's


def ui(
    *, host: str = LOOPBACK, port: int = PORT, open_: Annotated[bool | None, Parameter(name="--open")] = None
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
