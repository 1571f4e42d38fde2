"""The proposer's folder: a fresh copy of what the search has learned, far from the store, and gone afterwards."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from clew.llm.prompts import read_prompt
from clew.workshop import trial
from clew.workshop.candidates import Candidate, standing
from clew.workshop.spec import Spec

BRIEF, SUMMARY, PROPOSAL = "BRIEF.md", "scores.json", "proposal"
# Clew's own source is the description of the interface that cannot go stale.
INTERFACE = ("window/policy.py", "window/harness.py", "ledger/observation.py", "window/policies/ranked.py")


@contextmanager
def workspace(spec: Spec, candidates: Sequence[Candidate]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="clew-proposer-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        (folder / PROPOSAL).mkdir()
        (folder / BRIEF).write_text(brief(spec), encoding="utf-8")
        rows = (msgspec.json.encode(standing(one, candidates, spec)) for one in candidates)
        (folder / SUMMARY).write_bytes(b"[\n" + b",\n".join(rows) + b"\n]\n")
        (folder / "interface").mkdir()
        for source in INTERFACE:
            (folder / "interface" / Path(source).name).write_bytes(files("clew").joinpath(source).read_bytes())
        for one in candidates:
            shutil.copytree(one.folder, folder / "candidates" / one.name, ignore=_links)
        yield folder


def brief(spec: Spec) -> str:
    rules = spec.candidates
    return Template(read_prompt(__package__, "brief")).substitute(
        unit=spec.unit,
        fixed="; ".join(spec.fixed) or "everything else",
        mutable=", ".join(rules.mutable),
        window=f"{spec.agent.window:,} tokens" if spec.agent.window else "as large as the model's",
        doubling_gain=rules.doubling_gain,
        seconds=f"{rules.seconds:g}",
        megabytes=rules.megabytes,
        result=trial.RESULT,
    )


def _links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name).is_symlink()]
