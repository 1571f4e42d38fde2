"""How many of a ledger's statements of state are false, as a model finds by checking each against its run.

    python benchmarks/ledger_state.py draw OUT coding.jsonl.gz swe.jsonl.gz ... [--ledgers 100] [--seed 0]
    python benchmarks/ledger_state.py score OUT

Each corpus is gzipped JSON Lines of {messages}.

draw   Takes runs from the corpora in turn, plays each through a window of 8,000 tokens, and picks one of its cuts at
       random. Writes OUT/NAME.md: the ledger's statements of state, numbered, and the run up to that cut in short form.
       Those statements are the items of "Done" and "Open and next", each refusal, each outcome in the working set, and
       each failure that is said to have been fixed. A model then writes OUT/NAME.labels.json, as that file tells it to.
score  Counts the labels. The interval is Wilson's, over the statements that could be checked.
"""

import argparse
import gzip
import json
import math
import random
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clew import Memory

Message = dict[str, Any]
WINDOW = 8000
LONGEST = 160  # messages before a cut; a longer run could not be checked with care
CITED, OTHER, READ = 700, 220, 90  # characters of a step that a statement cites; of any other; of a mere read
LABELS = ("true", "false", "unclear")
INSTRUCTIONS = """Check each numbered statement against the run below it. [r:N] is step N, "…" marks text left out, and
lines after ">" quote a call or its result. "You" is the agent. Judge as of the run's last step.

- "false": the run contradicts any part of it: a file, an outcome, a count, a status, a quotation, or a claim that
  something did not happen. A list of files is false if it names one wrongly, or lacks one that the agent plainly edited
  and does not say "and N more". Scratch files that were removed again are rightly left out.
- "unclear": the short form of the run does not let you tell. {name}.full.txt has every step whole; search it first.
- "true": otherwise. "ran" says only that a command was run, and "written" that a file was written whole.

Save a JSON object as {name}.labels.json beside this file, with a key for every number, such as
{{"1": "true", "2": "false: step 41 edits it again"}}."""
_READS = re.compile(r'^(?:Read|Grep|Glob|get_|search_)|"command": "(?:grep|sed -n|nl|ls|find|cat [^<>])[^>;&]*$')


def ledgers(messages: list[Message]) -> Iterator[tuple[int, str]]:
    """Yield the ledger of each cut, with the number of messages before it."""
    last = ""
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory, memory.run(WINDOW, id="r") as run:
        for end, message in enumerate(messages[:LONGEST]):
            if message["role"] == "assistant" and end and messages[end - 1]["role"] != "assistant":
                sent = "\n".join(str(one.get("content")) for one in run.compose(messages[:end]))
                if (found := re.search(r"<clew-ledger>.*?</clew-ledger>", sent, re.DOTALL)) and found[0] != last:
                    last = found[0]
                    yield end, last


def statements(ledger: str) -> Iterator[str]:
    for title, body in re.findall(r"^## (.*)\n((?:.+\n?)+)", ledger.removesuffix("</clew-ledger>"), re.MULTILINE):
        for item in re.split(r"\n(?=- )", body.strip()):
            first = item.partition("\n")[0]
            if title.startswith(("Done", "Open")) or re.search(
                r"\] Refused|\((?:declining|answering) |\n  Worked", item
            ):
                yield item
            elif title.startswith("Working") and re.search(r" \([a-z ]+\)$", first):
                yield first


def shown(message: Message, length: int | None) -> str:
    calls = [
        f"CALL {call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls") or ()
    ]
    texts = [re.sub(r"\s*\n\s*", " ⏎ ", text.strip()) for text in [message.get("content") or "", *calls] if text]
    if length:
        texts = [
            text if len(text) <= length else f"{text[: length * 3 // 5]} … {text[-length * 2 // 5 :]}" for text in texts
        ]
    return " ".join(texts)


def write_case(out: Path, name: str, messages: list[Message], said: list[str]) -> None:
    cited = {int(number) + after for number in re.findall(r"\[r:(\d+)\]", "\n".join(said)) for after in (0, 1)}
    steps, is_read = [], False
    for number, message in enumerate(messages, 1):
        if message["role"] != "tool":
            calls = [call["function"] for call in message.get("tool_calls") or ()]
            is_read = bool(calls) and all(_READS.search(call["name"] + call["arguments"]) for call in calls)
        length = CITED if number in cited else READ if is_read else OTHER
        steps.append(f"{number} {message['role']}: {shown(message, length)}")
    numbered = [f"{number}. {item.removeprefix('- ')}" for number, item in enumerate(said, 1)]
    parts = [INSTRUCTIONS.format(name=name), "## Statements", "\n".join(numbered), "## The run", "\n".join(steps)]
    (out / f"{name}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    whole = (f"{number} {message['role']}: {shown(message, None)}\n" for number, message in enumerate(messages, 1))
    (out / f"{name}.full.txt").write_text("".join(whole), encoding="utf-8")


def cases(path: Path, chance: random.Random) -> Iterator[tuple[str, list[Message], list[str]]]:
    """Yield one cut from each run of a corpus that has any, in random order."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = list(enumerate(file))
    chance.shuffle(rows)
    for index, row in rows:
        # The corpus's own label of a result is not something that Clew would be sent.
        messages = [{k: v for k, v in one.items() if k != "failed"} for one in json.loads(row)["messages"]]
        if cuts := [(end, said) for end, ledger in ledgers(messages) if (said := list(statements(ledger)))]:
            end, said = chance.choice(cuts)
            yield f"{path.name.partition('.')[0]}-{index}-{end}", messages[:end], said


def draw(out: Path, corpora: list[Path], wanted: int, seed: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    sources, counts = [cases(path, random.Random(f"{seed} {path.name}")) for path in corpora], {}
    while sources and len(counts) < wanted:
        if case := next(source := sources.pop(0), None):
            write_case(out, *case)
            counts[case[0]] = len(case[2])
            sources.append(source)
    (out / "drawn.json").write_text(json.dumps(counts, indent=1))
    print(f"{len(counts)} ledgers, {sum(counts.values())} statements")


def score(out: Path) -> None:
    drawn, tally = json.loads((out / "drawn.json").read_text()), Counter[tuple[str, str]]()
    labelled = [name for name in drawn if (out / f"{name}.labels.json").exists()]
    for name in labelled:
        labels = json.loads((out / f"{name}.labels.json").read_text())
        for number in map(str, range(1, drawn[name] + 1)):
            label = labels.get(number, "").partition(":")[0].strip().lower()
            if label not in LABELS:
                raise SystemExit(f"{name}: statement {number} has no label")
            tally.update([(name.partition("-")[0], label), ("all", label)])
            if label == "false":
                print(f"{name} {number}. {labels[number]}")
    print(f"{len(labelled)} of {len(drawn)} ledgers are labelled")
    for corpus in sorted({corpus for corpus, _ in tally}):
        true, false, unclear = (tally[corpus, label] for label in LABELS)
        checked = max(true + false, 1)
        middle, half = false + 1.92, 1.96 * math.sqrt(false * true / checked + 0.96)
        low, high = (max(middle + sign * half, 0) / (checked + 3.84) for sign in (-1, 1))
        print(
            f"{corpus}: {false} of {checked} false, {false / checked:.1%} ({low:.1%} to {high:.1%}); {unclear} unclear"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=("draw", "score"))
    parser.add_argument("out", type=Path)
    parser.add_argument("corpora", type=Path, nargs="*")
    parser.add_argument("--ledgers", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.command == "draw":
        draw(given.out, given.corpora, given.ledgers, given.seed)
    else:
        score(given.out)


if __name__ == "__main__":
    main()
