import logging
import os

import pytest
from hypothesis import settings

from clew import Memory
from clew.models.llm import ADDRESSES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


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
    for provider in ADDRESSES:
        monkeypatch.setitem(ADDRESSES, provider, "unreachable://in-tests")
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
