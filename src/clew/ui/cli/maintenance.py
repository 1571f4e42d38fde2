"""`clew forget`, `prune`, `doctor` and `costs`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

from cyclopts import Parameter, validators

from clew.errors import ClewError
from clew.memory import Memory
from clew.models import calls as budget
from clew.models.calls import Spending, spending
from clew.store.store import find_store
from clew.store.views import sync_all
from clew.ui.cli.arguments import Flag, Json, UserId
from clew.ui.cli.output import agrees, console, declined, has_terminal, print_json, printable, table
from clew.upkeep.forget.erase import carry_out, plan, plan_for_user
from clew.upkeep.forget.loss import Excerpt, ForgetReport

SHOWN = 10  # of each list that only informs; --json has them all


def forget(
    ref: str | None = None, /, *, user_id: UserId = None, yes: Flag = False, dry_run: Flag = False, json: Json = False
) -> None:
    """Remove an entry, a step, a run or a user from everywhere, after showing what will go. It cannot be undone.

    Args:
        ref: An entry's path, a step such as `RUN:7`, or a run's id.
        user_id: In place of a ref: all of this user's runs and entries.
        yes: Do not ask.
        dry_run: Only show what would go.
    """
    if (ref is None) == (user_id is None):
        raise ClewError("nothing was forgotten; give either a ref or --user-id")
    with Memory() as memory:
        planned = plan(memory.library, ref or "") if user_id is None else plan_for_user(memory.library, user_id)
        report, asks = planned.report, not (yes or dry_run or planned.report.is_empty)
        if not json or (asks and has_terminal()):
            print(printable("\n".join(_lines(report))), file=sys.stderr if json else sys.stdout, flush=True)
        refused = asks and not agrees("Forget it?")
        if (yes and not dry_run) or (asks and not refused):
            report = carry_out(memory.library, memory.views, planned)
        if json:
            print_json(report)
        elif not (refused or report.is_empty):
            print("Nothing was changed." if dry_run else "Forgotten. Indexing the rest again.", flush=True)
        if refused:
            raise declined("nothing was forgotten")
        if report.done:
            sync_all(memory.store, memory.views)


def _lines(report: ForgetReport) -> Iterator[str]:
    if report.is_empty and report.kind == "user":
        yield f"The store holds nothing of user {report.ref}; `clew runs` lists each run's user."
    elif report.is_empty:
        yield f"Nothing more of {report.ref} can go." if report.inherited else f"{report.ref} is forgotten already."
    else:
        yield f"Forgetting {report.kind} {report.ref} takes:"
        yield from _going(report)
    if report.inherited:
        first, last, forks = report.inherited[0], report.inherited[-1], _listed(report.forks)
        yield f"\nSteps that stay, because forks inherit them: {first}{'' if first == last else f' to {last}'}."
        yield f"To lose them too, forget them one by one, or forget the forks ({forks}) and then this run again."
    if report.echoes:
        yield "\nSome of its words also stand here, and stay unless you forget these too:"
        yield from _excerpts(report.echoes, SHOWN, report.more_echoes)
    if report.copies:
        yield f"\nCopies of lessons stay in {_listed(report.copies)}."
        yield "`clew promote LESSON --remove` takes them out, if you run it first. Afterwards, delete them by hand."
    if report.strays:
        yield f"\nCopies in the store's runs/, or in a worktree, stay until you delete them: {_listed(report.strays)}."
    if report.unreadable:
        yield f"\nThese traces cannot be read, so whatever they hold of it stays: {_listed(report.unreadable)}."
        yield "Mend or delete them first; `clew doctor` says how."
    if in_git := report.in_git + report.committed:
        yield f"\nGit's history keeps whatever was committed of {_listed(in_git)}."
    if not report.is_empty:
        yield "\nThis cannot be undone."


def _going(report: ForgetReport) -> Iterator[str]:
    yield from _excerpts(report.steps, SHOWN)
    if report.steps and report.entries:
        yield "and the entries:" if report.kind == "user" else "and the entries that a model drew from it alone:"
    yield from _excerpts(report.entries, len(report.entries))
    yield "and with it:"
    parts = {
        "the traces of": report.runs,
        "the copies": report.duplicates,
        "the committed copies, whose deletion is yours to commit": report.committed,
        "its place in the forks": report.forks if report.kind == "step" else (),
        "the source and its quote in": report.unsourced,
        "the relation to it in": report.unlinked,
        "its support and its words in": report.lessons,
        "cuts and notes": report.derived,
        "batches of the journal, which can then no longer be undone": report.batches,
        "proposals that wait for review": report.proposals,
    }
    yield from (f"  {label}: {_listed(refs)}" for label, refs in parts.items() if refs)
    if report.workshop:
        yield f"  the workshop's trials, candidates and traces that hold it: {len(report.workshop):,}"
    if report.calls:
        yield f"  the texts of recorded requests to models: {report.calls:,}"
    yield "  all that indexes, episodes and cached answers hold of it"


def _excerpts(items: Sequence[Excerpt], shown: int, more: int = 0) -> Iterator[str]:
    yield from (f"  {item.ref}  {item.text}" for item in items[:shown])
    if rest := len(items[shown:]) + more:
        yield f"  and {rest:,} more"


def _listed(refs: Sequence[str]) -> str:
    return ", ".join(refs[:SHOWN]) + (f" and {len(refs) - SHOWN:,} more" if len(refs) > SHOWN else "")


Days = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=36_500), help="How many days to show.")]


def costs(*, days: Days = 30, json: Json = False) -> None:
    """Show what language models have used, against the daily cap."""
    store = find_store()
    rows = spending(store, days)
    tokens, dollars = budget.DailyCap(store).spent()
    most_tokens, most_dollars = store.settings.llm_tokens_a_day, store.settings.llm_dollars_a_day
    if json:
        today, cap = {"tokens": tokens, "dollars": dollars}, {"tokens": most_tokens, "dollars": most_dollars}
        print_json({"today": today, "cap": cap, "spending": rows})
        return
    if rows:
        figures = "Requests", "Failed", "In", "Cached", "Out", "Cost"
        shown = table(list(map(_cells, rows)), "Day", "Purpose", "Model", *figures, right=figures, wide=("Model",))
        console().print(shown, "")
    else:
        print(f"No language model was called in the last {days} days. $CLEW_LLM chooses one.")
    money = "" if most_dollars is None else f", and ${dollars:.2f} of ${most_dollars:.2f}"
    print(f"Today (UTC): {tokens:,} of {most_tokens:,} tokens{money}.")
    if any(row.estimated for row in rows):
        print("~ includes an estimate, where a server reported no usage.")
    if most_dollars is not None and any(row.dollars is None and row.tokens_in for row in rows):
        print("A model with no known price counts against the tokens alone.")


def _cells(row: Spending) -> list[str]:
    about = "~" if row.estimated else ""
    return [
        row.day,
        row.purpose,
        row.model.rpartition("#")[2],
        f"{row.requests:,}",
        f"{row.failed:,}",
        f"{about}{row.tokens_in:,}",
        f"{row.tokens_cached:,}",
        f"{about}{row.tokens_out:,}",
        "unknown" if row.dollars is None else f"{about}${row.dollars:.4f}",
    ]
