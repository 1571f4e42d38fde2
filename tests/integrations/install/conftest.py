import pytest


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A home folder. No test can reach the real one."""
    folder = tmp_path / "user"
    folder.mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(folder))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    return folder


@pytest.fixture(autouse=True)
def project(user, monkeypatch):
    folder = user / "code" / "shop"
    (folder / ".git").mkdir(parents=True)
    (folder / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def save():
    def save(file, content):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return save


@pytest.fixture
def disk(user):
    """Every file and folder in the home, as it is now."""
    return lambda: {path: path.is_file() and path.read_bytes() for path in user.rglob("*")}


@pytest.fixture
def started_as(tmp_path, monkeypatch, save):
    """Have the command think that it was started from a script in this folder."""

    def started_as(folder, body='echo "$@"'):
        script = save(tmp_path / folder / "clew", f"#!/bin/sh\n{body}\n")
        script.chmod(0o755)
        monkeypatch.setattr("sys.argv", [str(script)])
        return script

    return started_as


@pytest.fixture
def answer(monkeypatch):
    """Sit at a terminal and give these answers. A function among them is called for its answer."""

    def answer(*replies):
        left = list(replies)
        monkeypatch.setattr("sys.stdin.isatty", lambda: True)
        monkeypatch.setattr("builtins.input", lambda _: reply() if callable(reply := left.pop(0)) else reply)

    return answer
