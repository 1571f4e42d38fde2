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
from pathlib import Path

from openai import BadRequestError, OpenAI

from clew import Memory, Run

PASSAGE = 600  # characters; several must fit in a small window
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


def research(run: Run, client: OpenAI, model: str, documents: Documents, question: str, turns: int, reply: int) -> str:
    history = [{"role": "system", "content": INSTRUCTIONS}]

    def say(text: str, tokens: int = reply) -> str:
        history.append({"role": "user", "content": text})
        view = run.compose(history, reply_tokens=tokens)  # the task, a ledger of what was cut, and the latest steps
        try:
            response = client.chat.completions.create(model=model, messages=view, max_tokens=tokens)
        except BadRequestError as error:
            if (view := run.shrink(error)) is None:
                raise
            response = client.chat.completions.create(model=model, messages=view, max_tokens=tokens)
        run.record(response)
        history.append({"role": "assistant", "content": response.choices[0].message.content or ""})
        return history[-1]["content"]

    said = say(f"Research this question: {question}")
    for turn in range(1, turns + 1):
        command, words = found.groups() if (found := COMMAND.search(said)) else ("", "")
        chosen = documents.more() if command == "MORE" else documents.search(words)
        passage = chosen or documents.search(question)
        if passage is None or (command == "DONE" and turn > 1):
            break
        said = say(f"Observation: {passage}")  # this opening tells Clew that these are not the user's words
        print(f"{turn:>4}  {passage.partition(': ')[0]}  {textwrap.shorten(said, 80)}", flush=True)
    # A question from the user makes Clew recall what bears on it from all that was cut.
    return say(f"Stop reading, and answer from what you found. {question}", 4 * reply)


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
        answer = research(run, client, given.model, documents, given.question, given.turns, given.reply)
        run.finish()
        print(f"\n{answer}\n\nEvery step is kept: clew show {run.id}")


if __name__ == "__main__":
    main()
