"""`clew runs`, `show`, `finish`, `import` and `export`.

Each loads `Memory`, the ledger or the library only if it needs them, since they double the time to start.
"""

import glob
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from cyclopts import Parameter

import clew
from clew.errors import ClewError
from clew.library.refs import is_markdown, names_entry
from clew.store.overview import Numbered, RunOverview, in_full, look_up, outcome, overview, overviews, records_of
from clew.store.records import NOBODY, OWNER, Cut, Note, Record, ReminderRecord, Sent
from clew.store.step import Media, Reasoning, Step
from clew.store.store import find_store
from clew.store.trace import Trace
from clew.store.users import OWNERS, as_stored, scope_of, scope_or, user_of
from clew.ui.cli.arguments import Json, Switch, UserId
from clew.ui.cli.output import Report, Table, echo, first_few, print_report, progress_bars, to_the_minute, warn
from clew.words import counted, lines, squeeze

if TYPE_CHECKING:
    from clew.upkeep.import_runs import ImportReport, NotesReport

_SKIPPED = {
    "derived": ("file", "that ByteRover derives from its entries"),
    "folders": ("folder", "of tools or of the store, such as .git and .obsidian"),
    "links": ("link", "on disk"),
    "unreadable": ("folder", "that cannot be read"),
    "beside_transcripts": ("Markdown file", "found beside transcripts; name the ones you want, or add --private"),
}


def runs(*, user_id: UserId = None, json: Json = False) -> None:
    """List the recorded runs."""
    store = find_store()
    found, home = overviews(store, None if user_id is None else scope_of(user_id).user), store.home
    none = f"No runs in {home} yet. Record one with `clew install`, `clew serve` or `clew replay --keep`."
    print_report(
        found, [_runs_table(found) if found else f"No runs of {user_id} in {home}." if user_id else none], json
    )


def show(ref: str, /, *, json: Json = False) -> None:
    """Print a run, a step or an entry.

    Args:
        ref: A run's id; `RUN:7` for a step, or `RUN:7#L10-20` for some of its lines; `RUN:cut1` for a ledger;
            `RUN:note1` for a note; or an entry's path.
    """
    is_run = (store := find_store()).runs.exists(ref := in_full(store, ref))
    if part := re.fullmatch(r"(.+:\d+)#L(\d+)(?:-L?(\d+))?", ref):
        from clew.ledger.speakers import readable

        rows = list(lines(readable(step))) if isinstance(step := look_up(store, part[1]), Step) else []
        rows = rows[max(int(part[2]) - 1, 0) : int(part[3] or part[2])]
        print_report(rows, rows, json)
    elif not is_run and names_entry(ref) and ("/" in ref or is_markdown(ref)):
        from clew.library.display import open_entry, particulars
        from clew.library.library import Library

        with closing(Library(store)) as library:
            entry = (opened := open_entry(library, ref)).entry
        print_report(opened, [f"{entry.ref}  {entry.title}\n\n{entry.text}\n", *particulars(opened)], json)
    elif is_run or ":" not in ref:
        from clew.recall.search import load_episode

        records, episode = records_of(store, ref), load_episode(store, ref)
        data = {"run": overview(records), "episode": episode, "records": records}
        print_report(data, _run_report(episode.text, records), json)
    else:
        print_report(record := look_up(store, ref), [_text_of(record)], json)
        if isinstance(record, Sent) and record.shadow:
            warn(f"{ref} was made in shadow mode, and was not sent")


def finish(run: str, /, *, success: Annotated[bool | None, Parameter(negative="--failure")] = None) -> None:
    """Mark a run as ended, and say whether it succeeded.

    Args:
        run: The run's id.
        success: Whether it did what was asked, if you know.
    """
    with clew.Memory() as memory:
        records_of(memory.store, run := in_full(memory.store, run))  # raises if there is no such run
        memory.run(id=run, user=as_stored(user_of(memory.store, run) or OWNER)).finish(success)
    echo(f"{run}: {outcome(True, success)}")


