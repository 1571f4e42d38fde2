import logging
import os
import socket

import pytest
from hypothesis import settings

from clew import Memory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def closed_port():
    """An address that refuses every connection. It is held, so that no other program can come to listen there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_providers(monkeypatch, closed_port):
    """Providers are reached by HTTPS, which here and in every subprocess goes to a proxy that is not there."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    for variable in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(variable, closed_port)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The store's folder. No test can reach any other, a real model, or the code that this machine trusts."""
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "store"))
    monkeypatch.setenv("CLEW_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # where trust in code is kept
    monkeypatch.delenv("CLEW_COACH", raising=False)
    monkeypatch.delenv("CLEW_DOSE", raising=False)
    monkeypatch.delenv("CLEW_WRITER", raising=False)
    monkeypatch.delenv("CLEW_WRITER_WINDOW", raising=False)
    monkeypatch.setenv("CLEW_ENCODER", "none")
    monkeypatch.setenv("CLEW_RERANKER", "none")
    for variable in [name for name in os.environ if name.startswith(("CLEW_LLM", "OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(variable)
    return tmp_path / "store"


@pytest.fixture(autouse=True)
def sound_cues(caplog):
    """The coach hides a cue's failure from its host, and must not hide it from a test."""
    yield
    assert not [record.getMessage() for record in caplog.get_records("call") if "cue failed" in record.getMessage()]


@pytest.fixture
def memory(home):
    with Memory(home) as memory:
        yield memory


@pytest.fixture
def clew(capsys):
    """Run the command; returns its status, output and errors."""
    from clew.ui.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    yield run
    logging.getLogger("clew").handlers.clear()


def pytest_make_parametrize_id(val, argname):
    """Bytes go by their argument's name. Packed ones hold the time, and each worker must collect the same names."""
    return argname if isinstance(val, bytes) else None
