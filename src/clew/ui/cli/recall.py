"""`clew recall`, `ask` and `sync`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from clew.memory import Memory
from clew.recall.hits import TIERS, Hit
from clew.store.disk import Unwritable
from clew.store.store import find_store, searchable_copy
from clew.ui.cli.arguments import Flag, Json, UserId
from clew.ui.cli.output import print_json, printable, progress_bars, to_the_minute

LINES_SHOWN = 8  # of a passage; an opened step or entry, or an episode, is shown whole


def recall(
    *query: str,
    k: Annotated[int, Parameter(name=["-k"])] = 10,
    user_id: UserId = None,
    deep: Flag = False,
    run: str | None = None,
    kind: str | None = None,
    since: str | None = None,
    until: str | None = None,
    json: Json = False,
) -> None:
    """Find the entries, and the steps of any run, that answer a question.

    Args:
        query: A question or some words. Dates, refs and "step 124" are understood.
        k: How many hits.
        deep: Rerank with a cross-encoder: slower, and a little better.
        run: Search this run alone.
        kind: `user`, `pasted`, `agent`, `call`, `tool` or `system` passages; `entry`; or `episode`, for runs.
        since: The earliest day or time, such as 2025-03-01.
        until: The last day or time.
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
        print(f"clew: a temporary copy was searched, as {printable(str(error))}", file=sys.stderr)
    if json:
        print_json(hits)
    else:
        print(printable("\n\n".join(map(_shown, hits))) or "Nothing found. `clew runs` and `clew tree` list it all.")


def sync(*, json: Json = False) -> None:
    """Complete the indexes, downloading the encoder and the reranker if need be."""
    with Memory() as memory, progress_bars() as bars:
        bar = bars.add_task("Indexing", total=None)
        coverage = memory.sync(progress=lambda now: bars.update(bar, total=now.passages, completed=now.embedded))
    if json:
        print_json(coverage._asdict())
    else:
        share = f" ({coverage.embedded * 100 // coverage.passages}%)" if coverage.passages else ""
        print(f"{coverage.passages:,} passages can be found by words, and {coverage.embedded:,}{share} by meaning.")


def _shown(hit: Hit) -> str:
    lines = hit.text.splitlines()
    shown = lines if hit.kind == "episode" or hit.score == 1 else lines[:LINES_SHOWN]
    superseded = f"  superseded by {hit.superseded_by}" if hit.superseded_by else ""
    time = f"  {to_the_minute(hit.time)}" if hit.time else ""
    heading = f"{hit.ref}  {hit.kind}{time}  score {hit.score:.2f}{superseded}"
    return "\n".join([heading, *(f"    {line}" for line in shown + ["…"] * (len(lines) > len(shown)))])


def ask(*question: str, user_id: UserId = None, llm: str | None = None, json: Json = False) -> None:
    """Answer a question from the library and the runs.

    Args:
        question: What you want to know.
        llm: The language model for questions that no passage settles, or `none`. By default, $CLEW_LLM.
    """
    with Memory(llm=llm) as memory:
        answer = memory.ask(" ".join(question), user=user_id)
    if json:
        print_json(answer)
        return
    if answer.notice:
        print(printable(f"clew: no model's answer was used: {answer.notice}"), file=sys.stderr)
    doubt = [] if answer.confident else ["Nothing in memory surely answers that. The best evidence:", ""]
    refs = f": {', '.join(answer.refs)}" if answer.refs else ""
    print(printable("\n".join([*doubt, answer.text, "", f"Tier {answer.tier} ({TIERS[answer.tier]}){refs}"])))