def import_(
    path: Path,
    /,
    *more: Path,
    into: str | None = None,
    private: Switch = False,
    user_id: UserId = None,
    json: Json = False,
) -> int:
    """Import agents' transcripts and Markdown notes. Importing again adds only what is new.

    Args:
        path: A file, or a folder to search. Transcripts may be from Claude Code, Codex, Gemini CLI, ATIF,
            mini-swe-agent, tau2 or OpenTelemetry GenAI, or lists of OpenAI or Anthropic messages, in JSON or JSON
            Lines, gzipped or not. Notes may be a ByteRover tree, an Obsidian vault or any Markdown.
        more: More files and folders.
        into: The library's folder for new notes, as DOMAIN or DOMAIN/TOPIC.
        private: Keep notes out of git until you share them.
    """
    paths = [found for one in (path, *more) for found in expanded(one, sys.platform)]
    private = private or user_id is not None
    report = import_paths(paths, into, user_id, private=private)
    print_report(report, [*import_summary(report), *_notes_summary(report.notes, private=private)], json)
    if not (report.runs or report.failed or report.notes.entries):
        places = ", ".join(map(str, paths))
        raise ClewError(f"no transcripts in {places}, and no notes; `clew import --help` lists the formats")
    return int(report.failed > 0)


def export(
    run: str,
    /,
    *,
    format: Literal["atif", "openai", "anthropic"] = "atif",
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
) -> None:
    """Write a run as ATIF or as a list of messages.

    Args:
        run: The run's id.
        format: ATIF 1.8, or an object with OpenAI's or Anthropic's `messages`.
        output: The file to write, instead of standard output.
    """
    from clew.formats.recording import recording_of
    from clew.formats.transcripts import anthropic, atif, lists

    write = {"atif": atif.write, "openai": lists.write, "anthropic": anthropic.write}[format]
    with clew.Memory() as memory:
        records_of(memory.store, run := in_full(memory.store, run))  # raises if there is no such run
        recording = recording_of(Trace(memory.store, run))
    if not recording.messages:
        raise ClewError(f"run {run} has no steps that can be read")
    data = msgspec.json.format(msgspec.json.encode(write(recording))) + b"\n"
    if output is None:
        sys.stdout.buffer.write(data)
    else:
        output.write_bytes(data)
        echo(f"Wrote {counted(len(recording.messages), 'step')} to {output}.")


def import_paths(
    paths: list[Path], into: str | None = None, user: str | None = None, *, private: bool = False
) -> "ImportReport":
    """Import and index files, with a progress bar and a warning for each problem."""
    from clew.upkeep.import_runs import Importer

    with clew.Memory() as memory, progress_bars() as bars:
        bar, library = bars.add_task("Importing"), memory.library.within(scope_or(user, OWNERS))

        def progress(stage: str, done: int, total: int) -> None:
            bars.update(bar, description=stage, completed=done, total=total)

        report = Importer(memory.traces, library, memory.add_run, progress).run(paths, into, private=private)
        if report.runs:
            progress("Indexing", 0, 1)
            memory.sync(vectors=False)
    for problem in report.problems:
        warn(problem)
    return report


def import_summary(report: "ImportReport") -> Report:
    if report.runs:
        news = counted(report.new_steps, "new step") if report.new_steps else "nothing new"
        yield f"Read {counted(len(report.runs), 'run')} from {counted(report.files, 'file')}: {news}."
    if report.runs and report.skipped:
        yield f"Skipped {counted(report.skipped, 'file')} with no transcript."
    if report.new_steps:
        yield "`clew recall` finds them by words now; `clew sync` adds search by meaning."


def _notes_summary(report: "NotesReport", *, private: bool) -> Report:
    if read := [one for one in report.entries if one.status != "failed"]:
        figures = {"added": report.added, "updated": report.updated, "unchanged": report.unchanged}
        news = ", ".join(f"{number:,} {what}" for what, number in figures.items() if number)
        yield f"Read {counted(len(read), 'note')}: {news if report.batch else 'nothing was written'}."
    written = [one for one in read if one.status in ("added", "updated")]
    domains = Counter((one.private, one.ref.partition("/")[0]) for one in written)
    where = {False: "library/{}, which is shared through git", True: "local/{}, which is private"}
    yield from first_few([f"  {n:,} in {where[own].format(name)}" for (own, name), n in sorted(domains.items())])
    yield from first_few([f"{one.source} is {one.ref}, since {one.detail}." for one in written if one.detail])
    for one in read:
        if one.status == "skipped":
            yield f"{one.source} has changed, but {one.detail}, so {one.ref} was left as it is."
    if not private and any(one.private and one.status == "added" for one in written):
        yield "Chat logs, an agent's own notes and notes among transcripts stay private until shared."
    for reason, (thing, why) in _SKIPPED.items():
        if reason in report.skipped and (read or reason == "beside_transcripts"):
            yield f"Skipped {counted(report.skipped[reason], thing)} {why}."
    if report.batch:
        yield "`clew tree` shows the library; `clew undo` reverts the import of the notes."


