import io
import json
import sys
import uuid
from itertools import count

import pytest

from clew.store.store import find_store
from clew.store.trace import Trace
from clew.ui.cli import main

_GEMINI = {
    "UserPromptSubmit": "BeforeAgent",
    "PreToolUse": "BeforeTool",
    "PostToolUse": "AfterTool",
    "Stop": "AfterAgent",
}


@pytest.fixture
def hook(monkeypatch, capsys):
    """Run `clew hook` in this process; returns its answer."""
    monkeypatch.setenv("CLEW_RESIDENT", "off")
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)

    def run(arguments, event):
        data = event if isinstance(event, bytes) else json.dumps(event).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        with pytest.raises(SystemExit) as stop:
            main(["hook", *arguments])
        assert stop.value.code == 0
        return json.loads(capsys.readouterr().out)

    return run


class Session:
    """One agent's session, which sends its events as that agent does. Each method returns what the model is told."""

    def __init__(self, hook, folder, agent, id=None):
        self.hook, self.agent, self.id = hook, agent, id or str(uuid.uuid4())
        self.transcript = folder / f"{self.id}.jsonl"
        self.common = {"session_id": self.id, "cwd": str(folder), "transcript_path": str(self.transcript)}
        self._numbers = count(1)

    def event(self, name, **fields):
        name = _GEMINI.get(name, name) if self.agent == "gemini" else name
        return {**self.common, "hook_event_name": name, **fields}

    def send(self, name, **fields):
        answer = self.hook([self.agent], event := self.event(name, **fields))
        if not answer:
            return ""
        said = answer.pop("hookSpecificOutput")
        assert not answer and said.keys() == {"hookEventName", "additionalContext"}
        assert said["hookEventName"] == event["hook_event_name"] and len(said["additionalContext"].encode()) < 10_000
        return said["additionalContext"]

    def start(self, source="startup"):
        return self.send("SessionStart", source=source)

    def prompt(self, text):
        return self.send("UserPromptSubmit", prompt=text)

    def call(self, command, **fields):
        number = next(self._numbers)
        if self.agent == "gemini":
            return {"tool_name": "run_shell_command", "tool_input": {"command": command}, "timestamp": number, **fields}
        return {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": f"call_{number}", **fields}

    def shell(self, command, output="", **fields):
        call = self.call(command, **fields)
        response = {"claude-code": {"stdout": output, "stderr": ""}, "codex": output, "gemini": {"llmContent": output}}
        return self.send("PreToolUse", **call) + self.send("PostToolUse", **call, tool_response=response[self.agent])

    def reply(self, text):
        return self.send("Stop", **{"prompt_response" if self.agent == "gemini" else "last_assistant_message": text})

    def end(self):
        return self.send("SessionEnd", reason="other")

    def write(self, *records, path=None):
        (path := path or self.transcript).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def trace(self, agent=""):
        trace = Trace(find_store(), f"{self.id}.{agent}" if agent else self.id)
        with trace.reading():
            return trace

    def steps(self, agent=""):
        return [(step.role, step.full_text) for step in self.trace(agent).path]


@pytest.fixture
def session(hook, tmp_path):
    return lambda agent="claude-code", id=None: Session(hook, tmp_path, agent, id)
