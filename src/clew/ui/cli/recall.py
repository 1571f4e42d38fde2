"""`clew recall`, `ask` and `sync`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from clew.memory import Memory
from clew.recall.hits import TIERS, Answer, Hit
from clew.store.disk import Unwritable
from clew.store.store import find_store, searchable_copy
from clew.ui.cli.arguments import Json, Switch, UserId
from clew.ui.cli.output import Report, print_report, progress_bars, to_the_minute, warn

LINES_SHOWN = 8  # of a passage; an episode, or a step or entry that was asked for by ref, is shown whole


def recall(
    *query: str,
    k: Annotated[int, Parameter(name=["-k"])] = 10,
    user_id: UserId = None,
    deep: Switch = False,
    run: str | None = None,
    kind: str | None = None,
    since: str | None = None,
    until: str | None = None,
    json: Json = False,
) -> None:
    """Search past runs and the library for the steps and entries that answer a question.

    Args:
        query: A question or some words. Dates, refs and "step 124" are understood.
        k: How many results to show.
        deep: Rerank the results with a cross-encoder: slower, and a little better.
        run: Search only this run.
        kind: Only `user`, `pasted`, `agent`, `call`, `tool` or `system` text; `entry`; or `episode`, for whole runs.
        since: The earliest day or time, such as 2025-03-01.
        until: The latest day or time.
    """

    def search(home: Path | None = None) -> list[Hit]:
        with Memory(home) as memory:
            words = " ".join(query)
            return memory.recall(words, k, user=user_id, deep=deep, run=run, kind=kind, since=since, until=until)

    try:
        hits = search()
    except Unwritable as error:
        try:
            with searchable_copy(find_store()) as copy:
                hits = search(copy)
        except (OSError, Unwritable):
            raise error from None
        warn(f"a temporary copy was searched, as {error}")
    nothing = "Nothing found. `clew runs` and `clew tree` list what is stored."
    print_report(hits, ["\n\n".join(map(_hit_text, hits)) or nothing], json)


def ask(*question: str, user_id: UserId = None, llm: str | None = None, json: Json = False) -> None:
    """Answer a question from the library and past runs.

    Args:
        question: What you want to know.
        llm: The language model to use when no single passage has the answer, or `none`. By default, $CLEW_LLM.
    """
    with Memory(llm=llm) as memory:
        answer = memory.ask(" ".join(question), user=user_id)
    if answer.notice and not json:
        warn(f"no model's answer was used: {answer.notice}")
    print_report(answer, _answer_report(answer), json)


def sync(*, json: Json = False) -> None:
    """Update the indexes, and enable search by meaning. The first time, this downloads two small models."""
    with Memory() as memory, progress_bars() as bars:
        bar = bars.add_task("Indexing", total=None)
        coverage = memory.sync(progress=lambda now: bars.update(bar, total=now.passages, completed=now.embedded))
    share = f" ({coverage.embedded * 100 // coverage.passages}%)" if coverage.passages else ""
    summary = f"{coverage.passages:,} passages can be found by words, and {coverage.embedded:,}{share} by meaning."
    print_report(coverage._asdict(), [summary], json)


def _hit_text(hit: Hit) -> str:
    lines = hit.text.splitlines()
    if hit.kind != "episode" and hit.score != 1 and lines[LINES_SHOWN:]:
        lines[LINES_SHOWN:] = ["…"]
    superseded = hit.superseded_by and f"superseded by {hit.superseded_by}"
    heading = [hit.ref, hit.kind, to_the_minute(hit.time), f"score {hit.score:.2f}", superseded]
    return "\n    ".join(["  ".join(filter(None, heading)), *lines])


def _answer_report(answer: Answer) -> Report:
    if not answer.confident:
        yield "Memory has no sure answer to that. The best evidence:\n"
    refs = f": {', '.join(answer.refs)}" if answer.refs else ""
    yield f"{answer.text}\n\nTier {answer.tier} ({TIERS[answer.tier]}){refs}"
