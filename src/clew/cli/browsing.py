"""`clew runs`, `clew show` and `clew finish`. The library and the loop are slow to load, and only load if needed."""

import re
from typing import Annotated, TypeGuard

from cyclopts import Parameter

from clew.cli.options import Json, UserId
from clew.cli.output import console, print_json, printable, table, to_the_minute
from clew.ledger.episode import Episode, outcome
from clew.ledger.voices import readable
from clew.library.paths import is_markdown, names_entry
from clew.recall.episodes import load_episode
from clew.trace.browsing import Overview, in_full, look_up, overview, overviews, records_of
from clew.trace.records import NOBODY, OWNER, Cut, Item, Note, Record, Reminder
from clew.trace.step import Media, Reasoning, Step
from clew.trace.store import find_store
from clew.trace.users import as_stored, stored_name, user_of
from clew.words import lines, squeeze


def runs(*, user_id: UserId = None, json: Json = False) -> None:
    """List the runs in the store."""
    store = find_store()
    found = overviews(store, None if user_id is None else stored_name(user_id))
    if json:
        print_json(found)
    elif not found and user_id:
        print(printable(f"No runs of {user_id} in {store.home}."))
    elif not found:
        print(f"No runs in {store.home} yet. Record one with `clew serve`, `clew wrap` or `clew replay --keep`.")
    else:
        rows = [
            [
                run.id,
                str(run.steps),
                str(run.cuts),
                to_the_minute(run.updated),
                outcome(run.finished, run.success),
                _about(run),
            ]
            for run in found
        ]
        headers: tuple[str, ...] = ("Run", "Steps", "Cuts", "Last step", "State", "Task")
        if any(run.user not in (OWNER, NOBODY) for run in found) or len({run.user for run in found}) > 1:
            headers = "User", *headers
            rows = [[run.user or "(owner)", *row] for run, row in zip(found, rows, strict=True)]
        console().print(table(rows, *headers, right=("Steps", "Cuts"), wide=("Task",)))


def show(ref: str, /, *, json: Json = False) -> None:
    """Show a run, or open a ref.

    Args:
        ref: An entry's path, a run's id, or `RUN:7` or `RUN:7#L10-20` for a step, `RUN:cut1` for a ledger,
            `RUN:note1` for a note.
    """
    store = find_store()
    ref = in_full(store, ref)
    if paged := re.fullmatch(r"(.+:\d+)#L(\d+)(?:-L?(\d+))?", ref):
        rows = list(lines(readable(step))) if isinstance(step := look_up(store, paged[1]), Step) else []
        rows = rows[max(int(paged[2]) - 1, 0) : int(paged[3] or paged[2])]
        print_json(rows) if json else print(printable("\n".join(rows)))
    elif names_entry(ref) and ("/" in ref or is_markdown(ref)) and not store.trace_file(ref).exists():
        from clew.cli.tree import show_entry

        show_entry(store, ref, json)
    elif ":" not in ref or store.trace_file(ref).exists():
        _show_run(records_of(store, ref), load_episode(store, ref), json)
    elif json:
        print_json(look_up(store, ref))
    else:
        print(printable(_text_of(look_up(store, ref))))


def finish(run: str, /, *, success: Annotated[bool | None, Parameter(negative="--failure")] = None) -> None:
    """Record that a run has ended, and how.

    Args:
        run: The run's id.
        success: Whether it did what was asked, if you know.
    """
    from clew.memory import Memory

    store = find_store()
    records_of(store, run := in_full(store, run))
    with Memory() as memory:
        named = memory.run(id=run, user=as_stored(user_of(store, run) or OWNER))
        named.finish(success)
    print(f"{named.id}: {outcome(True, success)}")


def _show_run(records: list[Record], episode: Episode, json: bool) -> None:
    run = overview(records)
    if json:
        print_json({"run": run, "episode": episode, "records": records})
        return
    rows = [[record.ref, *_in_brief(record)] for record in records if _is_listed(record)]
    facts = [f"{run.steps} steps", run.model, run.parent and f"forked from {run.parent}"]
    print(printable(f"{episode.text}\n\n{', '.join(filter(None, facts))}"))
    console().print(table(rows, "Ref", "From", "Text", wide=("Text",)))


def _is_listed(record: Record) -> TypeGuard[Step | Note | Cut | Reminder]:
    """A note that only carries a reminder would list it twice."""
    return isinstance(record, Step | Cut | Reminder) or (isinstance(record, Note) and record.kind != "reminder")


def _in_brief(record: Step | Note | Cut | Reminder) -> tuple[str, str]:
    match record:
        case Step():
            return record.role, squeeze(record.full_text[:400])
        case Note():
            return "clew", f"brought back {', '.join(dict.fromkeys(record.cites))}"
        case Reminder():
            return "coach", squeeze(record.text)
        case Cut():
            return "clew", f"cut {record.tokens_before:,} tokens of history to {record.tokens_after:,}"


def _text_of(record: Step | Note | Cut | Reminder | Item) -> str:
    match record:
        case Step():
            heading = "  ".join(filter(None, [record.ref, record.role, record.name, record.time]))
            thoughts = [f"(reasoning) {part.text}" for part in record.parts if isinstance(part, Reasoning)]
            media = [f"({part.kind}; --json has its data)" for part in record.parts if isinstance(part, Media)]
            return "\n\n".join([heading, *thoughts, record.full_text, *media])
        case Note() | Reminder() | Item():
            return record.text
        case Cut():
            return record.ledger or f"The steps before {record.first} were dropped, with no ledger."


def _about(run: Overview) -> str:
    return f"(fork of {run.parent}) {run.task}" if run.parent else run.task
