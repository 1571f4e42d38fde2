import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    """The folder of converted models. No test can reach any other."""
    monkeypatch.setenv("CLEW_MODELS", str(tmp_path / "models"))
    monkeypatch.delenv("CLEW_EMBEDDINGS_KEY", raising=False)
    return tmp_path / "models"


@pytest.fixture
def serve():
    """Start a loopback server from `answer(request) -> (status, body, headers)`; returns its URL."""
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body, headers = answer(self)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": str(len(body)), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            do_GET = do_HEAD = do_POST = respond

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def dead_url():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def python(tmp_path, dead_url):
    """Run code in a new process, since libraries read their settings on import; returns what it prints."""

    def run(code, hub=dead_url):
        settings = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "ORT_"))}
        settings |= {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "hub-home")}
        program = (
            "import os, sys\nfrom clew.models.encoders import *\n"
            f"try: {code}\nexcept ModelUnavailable as error: print(error)"
        )
        done = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
