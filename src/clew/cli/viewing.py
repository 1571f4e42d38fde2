"""`clew ui`."""

import sys
import threading
import webbrowser
from contextlib import closing
from typing import Annotated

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
    """Show the store in a browser.

    Args:
        host: The address to listen on. Beyond loopback, $CLEW_UI_TOKEN must be set.
        port: The port to listen on; 0 takes any free one.
        open_: Open a browser on it. By default, it does when run from a terminal.
    """
    store = find_store()
    viewer = Viewer(store, token_for(host, TOKEN))
    socket, url = listen(host, port)
    with closing(viewer.site):
        compile_templates()
        viewer.site.warm()
        print(f"Showing {store.home} at {url}/", flush=True)
        if sys.stdout.isatty() if open_ is None else open_:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server_for(viewer, interface="asgi3", lifespan="off").run([socket])
