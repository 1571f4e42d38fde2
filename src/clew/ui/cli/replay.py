"""`clew replay` and its report."""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from rich.console import RenderableType
from rich.text import Text

from clew.errors import ClewError
from clew.formats.transcripts.files import read_recordings
from clew.store.records import Kept
from clew.store.store import find_store
from clew.ui.cli.arguments import Flag, Html, Json, PolicyName, Positive, policy_named
from clew.ui.cli.output import console, print_json, printable, progress_bars, table
from clew.ui.viewer.timeline import Timeline
from clew.window.layout import CACHED_PRICE, FRESH_PRICE
from clew.words import clip, counted, squeeze
from clew.workshop.replay import Replay
from clew.workshop.replay import replay as replay_one

CUTS_LISTED = 12
RUNS_LISTED = 20
NOTES_LISTED = 4
KEPT_LISTED = {
    "ask": 3,
    "correction": 2,
    "decision": 3,
    "fact": 4,
    "failure": 2,
    "action": 2,
    "excerpt": 2,
    "passage": 6,
}
CHART_HEIGHT = 8
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def print_report(replays: list[Replay], window: int, policy: str, *, ledger: bool, kept: bool) -> None:
    out, first = console(), replays[0]
    subject = first.id if len(replays) == 1 else f"{len(replays)} runs"
    steps, requests = sum(one.steps for one in replays), sum(len(one.sent.tokens) for one in replays)
    title = f"{subject}: {steps:,} steps and {requests:,} requests, through a window of {window:,} ({policy})"
    parts: list[RenderableType] = [Text(printable(title), style="bold")]
    if len(replays) > 1:
        parts += _runs(replays)
    elif first.cuts:
        parts += [_chart(first, min(out.width - 10, 100)), *_cuts(first), *_kept(first), *_notes(first)]
    else:
        parts.append("The history always fitted, so Clew changed nothing. Try a smaller --window.")
    parts += _bill(replays)
    for part in parts:
        out.print(part)
        out.print()
    ledgers = [one.cuts[-1].ledger for one in replays if one.cuts]
    if ledger:
        print(printable("\n\n".join(ledgers)))
    elif ledgers and len(replays) == 1:
        opening = f"`clew show {first.run}` lists the steps." if kept else "With --keep, `clew show` opens the refs."
        out.print(f"--ledger prints the last ledger in full. {opening}", style="dim")


