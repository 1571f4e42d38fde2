"""Writing candidates' folders."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from clew.errors import ClewError
from clew.trace.masking import mask, mask_id, mask_json
from clew.window.harness import Harness
from clew.workshop import trial
from clew.workshop.candidates import (
    HARNESS,
    REASONING,
    SCORES,
    TRACES,
    Candidate,
    Scores,
    read_candidate,
    read_harness,
    write_harness,
)
from clew.workshop.search.proposal import Proposal
from clew.workshop.trial import Job, fingerprint

UNREADABLE = "harness.refused.toml"


def file_proposal(parent: Path, proposal: Proposal, start: Harness, basis: str) -> Candidate:
    """As the next candidate, whole or not at all."""
    draft = parent / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for name, text in proposal.items():
        (draft / name).write_bytes((mask(text) if name == REASONING else text).encode(errors="replace"))
    try:
        write_harness(draft, read_harness(draft, start))
    except ClewError as error:
        if HARNESS in proposal:
            (draft / HARNESS).rename(draft / UNREADABLE)
        trial.save(draft / SCORES, Scores("refused", basis, problem=mask(str(error))))
    last = max((int(folder.name) for folder in parent.iterdir() if folder.name.isdecimal()), default=-1)
    return read_candidate(draft.rename(parent / f"{last + 1:03}"))


def record(candidate: Candidate, scores: Scores, jobs: Sequence[Job] = ()) -> Candidate:
    """Its scores, and what each of its trials left. A trial's own folder names the store, so it is not linked to."""
    folder = Path(candidate.folder)
    shutil.rmtree(folder / TRACES, ignore_errors=True)
    for job in jobs:
        if Path(job.folder, trial.RESULT).exists():
            _keep_trial(job, folder / TRACES / _plain(mask_id(job.task.id)))
    trial.save(folder / SCORES, scores)
    return structs.replace(candidate, scores=scores)


def _keep_trial(job: Job, kept: Path) -> None:
    source, task = Path(job.folder), job.task
    kept.mkdir(parents=True)
    asked = {"id": task.id, "prompt": task.prompt, "answers": task.answers, "evidence": task.evidence}
    trial.save(kept / "task.json", mask_json(asked))
    shutil.copyfile(source / trial.RESULT, kept / trial.RESULT)
    if (log := source / trial.LOG).exists() and (text := log.read_text(encoding="utf-8", errors="replace")):
        (kept / trial.LOG).write_text(text.replace(job.folder, "."), encoding="utf-8")
    for run in (source / trial.STORE / "runs").glob("*.jsonl"):
        try:
            os.link(run, kept / run.name)
        except OSError:
            shutil.copyfile(run, kept / run.name)


def _plain(id: str) -> str:
    """A folder's name that every file system takes, and keeps apart from others."""
    return f"{re.sub(r'[^a-z0-9_-]+', '-', id.lower())[:60]}-{fingerprint(id)[:6]}"
