"""`clew replay` and its report."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

from rich.text import Text

from clew.errors import ClewError
from clew.formats.transcripts.files import read_recordings
from clew.store.records import Kept
from clew.store.store import find_store
from clew.ui.cli.arguments import Html, Json, PolicyName, Positive, Switch, policy_named
from clew.ui.cli.output import Report, Table, console, echo, print_report, printable, progress_bars, warn
from clew.ui.viewer.timeline import Timeline
from clew.window.layout import CACHED_PRICE, FRESH_PRICE
from clew.words import clip, counted, squeeze
from clew.workshop.replay import Replay
from clew.workshop.replay import replay as replay_run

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


def replay(
    file: Path,
    /,
    *,
    window: Annotated[int, Positive] = 8000,
    policy: PolicyName = "ranked",
    run: str | None = None,
    ledger: Switch = False,
    keep: Switch = False,
    html: Html = None,
    json: Json = False,
) -> int:
    """See what Clew would have sent for a recorded run, and what that saves. No model is called.

    Args:
        file: A transcript, in any format that `clew import` reads.
        window: The model's context size, in tokens.
        run: In a file of several runs, the id of the one to replay.
        ledger: Also print the last ledger, as the model would read it.
        keep: Record the run in the store, so that `clew show` can open its refs.
    """
    chosen = policy_named(policy)
    recordings = [recording for recording in read_recordings(file) if run in (None, recording.id)]
    if not recordings:
        raise ClewError(f"{file} has no run {run!r}; leave out --run to see their ids")
    if html and html.exists() and html.samefile(file):
        raise ClewError(f"--html would overwrite the recording {file}; name another file")
    replays: list[Replay] = []
    timelines: list[tuple[str, Timeline]] = []
    with progress_bars() as progress:
        bar = progress.add_task("Replaying", total=sum(len(recording.messages) for recording in recordings))
        for recording in recordings:
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    store = find_store(None if keep else scratch)
                    replays.append(replay_run(recording, store, window, chosen, lambda: progress.advance(bar)))
                    if html:
                        timelines.append((recording.id, timeline := Timeline(store, replays[-1].run)))
                        timeline.catch_up()
            except ClewError as error:
                warn(f"{file}, run {recording.id}: {error}" if len(recordings) > 1 else f"{file}: {error}")
    if replays:
        data = {"window": window, "policy": policy, **_totals(replays), "runs": list(map(_run_json, replays))}
        print_report(data, _report(replays, window, policy, ledger=ledger, kept=keep), json)
    if replays and html:
        from clew.ui.viewer.render import write_replay

        write_replay(html, timelines, window, policy)
        echo(f"Wrote {html}. It holds the steps' text, so read it before you share it.", stderr=True)
    return int(len(replays) < len(recordings))


def _totals(replays: list[Replay]) -> dict[str, float]:
    return {
        "steps": sum(one.steps for one in replays),
        "requests": sum(len(one.sent.tokens) for one in replays),
        "tokens_sent": sum(sum(one.sent.tokens) for one in replays),
        "tokens_full": sum(sum(one.full.tokens) for one in replays),
        "cost": round(sum(one.sent.cost for one in replays) / sum(one.full.cost for one in replays), 3),
    }


def _run_json(one: Replay) -> dict[str, object]:
    added = {"cuts": one.cuts, "notes": one.notes, "shortened": one.shortened}
    return {"id": one.id, "run": one.run, **_totals([one]), **added}


def _report(replays: list[Replay], window: int, policy: str, *, ledger: bool, kept: bool) -> Report:
    first, totals = replays[0], _totals(replays)
    subject = first.id if len(replays) == 1 else f"{len(replays)} runs"
    sizes = f"{totals['steps']:,} steps and {totals['requests']:,} requests"
    yield Text(printable(f"{subject}: {sizes}, through a window of {window:,} ({policy})"), style="bold")
    if len(replays) > 1:
        yield from _longest(replays)
    elif first.cuts:
        yield from (_chart(first), *_cuts(first), *_notes(first))
    else:
        yield "\nThe history always fitted, so Clew changed nothing. Try a smaller --window."
    yield from _bill(replays)
    if ledger:
        yield from (f"\n{one.cuts[-1].ledger}" for one in replays if one.cuts)
    elif len(replays) == 1 and first.cuts:
        refs = f"`clew show {first.run}` lists the steps." if kept else "With --keep, `clew show` opens the refs."
        yield Text(f"\n--ledger prints the last ledger in full. {refs}", style="dim")


def _chart(one: Replay) -> Text:
    """Draw the size of each request as a bar, with the whole history as a shadow behind it."""
    count, width, top = len(one.full.tokens), min(console().width - 10, 100), max(one.full.tokens)
    columns = width if count > width else count * (width // count)
    picks = [((column + 1) * count - 1) // columns for column in range(columns)]
    chart = Text("\n")
    for row in reversed(range(CHART_HEIGHT)):
        chart.append(f"{top:>8,} " if row == CHART_HEIGHT - 1 else f"{'0' if row == 0 else '':>8} ", style="dim")
        for pick in picks:
            sent, full = (round(8 * (CHART_HEIGHT * bill.tokens[pick] / top - row)) for bill in (one.sent, one.full))
            chart.append(*((_EIGHTHS[min(sent, 8)], "cyan") if sent > 0 else ("·" if full > 3 else " ", "dim")))
        chart.append("\n")
    return chart.append(" " * 9).append("█ tokens sent", "cyan").append("   · the whole history", "dim")


def _cuts(one: Replay) -> Report:
    shown = f", the last {CUTS_LISTED}" if len(one.cuts) > CUTS_LISTED else ""
    yield _heading(f"Cuts ({len(one.cuts)}{shown})", "Between them, each request only appends to the one before.")
    rows = [
        (_number(cut.step), cut.tokens_before, cut.tokens_after, cut.left_out, _tally(cut.kept))
        for cut in one.cuts[-CUTS_LISTED:]
    ]
    yield Table(("At step", "History", "Sent", "Left out", "In the ledger"), rows, wide=("In the ledger",))
    kept = one.cuts[-1].kept
    if best := [item for kind, most in KEPT_LISTED.items() for item in [k for k in kept if k.kind == kind][:most]]:
        yield _heading("What the last cut kept, and why", f"The first {len(best)} of {len(kept)}, by kind.")
        items = [(_number(item.ref), item.kind, item.text, clip(item.why, 40)) for item in best]
        yield Table(("Step", "Kind", "Text", "Why"), items, wide=("Text",))


def _notes(one: Replay) -> Report:
    oversized = "it was oversized; its ref opens the rest"
    rows = [(_number(ref), "shortened", oversized) for ref in one.shortened[-NOTES_LISTED:]]
    for note in one.notes[-NOTES_LISTED:]:
        cited = ", ".join(_number(ref) for ref in dict.fromkeys(note.cites))
        quoted = squeeze(" ".join(line[2:] for line in note.text.splitlines() if line.startswith("> ")))
        rows.append((_number(note.step), f"recalled {cited}", quoted))
    if rows:
        yield _heading("Between cuts", f"{len(one.notes)} recalled, {len(one.shortened)} shortened; the latest:")
        yield Table(("Step", "Clew", "Text"), sorted(rows, key=lambda row: int(row[0])), wide=("Text",))


def _longest(replays: list[Replay]) -> Report:
    runs = sorted(replays, key=lambda one: -max(one.full.tokens))[:RUNS_LISTED]
    yield _heading(f"The {len(runs)} longest", "--run ID shows one in detail.")
    rows = [(r.id, r.steps, max(r.full.tokens), len(r.cuts), f"{r.sent.cost / r.full.cost:.0%}") for r in runs]
    yield Table(("Run", "Steps", "History", "Cuts", "Cost"), rows)


def _bill(replays: list[Replay]) -> Report:
    sides = [one.full for one in replays], [one.sent for one in replays]
    figures: dict[str, list[float]] = {
        "Largest request": [max(max(bill.tokens) for bill in side) for side in sides],
        "Tokens sent": [sum(sum(bill.tokens) for bill in side) for side in sides],
        "Cost with caching": [sum(bill.cost for bill in side) for side in sides],
    }
    yield _heading("The bill", f"Estimated tokens; a cached one costs {CACHED_PRICE}, any other {FRESH_PRICE}.")
    rows = [(name, round(full), round(sent), f"{sent / full:.0%}") for name, (full, sent) in figures.items()]
    yield Table(("", "Whole history", "With Clew", "Share"), rows)


def _number(ref: str) -> str:
    return ref.rpartition(":")[2]


def _heading(title: str, remark: str) -> Text:
    return Text.assemble("\n", (title, "bold cyan"), "  ", (remark, "dim"), "\n")


def _tally(kept: list[Kept]) -> str:
    groups = {"correction": "ask", "action": "line", "excerpt": "line"}
    counts = Counter(groups.get(item.kind, item.kind) for item in kept)
    order = (kind for kind in ("ask", "decision", "fact", "failure", "passage", "line") if counts[kind])
    return ", ".join(counted(counts[kind], kind) for kind in order) or "nothing"
