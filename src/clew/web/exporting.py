"""The viewer's views as one file to share, with no script and nothing to fetch."""

import base64
import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from clew.web.app import asset
from clew.web.following.billing import total
from clew.web.following.timeline import Timeline
from clew.web.linking import Anchors
from clew.web.pages.runs import overall
from clew.web.rendering import render

RUNS_WRITTEN = 10  # in full, the longest; each holds all of its steps


def write_replay(path: Path, timelines: Sequence[tuple[str, Timeline]], window: int, policy: str) -> None:
    """Each timeline comes with the name of its recording."""
    longest = sorted(timelines, key=lambda pair: -pair[1].billing.bill.whole)
    written = [{"name": name, **overall(timeline)} for name, timeline in longest[:RUNS_WRITTEN]]
    refs = [ref for _, timeline in longest[:RUNS_WRITTEN] for ref in timeline.places]
    bill = total(timeline.billing.bill for _, timeline in timelines)
    write(path, "replay_file", refs, runs=written, every=longest, bill=bill, window=window, policy=policy)


def write(path: Path, template: str, refs: Collection[str] = (), **values: Any) -> None:
    style = asset("clew.css")
    digest = base64.b64encode(hashlib.sha256(style).digest()).decode()
    path.write_bytes(render(template, links=Anchors(refs), style=Markup(style.decode()), style_digest=digest, **values))