def expanded(path: Path, platform: str) -> list[Path]:
    """Expand `~` and `*` on Windows, whose shells leave that to the program."""
    if platform != "win32" or path.exists():
        return [path]
    return sorted(map(Path, glob.glob(str(path.expanduser())))) or [path]  # noqa: PTH207 - Path.glob takes no whole path


def _runs_table(found: list[RunOverview]) -> Table:
    headers, rows = ("User", "Run", "Steps", "Cuts", "Last step", "State", "Task"), []
    for run in found:
        task, state = (
            f"(fork of {run.parent}) {run.task}" if run.parent else run.task,
            outcome(run.finished, run.success),
        )
        rows.append((run.user or "(owner)", run.id, run.steps, run.cuts, to_the_minute(run.updated), state, task))
    first = 1 if {run.user for run in found} in ({OWNER}, {NOBODY}) else 0  # a store of one person needs no such column
    return Table(headers[first:], [row[first:] for row in rows], wide=("Task",))


def _run_report(episode: str, records: list[Record]) -> Report:
    run, rows = overview(records), list[tuple[str, str, str]]()
    facts = [f"{run.steps} steps", run.model, run.parent and f"forked from {run.parent}"]
    yield f"{episode}\n\n{', '.join(filter(None, facts))}"
    for one in records:
        mark = "(not sent) " if isinstance(one, Sent) and one.shadow else ""
        match one:
            case Step():
                rows.append((one.ref, one.role, squeeze(one.full_text[:400])))
            case Note() if one.kind != "reminder":  # which has a row of its own
                rows.append((one.ref, "clew", f"{mark}brought back {', '.join(dict.fromkeys(one.cites))}"))
            case ReminderRecord():
                rows.append((one.ref, "coach", mark + squeeze(one.text)))
            case Cut():
                rows.append(
                    (one.ref, "clew", f"{mark}cut {one.tokens_before:,} tokens of history to {one.tokens_after:,}")
                )
    yield Table(("Ref", "From", "Text"), rows, wide=("Text",))
    yield from shadow_report([records])


def shadow_report(runs: Iterable[Sequence[Record]]) -> Report:
    """Yield what Clew would have saved and added in these runs, if any of their requests went out in shadow mode."""
    from clew.ui.viewer.timeline import Billing, RunBill, total

    bills, unsent = list[RunBill](), list[Cut | Note | ReminderRecord]()
    for records in runs:
        billing = Billing(shadow=True)
        for record in records:
            billing.take(record)
        bills.append(billing.bill)
        unsent += [one for one in records if isinstance(one, Cut | Note | ReminderRecord) and one.shadow]
    if (bill := total(bills)).cost is None:
        return
    cuts, saved = [one for one in unsent if isinstance(one, Cut)], bill.whole - bill.estimate
    notes = sum(isinstance(one, Note) and one.kind != "reminder" for one in unsent)
    reminders = sum(isinstance(one, ReminderRecord) for one in unsent)
    yield f"Shadow mode: {counted(bill.requests, 'request')} went out unchanged, with about {bill.whole:,} tokens."
    change = f"{abs(saved):,} {'more' if saved < 0 else 'fewer'}"
    yield f"Clew would have sent {bill.estimate:,} ({change}), at {bill.cost:.0%} of the input cost with caching."
    yield f"Not sent: {counted(len(cuts), 'ledger')}, {counted(notes, 'note')} and {counted(reminders, 'reminder')}."
    yield from (f"  clew show {one.ref}  # {one.tokens_before:,} tokens cut to {one.tokens_after:,}" for one in cuts)


def _text_of(record: Numbered) -> str:
    if isinstance(record, Cut):
        return record.ledger or f"The steps before {record.first} were dropped, with no ledger."
    if not isinstance(record, Step):
        return record.text
    heading = "  ".join(filter(None, [record.ref, record.role, record.name, record.time]))
    thoughts = [f"(reasoning) {part.text}" for part in record.parts if isinstance(part, Reasoning)]
    media = [f"({part.kind}; --json has its data)" for part in record.parts if isinstance(part, Media)]
    return "\n\n".join([heading, *thoughts, record.full_text, *media])
