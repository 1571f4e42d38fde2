"""`clew runs`, `show`, `finish`, `import` and `export`."""

import glob
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, TypeGuard

import msgspec
from cyclopts import Parameter

from clew.errors import ClewError
from clew.formats.recording import recording_of
from clew.formats.transcripts import anthropic, atif, lists
from clew.ledger.episode import Episode, outcome
from clew.ledger.speakers import readable
from clew.library.refs import is_markdown, names_entry
from clew.memory import Memory
from clew.recall.episodes import load_episode
from clew.store.overview import RunOverview, in_full, look_up, overview, overviews, records_of
from clew.store.records import NOBODY, OWNER, Cut, Item, Note, Record, Reminder
from clew.store.step import Media, Reasoning, Step
from clew.store.store import find_store
from clew.store.trace import Trace
from clew.store.users import OWNERS, as_stored, scope_or, stored_name, user_of
from clew.ui.cli.arguments import Flag, Json, UserId
from clew.ui.cli.output import console, print_json, print_report, printable, progress_bars, table, to_the_minute, warn
from clew.upkeep.import_files import Importer, ImportReport, NotesReport
from clew.words import counted, lines, squeeze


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
        from clew.ui.cli.library import show_entry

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


def _about(run: RunOverview) -> str:
    return f"(fork of {run.parent}) {run.task}" if run.parent else run.task


LISTED = 10  # folders and renamed notes in a summary; `--json` has them all
_SKIPPED = {
    "derived": ("file", "that ByteRover derives from its entries"),
    "folders": ("folder", "of tools or of the store, such as .git and .obsidian"),
    "links": ("link", "on disk"),
    "unreadable": ("folder", "that cannot be read"),
    "beside_transcripts": ("Markdown file", "found beside transcripts; name the ones you want, or add --private"),
}


def _notes_summary(report: NotesReport, *, private: bool) -> list[str]:
    read = [one for one in report.entries if one.status != "failed"]
    if not read:
        return _skipped({reason: n for reason, n in report.skipped.items() if reason == "beside_transcripts"})
    figures = {"added": report.added, "updated": report.updated, "unchanged": report.unchanged}
    news = ", ".join(f"{number:,} {what}" for what, number in figures.items() if number)
    lines = [f"Read {counted(len(read), 'note')}: {news if report.batch else 'nothing was written'}."]
    written = [one for one in read if one.status in ("added", "updated")]
    domains = Counter((one.private, one.ref.partition("/")[0]) for one in written)
    where = {False: "library/{}, which is shared through git", True: "local/{}, which is private"}
    lines += _some([f"  {n:,} in {where[own].format(name)}" for (own, name), n in sorted(domains.items())])
    lines += _some([f"{one.source} is {one.ref}, since {one.detail}." for one in written if one.detail])
    lines += [
        f"{one.source} has changed, but {one.detail}, so {one.ref} was left as it is."
        for one in read
        if one.status == "skipped"
    ]
    if not private and any(one.private and one.status == "added" for one in written):
        lines.append("Chat logs, an agent's own notes and notes among transcripts stay private until shared.")
    lines += _skipped(report.skipped)
    return lines + ["`clew tree` shows the library; `clew undo` takes the notes back."] * bool(report.batch)


def _skipped(counts: dict[str, int]) -> list[str]:
    return [f"Skipped {counted(counts[key], thing)} {why}." for key, (thing, why) in _SKIPPED.items() if key in counts]


def _some(lines: list[str]) -> list[str]:
    return lines[:LISTED] + [f"  and {len(lines) - LISTED:,} more; `--json` lists them"] * (len(lines) > LISTED)


_WRITERS = {"atif": atif.write, "openai": lists.write, "anthropic": anthropic.write}


def import_(
    path: Path,
    /,
    *more: Path,
    into: str | None = None,
    private: Flag = False,
    user_id: UserId = None,
    json: Json = False,
) -> int:
    """Bring agents' transcripts and Markdown notes into the store. Importing again adds only what is new.

    Args:
        path: A file, or a folder to search. Transcripts are from Claude Code, Codex, Gemini CLI, ATIF,
            mini-swe-agent, tau2 or OpenTelemetry GenAI, or of OpenAI or Anthropic messages, in JSON or JSON Lines,
            gzipped or not. Notes are a ByteRover tree, an Obsidian vault or any Markdown.
        more: Further files and folders.
        into: The DOMAIN or DOMAIN/TOPIC to put new notes under.
        private: Keep notes out of git, in the store's `local` folder.
    """
    paths, private = [found for one in (path, *more) for found in _matching(one)], private or user_id is not None
    with Memory() as memory, progress_bars() as bars:
        bar, library = bars.add_task("Importing"), memory.library.within(scope_or(user_id, OWNERS))

        def progress(stage: str, done: int, total: int) -> None:
            bars.update(bar, description=stage, completed=done, total=total)

        report = Importer(memory.traces, library, memory.add_run, progress).run(paths, into, private=private)
        if report.runs:
            progress("Indexing", 0, 1)
            memory.sync(vectors=False)
    for problem in report.problems:
        warn(problem)
    print_report(
        report, (_summary(report) if report.runs else []) + _notes_summary(report.notes, private=private), json
    )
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
        output: The file to write, in place of standard output.
    """
    store = find_store()
    records_of(store, run := in_full(store, run))
    recording = recording_of(Trace(store, run))
    if not recording.messages:
        raise ClewError(f"run {run} has no steps that can be read")
    data = msgspec.json.format(msgspec.json.encode(_WRITERS[format](recording))) + b"\n"
    if output is None:
        sys.stdout.buffer.write(data)
    else:
        output.write_bytes(data)
        print(f"Wrote {counted(len(recording.messages), 'step')} to {output}.")


def _matching(path: Path) -> list[Path]:
    """Windows's shells leave `~` and `*` to the program."""
    if sys.platform != "win32" or path.exists():
        return [path]
    return sorted(map(Path, glob.glob(str(path.expanduser())))) or [path]  # noqa: PTH207 - Path.glob takes no whole path


def _summary(report: ImportReport) -> list[str]:
    news = counted(report.new_steps, "new step") if report.new_steps else "nothing new"
    lines = [f"Read {counted(len(report.runs), 'run')} from {counted(report.files, 'file')}: {news}."]
    if report.skipped:
        lines.append(f"Skipped {counted(report.skipped, 'file')} with no transcript.")
    if report.new_steps:
        lines.append("`clew recall` finds them by words now; `clew sync` adds search by meaning.")
    return lines
