import json
import shutil
import socket
from types import SimpleNamespace

import pytest
from breaking import furnish


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """In a home folder of its own. No test can reach the real one, or a network."""
    folder = tmp_path / "user" / "shop"
    folder.mkdir(parents=True)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(folder.parent))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(variable, raising=False)
    for call in ("socket.connect", "getaddrinfo"):
        monkeypatch.setattr(f"{socket.__name__}.{call}", lambda *_: pytest.fail("the doctor called a network"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**10))  # whatever room this machine has
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def furnished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLEW_ENCODER", "none")
        patch.setenv("CLEW_RERANKER", "none")
        patch.delenv("CLEW_LLM", raising=False)
        return furnish(tmp_path_factory.mktemp("doctor") / "store")


@pytest.fixture
def store(furnished, home):
    return shutil.copytree(furnished, home)


@pytest.fixture
def doctor(clew, tmp_path, capsys):
    """The troubles by kind. Every examination is held to changing nothing, and to a status that follows the faults."""

    def files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in tmp_path.rglob("*") if path.exists()}

    def examine():
        before, _ = files(), capsys.readouterr()
        status, out, err = clew("doctor", "--json")
        found = [one for one in json.loads(out)["findings"] if one["level"] != "ok"]
        assert (files(), err) == (before, "")
        assert status == any(one["level"] == "fault" for one in found) and all(one["mend"] for one in found)
        return {one["kind"]: "{level}: {path}: {text}; {mend}".format(**one) for one in found}

    return examine
