"""How many questions about a tree of notes `ask` settles with no language model, how rightly, and which it refuses.

Each folder in TREE is imported with `clew import`. A line of QUESTIONS has a `question`, its `kind`, the `files` that
answer it (none, if it cannot be answered) and `answer` keys. An answer is right if its first ref was imported from
one of those files and its text holds one of the keys. Set CLEW_ENCODER and CLEW_RERANKER to `none` to go without.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import quantiles
from typing import Any

from clew import Memory
from clew.library.entry import read_entry
from clew.library.library import Library
from clew.store.store import find_store
from clew.words import terms

Label = dict[str, Any]


def read_lines(path: Path) -> list[Label]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def is_derived(file: Path) -> bool:
    return file.name == "_index.md" or file.name.endswith((".abstract.md", ".overview.md"))


def holds_answer(label: Label, text: str) -> bool:
    return any(key.casefold() in " ".join(text.casefold().split()) for key in label["answer"])


def origins(tree: Path, home: Path) -> dict[str, str]:
    """The file that each entry came from. Import re-spells names and links, so they are matched by their words."""
    files = {
        file.relative_to(tree).as_posix(): set(terms(read_entry(file.name, file.read_bytes(), private=False).text))
        for file in tree.rglob("*.md")
        if not is_derived(file)
    }

    def origin(words: set[str]) -> str:
        return max(files, key=lambda name: len(files[name] & words) / len(files[name] | words | {""}))

    entries = Library(find_store(home)).listing().under()
    return {entry.ref: origin(set(terms(entry.text))) for entry in entries}


def share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / max(whole, 1):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tree", type=Path)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--show", action="store_true", help="print each question that went wrong")
    args = parser.parse_args()

    counts: Counter[str] = Counter()
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, ".clew")
        for name in [name for name in os.environ if name.startswith("CLEW_LLM")]:
            del os.environ[name]
        for folder in sorted(args.tree.glob("*/")):
            command = [sys.executable, "-m", "clew", "import", str(folder)]
            subprocess.run(command, check=True, capture_output=True, env=os.environ | {"CLEW_HOME": str(home)})
        came_from = origins(args.tree, home)
        with Memory(home) as memory:
            memory.sync()
            for label in read_lines(args.questions):
                began = time.perf_counter()
                answer = memory.ask(label["question"])
                times.append(1000 * (time.perf_counter() - began))
                outcome = "refused" if not answer.covered else "settled" if answer.confident else "open"
                found = bool(answer.refs) and came_from.get(answer.refs[0]) in label["files"]
                right = found and holds_answer(label, answer.text)
                for group in ("answerable" if label["files"] else "unanswerable", label["kind"]):
                    counts.update([group, f"{group} {outcome}"])
                    counts.update({f"{group} {outcome} entry": found, f"{group} {outcome} right": right})
                if (
                    args.show
                    and outcome in (("refused", "settled") if label["files"] else ("settled", "open"))
                    and not right
                ):
                    print(f"{label['kind']}, {outcome}: {label['question']}\n    {answer.text[:200]!r}")

    settled = counts["answerable settled"]
    print(f"answerable: settled {share(settled, counts['answerable'])}")
    print(f"  rightly {share(counts['answerable settled right'], settled)}")
    print(f"  from the right entry {share(counts['answerable settled entry'], settled)}")
    print(f"  refused {share(counts['answerable refused'], counts['answerable'])}")
    print(f"  of those left open, right {share(counts['answerable open right'], counts['answerable open'])}")
    print(f"unanswerable: refused {share(counts['unanswerable refused'], counts['unanswerable'])}")
    print(f"  settled {share(counts['unanswerable settled'], counts['unanswerable'])}")
    for kind in sorted({label["kind"] for label in read_lines(args.questions)}):
        print(f"{kind}: {counts[kind]} asked, {counts[f'{kind} settled']} settled, {counts[f'{kind} refused']} refused")
    print(f"ask: p50 {quantiles(times, n=20)[9]:.0f} ms, p95 {quantiles(times, n=20)[18]:.0f} ms")


if __name__ == "__main__":
    main()
