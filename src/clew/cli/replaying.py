"""`clew replay`."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from clew.cli.options import Flag, Html, Json, PolicyName, Positive, policy_named
from clew.cli.output import print_json, progress_bars
from clew.cli.replay_report import print_report
from clew.errors import ClewError
from clew.formats.files import read_recordings
from clew.replay import Replay
from clew.replay import replay as replay_one
from clew.trace.store import find_store
from clew.web.following.timeline import Timeline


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
        from clew.web.exporting import write_replay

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
