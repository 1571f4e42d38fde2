"""Research a question in a folder of documents, for far more steps than the model's window holds.

    pip install openai
    python examples/research_agent.py FOLDER "QUESTION" --model NAME --window 4096

It talks to Ollama, or to the server at $OPENAI_BASE_URL. The agent keeps its whole history and never trims it: Clew
decides what the model sees. Commands are plain text, so that a model which takes no tools can give them, and one which
gives none is still led through the best passages in turn.
"""

import argparse
import os
import re
import sqlite3
import textwrap
from functools import partial
from pathlib import Path

from openai import BadRequestError, OpenAI

from clew import Memory, Run

PASSAGE = 600  # characters; several must fit in a small window
SOURCES = 3  # as many steps as Clew opens at once
SUFFIXES = {".md", ".rst", ".txt"}
INSTRUCTIONS = """\
You research a question in a folder of documents, a passage at a time. After each passage, say in one sentence what it \
tells you about the question. To steer, add one of these on a line of its own:
SEARCH some words
MORE (for the rest of this document)
DONE (once you can answer in full)"""
COMMAND = re.compile(r"^\W*(SEARCH|MORE|DONE)\b\W*(.*)", re.MULTILINE)


class Documents:
    """The passages of a folder. Each is handed out once, so an agent that repeats itself still gets somewhere."""

    def __init__(self, folder: Path) -> None:
        self.db = sqlite3.connect(":memory:")
        self.db.execute("CREATE VIRTUAL TABLE unread USING fts5(file, text, tokenize=porter)")
        self.latest = 0
        for file in sorted(folder.rglob("*")):
            if file.suffix in SUFFIXES and file.is_file():
                name, text = str(file.relative_to(folder)), " ".join(file.read_text("utf-8-sig", "replace").split())
                self.db.executemany(
                    "INSERT INTO unread VALUES (?, ?)", [(name, p) for p in textwrap.wrap(text, PASSAGE)]
                )

    def search(self, query: str) -> str | None:
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
        return self._take("unread MATCH ? ORDER BY rank", words) if words else None

    def more(self) -> str | None:
        return self._take("rowid = ?", self.latest + 1)

    def _take(self, where: str, value: object) -> str | None:
        found = self.db.execute(f"SELECT rowid, file, text FROM unread WHERE {where} LIMIT 1", [value]).fetchone()
        if found is None:
            return None
        self.latest, file, text = found
        self.db.execute("DELETE FROM unread WHERE rowid = ?", [self.latest])
        return f"{file}: {text}"


class Agent:
    """A conversation that only grows."""

    def __init__(self, run: Run, client: OpenAI, model: str) -> None:
        self.run, self.send = run, partial(client.chat.completions.create, model=model)
        self.history = [{"role": "system", "content": INSTRUCTIONS}]

    def say(self, text: str, tokens: int) -> str:
        self.history.append({"role": "user", "content": text})
        view = self.run.compose(self.history, reply_tokens=tokens)  # the task, a ledger of the past, the latest steps
        try:
            response = self.send(messages=view, max_tokens=tokens)
        except BadRequestError as error:
            if (view := self.run.shrink(error)) is None:
                raise
            response = self.send(messages=view, max_tokens=tokens)
        self.run.record(response)
        self.history.append({"role": "assistant", "content": response.choices[0].message.content or ""})
        return self.history[-1]["content"]


def explore(agent: Agent, documents: Documents, question: str, turns: int, tokens: int) -> None:
    said = agent.say(f"Research this question: {question}", tokens)
    for turn in range(1, turns + 1):
        command, words = found.groups() if (found := COMMAND.search(said)) else ("", "")
        chosen = documents.more() if command == "MORE" else documents.search(words)
        passage = chosen or documents.search(question)
        if passage is None or (command == "DONE" and turn > 1):
            return
        said = agent.say(f"Observation: {passage}", tokens)  # this opening tells Clew that the user did not say it
        print(f"{turn:>4}  {passage.partition(': ')[0]}  {textwrap.shorten(said, 80)}", flush=True)


def conclude(agent: Agent, memory: Memory, question: str, tokens: int) -> None:
    """Clew opens the steps that a message names, so the best passages return, however long ago they were cut."""
    sources = memory.recall(question, SOURCES, run=agent.run.id, kind="tool")
    refs = " ".join(f"[{hit.ref}]" for hit in sources)
    answer = agent.say(
        f"Stop reading. Answer from what you found, and from {refs or 'nothing else'}. {question}", tokens
    )
    print(f"\n{answer}\n", *(f"[{hit.ref}] {hit.text}" for hit in sources), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="of .md, .rst and .txt files")
    parser.add_argument("question")
    parser.add_argument("--model", required=True)
    parser.add_argument("--window", type=int, default=4096, help="the model's context, in tokens")
    parser.add_argument("--turns", type=int, default=200, help="the most passages to read")
    parser.add_argument("--reply", type=int, default=100, help="the most tokens in a reply")
    given = parser.parse_args()
    if not given.folder.is_dir():
        parser.error(f"{given.folder} is not a folder")

    address, key = os.getenv("OPENAI_BASE_URL", "http://127.0.0.1:11434/v1"), os.getenv("OPENAI_API_KEY", "none")
    client, documents = OpenAI(base_url=address, api_key=key), Documents(given.folder)
    with Memory() as memory, memory.run(given.window, model=given.model) as run:
        agent = Agent(run, client, given.model)
        explore(agent, documents, given.question, given.turns, given.reply)
        conclude(agent, memory, given.question, 4 * given.reply)
        run.finish()
        print(f"\nEvery step is kept: clew show {run.id}")


if __name__ == "__main__":
    main()
