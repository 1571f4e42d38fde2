"""Write the pages of a handover test, with a language model as the writer of the ledger's story.

    python benchmarks/handover_writer.py CASES OUT --llm URL#MODEL [--window 8000]

CASES is gzipped JSON Lines: each has an `id`, a run's `messages`, and `questions`. OUT/writer/ID.md gets the request
after a cut at the run's last step, with the questions for a reader. The writer reads the run up to the request before
that one. It is asked once for each case, in the same bytes on every run, so its replies can be prepared offline. A case
whose story fails gets no page.
"""

import argparse
import gzip
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from clew import ClewError, Memory

RUN = "figugira"  # fixed, since refs stand in the prompt; as long as an id that Clew makes
READER = """You are taking over this agent's work, and the request below is all that you have. Answer each question
from it alone, in a sentence or two. Where it does not tell you, answer "not shown"; do not guess.
Save a JSON list of the answers, in order, as {name}.answers.json beside this file."""
Message = dict[str, Any]


def composed(history: list[Message], window: int, llm: str) -> list[Message]:
    last_reply = max(i for i, message in enumerate(history) if message["role"] == "assistant")
    with tempfile.TemporaryDirectory() as home, Memory(home, llm=llm) as memory:
        memory.run(window, id=RUN, writer="model").write_story(history[:last_reply])
        return memory.run(window, id=RUN, writer="off").compose(history)  # or it would order the next story


def strings(value: Any) -> list[str]:
    inner = list(value.values()) if isinstance(value, dict) else value
    return [text for item in inner for text in strings(item)] if isinstance(inner, list) else [str(inner)]


def text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)
    arguments = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or []]
    return "\n".join([content, "\n".join(strings(arguments))])


def shown(message: Message) -> str:
    names = ", ".join(call["function"]["name"] for call in message.get("tool_calls") or [])
    return f"<{message['role']}{' calls ' + names if names else ''}>\n{text(message).strip()}"


def write_page(case: dict[str, Any], view: list[Message], folder: Path) -> None:
    asked = "\n".join(f"{n}. {item['question']}" for n, item in enumerate(case["questions"], 1))
    body = "\n\n".join(map(shown, view))
    page = f"{READER.format(name=case['id'])}\n\n===== REQUEST\n{body}\n\n===== QUESTIONS\n{asked}\n"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{case['id']}.md").write_text(page)
    (folder / f"{case['id']}.tokens").write_text(str(sum(len(text(message)) // 4 + 4 for message in view)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--llm", required=True, help="the writer, as URL#MODEL")
    parser.add_argument("--window", type=int, default=8000, help="the agent's, in tokens")
    parser.add_argument("--writer-window", type=int, default=48_000, help="the writer's, in tokens")
    args = parser.parse_args()
    os.environ["CLEW_WRITER_WINDOW"] = str(args.writer_window)

    failed = 0
    with gzip.open(args.cases, "rt", encoding="utf-8") as lines:
        for case in map(json.loads, lines):
            try:
                write_page(case, composed(case["messages"], args.window, args.llm), args.out / "writer")
            except ClewError as error:
                failed += 1
                print(f"{case['id']}: {error}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
