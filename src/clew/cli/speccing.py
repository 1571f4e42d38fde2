"""`clew spec`: init and check."""

import re
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from clew.cli.options import Json
from clew.cli.output import print_json, printable
from clew.errors import ClewError
from clew.trace.store import find_store
from clew.words import counted
from clew.workshop import checking
from clew.workshop.checking.finding import error
from clew.workshop.spec import SHIPPED, load_spec, shipped_specs

TEMPLATE = SHIPPED.with_name("template.toml")
spec = App(name="spec", help="Write a domain spec to fill in, or check one.")


@spec.command(sort_key=1)
def init(file: Path = Path("spec.toml"), /, *, shipped: Annotated[str, Parameter(name="--from")] = "") -> None:
    """Write a commented spec to fill in. No file is overwritten.

    Args:
        file: Where it goes.
        shipped: Start from a spec that comes with Clew: `replay` or `long-horizon`.
    """
    choices = shipped_specs()
    if shipped and shipped not in choices:
        raise ClewError(f"Clew comes with no spec {shipped}; give one of {', '.join(choices)}")
    text = choices.get(shipped, TEMPLATE).read_text(encoding="utf-8")
    # Trials and the uses of held-out tasks are kept by name, so two files should not start with the same.
    stem = file.resolve().parent.name if file.stem == "spec" else file.stem
    name = re.sub(r"[^a-z0-9_]+", "-", stem.lower()).strip("-_")[:60] or "my-spec"
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as out:
            out.write(re.sub(r'(?m)^name = ".*?"', f'name = "{name}"', text, count=1))
    except FileExistsError:
        raise ClewError(f"{file} is there already; name another file") from None
    print(printable(f"Wrote {file}. {'Edit it' if shipped else 'Replace each TODO'}, then run: clew spec check {file}"))


@spec.command(sort_key=2)
def check(spec: str, /, *, json: Json = False) -> int:
    """Find gaps, overlap between the splits, and faults of the oracle. The status is 1 if there are errors.

    Args:
        spec: A file, or the name of a spec that comes with Clew.
    """
    try:
        loaded = load_spec(spec)
    except ClewError as problem:
        if not json:
            raise
        report = checking.Report(spec, False, {}, [error("file", str(problem))], [])
    else:
        report = checking.check(find_store(), loaded, afresh=True)
    if json:
        print_json(report)
    else:
        print(printable("\n".join(_lines(report))))
        if not report.valid and report.splits and checking.check(find_store(), loaded, searching=False).valid:
            print("`clew compare` can run it as it is. The errors stop a search and a promotion.")
    return int(not report.valid)


def _lines(report: checking.Report) -> list[str]:
    splits = [
        f"{split}: {counted(size.tasks, 'task')} from {counted(size.sources, 'source')}"
        for split, size in report.splits.items()
    ]
    findings = [f"{found.level}: {found.key}: {found.message}" for found in (*report.errors, *report.warnings)]
    tally = f"{counted(len(report.errors), 'error')}, {counted(len(report.warnings), 'warning')}"
    return [*splits, *findings, f"{report.spec} is {'valid' if report.valid else 'not valid'}: {tally}."]
