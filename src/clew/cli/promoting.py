"""`clew promote` and `clew trust`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from clew.cli.options import Flag, Json
from clew.cli.output import console, print_json, printable, table
from clew.cli.workshop import Changes, Model, Parallel, SpecName, Upstream, progress, spec_from
from clew.errors import ClewError
from clew.trace.store import Store, find_store
from clew.window import trust as trusting
from clew.window.harness import DEFAULT, Harness
from clew.window.promoted import find_promoted
from clew.workshop import candidates, evidence
from clew.workshop.budgeting import Purse
from clew.workshop.keeping import keep, require_keepable
from clew.workshop.promoting import Decision, decide, line_up
from clew.workshop.running import Sitting, run_trials, stored
from clew.workshop.spec import Spec
from clew.workshop.trial import Job

REFUSED = 3  # the status; 1 is an error, and 2 a bad option


def promote(
    spec: SpecName,
    /,
    *,
    candidate: str | None = None,
    model: Model = None,
    upstream: Upstream = None,
    changes: Changes = None,
    parallel: Parallel = 1,
    json: Json = False,
) -> int:
    """Score a search's finalist on the held-out split, and keep it in the library if it wins. A refusal exits with 3.

    Args:
        candidate: The number of the candidate to try, in place of the finalist.
    """
    store, loaded = find_store(), spec_from(spec, model, upstream, changes)
    contest = line_up(store, loaded, candidate)
    require_keepable(store, loaded, contest.challenger.harness)
    decision = decide(store, loaded, contest, partial(_run, store, loaded, parallel))
    if not json:
        _print_figures(decision)
    receipt = None
    if decision.ruling.wins:
        print(_shown(decision.challenger.harness), file=sys.stderr if json else sys.stdout, flush=True)
        receipt = keep(store, loaded, decision)
    if json:
        print_json(
            {"promoted": bool(receipt), **(receipt._asdict() if receipt else {}), **msgspec.to_builtins(decision)}
        )
    elif receipt:
        print(printable(f"Promoted to {receipt.ref}: {decision.ruling.reason}."))
        if decision.challenger.harness.code:
            print(printable(f"Its code is now trusted on this machine, until `clew trust {receipt.policy} --revoke`."))
        print(f"`clew undo {receipt.batch}` takes it back. To use it:\n")
        print(f'  clew serve --policy {receipt.policy}    # or memory.run(policy="{receipt.policy}")')
    else:
        print(printable(f"Not promoted: {decision.ruling.reason}."))
        if evidence.looks_overfitted(decision):
            print("It gained more in the search than the held-out interval allows, so it is probably overfitted.")
    return 0 if receipt else REFUSED


def trust(ref: str, /, *, yes: Flag = False, revoke: Flag = False) -> None:
    """Show a harness's code, and let that exact code run on this machine.

    Args:
        ref: A promoted harness's ref or short name, or a candidate's folder.
        yes: Do not ask.
        revoke: Take the trust back.
    """
    if not (code := _harness(ref).code):
        print("It has no code, so it needs no trust.")
    elif revoke:
        trusting.revoke(code)
        print("Its code is not trusted. A proxy or program that is using it goes on until it is restarted.")
    else:
        print(_listing(code), flush=True)
        if not (yes or trusting.is_trusted(code) or _agrees()):
            raise ClewError("nothing was trusted" + ("" if sys.stdin.isatty() else "; with no terminal, add --yes"))
        trusting.grant(code)
        print("This code is trusted on this machine. Any change to it needs trusting again.")


def _run(store: Store, spec: Spec, parallel: int, jobs: Sequence[Job]) -> Sitting:
    with progress(len(jobs), "Held-out trials", stored(jobs, Purse(spec)).reused) as advance:
        return run_trials(jobs, Purse(spec), store.settings, parallel=parallel, on_result=advance)


def _print_figures(decision: Decision) -> None:
    print(printable(f"Candidate {decision.challenger.name} of {decision.spec}, against {decision.incumbent.name}"))
    if rows := evidence.figures(decision):
        print(f"Tasks: {evidence.extent(decision)}\n")
        console().print(table(rows, *evidence.HEADERS, right=evidence.HEADERS[2:]))
    if decision.uses:
        print(printable("\n  ".join([f"\n{decision.uses}", *decision.uses.uses])))
    print()


def _harness(ref: str) -> Harness:
    store, folder = find_store(), Path(ref)
    if (folder / candidates.HARNESS).is_file():
        return candidates.read_harness(folder)
    if folder.is_file():  # as a shell completes it
        roots = store.home / "library", store.private / "local"
        path = folder.resolve()
        ref = next((path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root)), ref)
    if promoted := find_promoted(store, ref):
        return promoted.harness
    raise ClewError(f"there is no harness {ref!r:.200}; give its ref, as `clew tree` lists it, or a candidate's folder")


def _shown(harness: Harness) -> str:
    """What a proposer wrote in words goes into agents' windows, so it is shown with the code."""
    own, usual = msgspec.structs.asdict(harness.prompts), msgspec.structs.asdict(DEFAULT.prompts)
    lines = [f"Its {name} prompt: {text!r}\n" for name, text in own.items() if text != usual[name]]
    return "\n".join([*lines, *([f"Its code:\n\n{_listing(harness.code)}"] if harness.code else [])])


def _listing(code: str) -> str:
    """Each line as Python sees it, with whatever could hide or reorder text spelt out."""
    lines = code.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    plain = ("".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line) for line in lines)
    return "".join(f"{number:4}  {line}\n" for number, line in enumerate(plain, 1))


def _agrees() -> bool:
    if not sys.stdin.isatty():
        return False
    print("It will run with all your rights, in no sandbox. Trust it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