def _chart(one: Replay, width: int) -> Text:
    """The whole history as a shadow behind what was sent, a column to a request or to a few."""
    count = len(one.full.tokens)
    columns = width if count > width else count * (width // count)
    picks = [((column + 1) * count - 1) // columns for column in range(columns)]
    top = max(one.full.tokens)
    chart = Text()
    for row in reversed(range(CHART_HEIGHT)):
        chart.append(f"{top:>8,} " if row == CHART_HEIGHT - 1 else f"{'0' if row == 0 else '':>8} ", style="dim")
        for pick in picks:
            sent, full = (round(8 * (CHART_HEIGHT * bill.tokens[pick] / top - row)) for bill in (one.sent, one.full))
            chart.append(*((_EIGHTHS[min(sent, 8)], "cyan") if sent > 0 else ("·" if full > 3 else " ", "dim")))
        chart.append("\n")
    return chart.append(" " * 9).append("█ tokens sent", "cyan").append("   · the whole history", "dim")


def _cuts(one: Replay) -> Iterator[RenderableType]:
    shown = f", the last {CUTS_LISTED}" if len(one.cuts) > CUTS_LISTED else ""
    yield _heading(f"Cuts ({len(one.cuts)}{shown})", "Between them, each request only appends to the one before.")
    rows = [
        [_number(cut.step), f"{cut.tokens_before:,}", f"{cut.tokens_after:,}", str(cut.left_out), _tally(cut.kept)]
        for cut in one.cuts[-CUTS_LISTED:]
    ]
    numbers = "At step", "History", "Sent", "Left out"
    yield table(rows, *numbers, "In the ledger", right=numbers, wide=("In the ledger",))


def _kept(one: Replay) -> Iterator[RenderableType]:
    kept = one.cuts[-1].kept
    best = [item for kind, most in KEPT_LISTED.items() for item in [k for k in kept if k.kind == kind][:most]]
    if best:
        yield _heading("What the last cut kept, and why", f"The first {len(best)} of {len(kept)}, by kind.")
        rows = [[_number(item.ref), item.kind, item.text, clip(item.why, 40)] for item in best]
        yield table(rows, "Step", "Kind", "Text", "Why", right=("Step",), wide=("Text",))


def _notes(one: Replay) -> Iterator[RenderableType]:
    rows = [[_number(ref), "shortened", "it was oversized; its ref opens the rest"] for ref in one.shortened]
    rows = rows[-NOTES_LISTED:]
    for note in one.notes[-NOTES_LISTED:]:
        cited = ", ".join(_number(ref) for ref in dict.fromkeys(note.cites))
        quoted = squeeze(" ".join(line[2:] for line in note.text.splitlines() if line.startswith("> ")))
        rows.append([_number(note.step), f"recalled {cited}", quoted])
    if rows:
        yield _heading("Between cuts", f"{len(one.notes)} recalled, {len(one.shortened)} shortened; the latest:")
        yield table(sorted(rows, key=lambda row: int(row[0])), "Step", "Clew", "Text", right=("Step",), wide=("Text",))


def _runs(replays: list[Replay]) -> Iterator[RenderableType]:
    longest = sorted(replays, key=lambda one: -max(one.full.tokens))[:RUNS_LISTED]
    yield _heading(f"The {len(longest)} longest", "--run ID shows one up close.")
    rows = [
        [
            one.id,
            str(one.steps),
            f"{max(one.full.tokens):,}",
            str(len(one.cuts)),
            f"{one.sent.cost / one.full.cost:.0%}",
        ]
        for one in longest
    ]
    numbers = "Steps", "History", "Cuts", "Cost"
    yield table(rows, "Run", *numbers, right=numbers)


def _bill(replays: list[Replay]) -> Iterator[RenderableType]:
    sides = [one.full for one in replays], [one.sent for one in replays]
    figures: dict[str, list[float]] = {
        "Largest request": [max(max(bill.tokens) for bill in side) for side in sides],
        "Tokens sent": [sum(sum(bill.tokens) for bill in side) for side in sides],
        "Cost with caching": [sum(bill.cost for bill in side) for side in sides],
    }
    yield _heading("The bill", f"Estimated tokens; a cached one costs {CACHED_PRICE}, any other {FRESH_PRICE}.")
    rows = [[name, f"{full:,.0f}", f"{sent:,.0f}", f"{sent / full:.0%}"] for name, (full, sent) in figures.items()]
    numbers = "Whole history", "With Clew", "Share"
    yield table(rows, "", *numbers, right=numbers)


def _number(ref: str) -> str:
    return ref.rpartition(":")[2]


def _heading(title: str, remark: str) -> Text:
    return Text.assemble((title, "bold cyan"), "  ", (remark, "dim"))


def _tally(kept: list[Kept]) -> str:
    groups = {"correction": "ask", "action": "line", "excerpt": "line"}
    counts = Counter(groups.get(item.kind, item.kind) for item in kept)
    order = (kind for kind in ("ask", "decision", "fact", "failure", "passage", "line") if counts[kind])
    return ", ".join(counted(counts[kind], kind) for kind in order) or "nothing"


def replay(
    file: Path,
    /,
    *,
    window: Annotated[int, Positive] = 8000,
    policy: PolicyName = "ranked",
    run: str | None = None,
    ledger: Flag = False,
    keep: Flag = False,
    html: Html = None,
    json: Json = False,
) -> int:
    """Run the loop over a recorded run, and report. No model is called.

    Args:
        file: A transcript, in any format that `clew import` reads.
        window: The model's whole context, in tokens.
        run: The id of the one run to replay, in a file of several.
        ledger: Also print the last ledger, as the model would read it.
        keep: Record into the store, so that `clew show` opens the refs.
    """
    chosen = policy_named(policy)
    recordings = [recording for recording in read_recordings(file) if run in (None, recording.id)]
    if not recordings:
        raise ClewError(f"{file} has no run {run!r}; leave out --run to see their ids")
    if html and html.exists() and html.samefile(file):
        raise ClewError(f"--html would write over the recording {file}; name another file")
    replays: list[Replay] = []
    timelines: list[tuple[str, Timeline]] = []
    with progress_bars() as progress:
        bar = progress.add_task("Replaying", total=sum(len(recording.messages) for recording in recordings))
        for recording in recordings:
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    store = find_store(None if keep else scratch)
                    replays.append(replay_one(recording, store, window, chosen, lambda: progress.advance(bar)))
                    if html:
                        timelines.append((recording.id, timeline := Timeline(store, replays[-1].run)))
                        timeline.catch_up()
            except ClewError as error:
                where = f"{file}, run {recording.id}" if len(recordings) > 1 else file
                print(f"clew: {where}: {error}", file=sys.stderr)
    if replays and json:
        print_json({"window": window, "policy": policy, **_totals(replays), "runs": list(map(_as_json, replays))})
    elif replays:
        print_report(replays, window, policy, ledger=ledger, kept=keep)
    if replays and html:
        from clew.ui.viewer.app import write_replay

        write_replay(html, timelines, window, policy)
        print(f"Wrote {html}. It holds the steps' text, so read it before you share it.", file=sys.stderr)
    return int(len(replays) < len(recordings))


def _totals(replays: list[Replay]) -> dict[str, Any]:
    return {
        "steps": sum(one.steps for one in replays),
        "requests": sum(len(one.sent.tokens) for one in replays),
        "tokens_sent": sum(sum(one.sent.tokens) for one in replays),
        "tokens_full": sum(sum(one.full.tokens) for one in replays),
        "cost": round(sum(one.sent.cost for one in replays) / sum(one.full.cost for one in replays), 3),
    }


def _as_json(one: Replay) -> dict[str, Any]:
    return {
        "id": one.id,
        "run": one.run,
        **_totals([one]),
        "cuts": one.cuts,
        "notes": one.notes,
        "shortened": one.shortened,
    }
