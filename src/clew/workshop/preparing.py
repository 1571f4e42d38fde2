"""The store that a trial starts with."""

import math
import shutil
from pathlib import Path

from clew.memory import Memory
from clew.trace.locks import locked
from clew.trace.users import OWNERS
from clew.workshop.arms import HISTORY_RUN
from clew.workshop.trial import Job


def fresh_store(job: Job, home: Path) -> Path:
    """A history takes long to embed, so that is done once, and each trial gets a copy."""
    if job.task.history:
        prepared = Path(job.prepared)
        with locked(prepared.with_suffix(".lock"), math.inf):
            if not prepared.exists():
                _prepare(job, prepared)
        shutil.copytree(prepared, home)
    if job.spec.agent.library:
        shutil.copytree(job.spec.path(job.spec.agent.library), home / "library")
    for ref, text in job.arm.lessons.items():
        (file := home / "local" / ref).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", newline="")
    return home


def _prepare(job: Job, prepared: Path) -> None:
    draft = prepared.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    with Memory(draft) as memory:
        memory.run(id=HISTORY_RUN, user=OWNERS, archive=False, coach=False).compose(job.task.history)
        memory.sync()
    draft.rename(prepared)
