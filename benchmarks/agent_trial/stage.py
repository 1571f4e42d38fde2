"""A temporary home and project, with a real agent in it and a scripted model behind it."""

import html
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from providers.wire import tool_call
from standin import Message, Request, StandIn

from agent_trial.programs import PROGRAMS, Move, Program
from clew.store.files.runs import read_trace_file
from clew.store.records import Start

CLEW = str(Path(sys.executable).with_name("clew"))
PATIENCE = 240  # seconds for one command
DONE, SUBAGENT_DONE = "That is all for now.", "It has one line."
# The summary has only the agent's last words, so any other detail is Clew's.
SUMMARY = f"<summary><state_snapshot>{DONE}</state_snapshot></summary>"


class Failed(Exception):
    """A command on which the rest of a trial depends."""


class Stage:
    def __init__(self, agent: str, path: str, folder: Path, provider: StandIn) -> None:
        self.home, self.project, scratch = folder / "home", folder / "project", folder / "tmp"
        for each in (self.home, self.project, scratch):
            each.mkdir(parents=True)
        self.store = self.project / ".clew"
        self.program: Program = PROGRAMS[agent](path, self.home, self.project)
        self.provider = provider
        self.moves: list[Move | list[Move]] = []  # those in a list are made at once
        self.subagent_moves: list[Move] = []
        self.errors = ""
        self._numbers = count(1)
        self._environment = {"HOME": str(self.home), "TMPDIR": str(scratch), "PATH": os.environ["PATH"]}
        self._environment |= {"LANG": "C.UTF-8", "SHELL": "/bin/bash"}
        provider.script = self._reply
        self.run("git", "init", "--quiet")

    def point_at(self, root: str | None) -> None:
        """With None, the agent keeps its own provider, for `clew wrap` to redirect."""
        self._environment |= self.program.environment(root)

    def run(self, *command: str) -> str:
        options = {"env": self._environment, "cwd": self.project, "input": "", "timeout": PATIENCE}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.errors += done.stderr
        if done.returncode:
            raise Failed(f"{' '.join(command)} gave {done.returncode}: {(done.stdout + done.stderr)[-600:]}")
        return done.stdout

    def session(self, *commands: Sequence[str], moves: Sequence[Move | list[Move]] = ()) -> list[Request]:
        """Have the model make these moves. Returns the requests of the main loop."""
        self.moves, before = list(moves), len(self.provider.chats)
        said = [self.run(*command) for command in commands][-1]
        if self.moves or DONE not in said:
            raise Failed(f"the agent stopped with {len(self.moves)} moves left: {said[-600:]}")
        answered = [chat for chat in self.provider.chats[before:] if chat.status == 200]
        return [
            chat for chat in answered if not self.program.is_subagent(chat) and not self.program.is_compaction(chat)
        ]

    @contextmanager
    def serving(self, *flags: str) -> Iterator[str]:
        command = [CLEW, "serve", "--upstream", self.provider.url, "--port", "0", *flags]
        with (self.home / "warnings").open("w+") as warnings:
            options = {"env": self._environment, "cwd": self.project, "stderr": warnings}
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
                try:
                    yield process.stdout.readline().split()[-1].removesuffix("/v1")
                finally:
                    process.terminate()
        self.errors += (self.home / "warnings").read_text()

    def runs(self, kind: Any) -> dict[str, list[Any]]:
        """Each run's records of a kind."""
        logs = [list(read_trace_file(file)) for file in sorted(self.store.glob("runs/*.jsonl"))]
        named = {records[0].id: records for records in logs if records and isinstance(records[0], Start)}
        return {id: [record for record in records if isinstance(record, kind)] for id, records in named.items()}

    def _reply(self, request: Request) -> Message:
        if self.program.is_compaction(request):
            return {"role": "assistant", "content": SUMMARY}
        delegated = self.program.is_subagent(request)
        moves = self.subagent_moves if delegated else self.moves
        if not moves and "complete_task" in request.tools:  # how a subagent of Gemini CLI ends
            moves = [("complete_task", {"result": {"response": SUBAGENT_DONE}})]
        if not moves or not request.tools:
            return {"role": "assistant", "content": SUBAGENT_DONE if delegated else DONE}
        number, move = next(self._numbers), moves.pop(0)
        together = move if isinstance(move, list) else [move]
        calls = [tool_call(f"call_{number}_{i}", *each) for i, each in enumerate(together)]
        return {"role": "assistant", "content": f"Now for step {number}.", "tool_calls": calls}


def shown(request: Request) -> str:
    """All the text that the model reads. Gemini CLI escapes what hooks add."""
    return html.unescape(request.text)
