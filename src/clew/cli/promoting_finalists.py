"""`clew promote` for a spec: its finalist is scored, and kept if it wins."""

import sys

import msgspec

from clew.cli.output import console, print_json, printable, table
from clew.cli.trusting import listing
from clew.cli.workshop import Changes, Model, Upstream, progress, spec_from
from clew.trace.store import find_store
from clew.window.harness import DEFAULT, Harness
from clew.workshop import evidence
from clew.workshop.keeping import keep, require_keepable
from clew.workshop.promoting import Decision, contest_for, decide

REFUSED = 3  # the status; 1 is an error, and 2 a bad option


def promote_finalist(
    spec: str, candidate: str | None, model: Model, upstream: Upstream, changes: Changes, parallel: int, *, json: bool
) -> int:
    store, loaded = find_store(), spec_from(spec, model, upstream, changes)
    contest = contest_for(store, loaded, candidate)
    require_keepable(store, loaded, contest.challenger.harness)
    decision = decide(store, loaded, contest, parallel, progress)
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


def _print_figures(decision: Decision) -> None:
    print(printable(f"Candidate {decision.challenger.name} of {decision.spec}, against {decision.incumbent.name}"))
    if rows := evidence.figures(decision):
        print(f"Tasks: {evidence.extent(decision)}\n")
        console().print(table(rows, *evidence.HEADERS, right=evidence.HEADERS[2:]))
    if decision.uses:
        print(printable("\n  ".join([f"\n{decision.uses}", *decision.uses.uses])))
    print()


def _shown(harness: Harness) -> str:
    """What a proposer wrote in words goes into agents' windows, so it is shown with the code."""
    own, usual = msgspec.structs.asdict(harness.prompts), msgspec.structs.asdict(DEFAULT.prompts)
    lines = [f"Its {name} prompt: {text!r}\n" for name, text in own.items() if text != usual[name]]
    return "\n".join([*lines, *([f"Its code:\n\n{listing(harness.code)}"] if harness.code else [])])
