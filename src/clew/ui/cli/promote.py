"""`clew promote` and `trust`."""

import difflib
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from clew.errors import ClewError
from clew.library import trust as trusting
from clew.library.document import decode
from clew.library.harness import DEFAULT, Harness
from clew.library.lessons import Check, Lesson
from clew.library.promoted_harnesses import find_promoted
from clew.memory import Memory
from clew.store.refs import run_of
from clew.store.secrets.masking import mask
from clew.store.store import find_store
from clew.ui.cli.arguments import Flag, Json
from clew.ui.cli.compare import Changes, Model, Parallel, Upstream, experiment_from
from clew.ui.cli.output import agrees, console, declined, print_json, printable, spelt_out, table
from clew.upkeep.file_changes import FileChange
from clew.upkeep.lessons.checks import CheckReplay, Stop, replay
from clew.upkeep.lessons.edit import find
from clew.upkeep.lessons.promote import Form, Promoter
from clew.words import clip, counted, encodable
from clew.workshop.promote import HEADERS, PromotionDecision, decide_promotion, keep_winner
from clew.workshop.search.candidates import HARNESS, read_harness
from clew.workshop.spec.schema import shipped_specs

_SPEC, _LESSON = Parameter(group="For a spec"), Parameter(group="For a lesson")
Several = Annotated[list[str] | None, _LESSON, Parameter(negative="", json_list=False, allow_leading_hyphen=True)]


def promote(
    what: str,
    /,
    *,
    candidate: Annotated[str | None, _SPEC] = None,
    model: Annotated[Model, _SPEC] = None,
    upstream: Annotated[Upstream, _SPEC] = None,
    changes: Annotated[Changes, _SPEC] = None,
    parallel: Annotated[Parallel, _SPEC] = 1,
    to: Annotated[Form | None, _LESSON] = None,
    into: Annotated[Path | None, _LESSON] = None,
    command: Several = None,
    tool: Annotated[str, _LESSON, Parameter(show_default=False)] = "",
    word: Several = None,
    path: Several = None,
    remove: Annotated[Flag, _LESSON] = False,
    yes: Annotated[Flag, _LESSON] = False,
    dry_run: Annotated[Flag, _LESSON] = False,
    json: Json = False,
) -> int:
    """Promote a search's finalist, or a lesson.

    A finalist is scored on the held-out split, and kept in the library if it wins. A refusal exits with 3.
    A lesson becomes a check, a skill or a block in AGENTS.md, once you have seen what would be written.

    Args:
        what: A spec's file, the name of one that ships (`replay`, `long-horizon`), or a lesson's ref.
        candidate: The number of the candidate to try, in place of the finalist.
        to: The form that the lesson takes. Without it, one is suggested.
        into: The folder of skills, or the file of instructions, in place of the usual one.
        command: The check stops this program with these words, as "git push --force". Repeat it for others.
        tool: The check stops only calls of this tool.
        word: The check stops only calls whose arguments hold this.
        path: The check stops changes to this file, folder or glob. Repeat it for others.
        remove: Take back that form, or all of them.
        yes: Do not ask.
        dry_run: Show what would be written, and write nothing.
    """
    for_lesson = any([to, into, command, tool, word, path, remove, yes, dry_run])
    if not (for_lesson or _names_a_lesson(what)):
        return promote_finalist(what, candidate, model, upstream, changes, parallel, json=json)
    if any([candidate, model, upstream, changes, parallel != 1]):
        raise ClewError("these options are partly for a spec and partly for a lesson; see --help")

    check = Check("".join(_typed([tool] if tool else [])), _typed(command), _typed(word), _typed(path))
    promote_lesson(what, to, into, check, remove=remove, yes=yes, dry_run=dry_run, json=json)
    return 0


def _names_a_lesson(what: str) -> bool:
    """By its ref, or by the start of its file's name. A spec of that name comes first."""
    if what.endswith(".md"):
        return True
    if Path(what).is_file() or what in shipped_specs():
        return False
    with Memory() as memory:
        return what.startswith("lessons/") or any(Path(one.ref).name.startswith(what) for one in memory.lessons())


def _typed(given: list[str] | None) -> tuple[str, ...]:
    texts = tuple(mask(encodable(text)).strip() for text in given or ())
    if not all(texts):
        raise ClewError("a part of the check is empty; give it a value, or leave it out")
    return texts


WARNING = "It will run with all your rights, in no sandbox. Trust it?"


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
        print(listing(code), flush=True)
        if not (yes or trusting.is_trusted(code) or agrees(WARNING)):
            raise declined("nothing was trusted")
        trusting.grant(code)
        print("This code is trusted on this machine. Any change to it needs trusting again.")


def _harness(ref: str) -> Harness:
    store, folder = find_store(), Path(ref)
    if (folder / HARNESS).is_file():
        return read_harness(folder)
    if folder.is_file():  # as a shell completes it
        roots = store.home / "library", store.private / "local"
        path = folder.resolve()
        ref = next((path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root)), ref)
    if promoted := find_promoted(store, ref):
        return promoted.harness
    raise ClewError(f"there is no harness {ref!r:.200}; give its ref, as `clew tree` lists it, or a candidate's folder")


def listing(code: str) -> str:
    """Each line as Python sees it, with whatever could hide or reorder text spelt out."""
    lines = code.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    return "".join(f"{number:4}  " + spelt_out(line, but="\t") + "\n" for number, line in enumerate(lines, 1))


REFUSED = 3  # the status; 1 is an error, and 2 a bad option


def promote_finalist(
    spec: str, candidate: str | None, model: Model, upstream: Upstream, changes: Changes, parallel: int, *, json: bool
) -> int:
    experiment = experiment_from(spec, model, upstream, changes, parallel)
    decision = decide_promotion(experiment, candidate)
    if not json:
        _print_figures(decision)
    receipt = None
    if decision.ruling.wins:
        print(_shown(decision.challenger.harness), file=sys.stderr if json else sys.stdout, flush=True)
        receipt = keep_winner(experiment.store, experiment.spec, decision)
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
        if decision.looks_overfitted:
            print("It gained more in the search than the held-out interval allows, so it is probably overfitted.")
    return 0 if receipt else REFUSED


def _print_figures(decision: PromotionDecision) -> None:
    print(printable(f"Candidate {decision.challenger.name} of {decision.spec}, against {decision.incumbent.name}"))
    if rows := decision.figures():
        print(f"Tasks: {decision.extent}\n")
        console().print(table(rows, *HEADERS, right=HEADERS[2:]))
    if decision.uses:
        print(printable("\n  ".join([f"\n{decision.uses}", *decision.uses.uses])))
    print()


def _shown(harness: Harness) -> str:
    """What a proposer wrote in words goes into agents' windows, so it is shown with the code."""
    own, usual = msgspec.structs.asdict(harness.prompts), msgspec.structs.asdict(DEFAULT.prompts)
    lines = [f"Its {name} prompt: {text!r}\n" for name, text in own.items() if text != usual[name]]
    return "\n".join([*lines, *([f"Its code:\n\n{listing(harness.code)}"] if harness.code else [])])


STOPS_SHOWN = 5  # of each sort; --json has them all
LINE_WIDTH = 160


def file_diff(file: FileChange) -> str:
    before, after = (decode(data or b"").text.splitlines() for data in (file.before, file.after))
    state = "new" if file.before is None else "deleted" if file.after is None else "changed"
    lines = [f"{file.file} ({state})", *list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]]
    return "".join(f"{spelt_out(line)}\n" for line in lines)


def replay_lines(lesson: Lesson, replay: CheckReplay) -> Iterator[str]:
    yield f"The check stops any call {lesson.check}. The agent is told:\n\n{lesson.told}\n"
    if lesson.projects:
        yield f"The lesson is about {' and '.join(lesson.projects)}, but a check holds for every run in this store.\n"
    yield f"Replayed over {replay.calls:,} calls in {replay.runs:,} stored runs:\n"
    yield from _group("Caught (they slipped, or the user corrected them)", replay.caught)
    yield from _group("Wrongly stopped (they worked)", replay.wrongly_stopped)
    if replay.unclear:
        yield from _group("Unclear (they ran and reported a failure, as a test may)", replay.unclear)


def _group(title: str, stops: list[Stop]) -> Iterator[str]:
    """One example of each thing that was said, the commonest first."""
    runs = len({run_of(stop.ref) for stop in stops})
    yield f"{title}: {len(stops):,}" + f" in {counted(runs, 'run')}" * bool(stops)
    examples = {stop.said or stop.call: stop for stop in reversed(stops)}
    for key, count in Counter(stop.said or stop.call for stop in stops).most_common(STOPS_SHOWN):
        stop = examples[key]
        yield clip(f"  {stop.ref}  {stop.call}", LINE_WIDTH)
        if stop.said:
            yield clip(f"    > {stop.said}", LINE_WIDTH) + f"  ({count:,} times)" * (count > 1)
    yield ""


def promote_lesson(
    ref: str, form: Form | None, into: Path | None, check: Check, *, remove: bool, yes: bool, dry_run: bool, json: bool
) -> None:
    if check and (form != "check" or remove):
        raise ClewError("--command, --tool, --word and --path make a check, so they go with --to check alone")
    if into and form not in ("skill", "agents"):
        raise ClewError("--into goes with --to skill or --to agents")
    with Memory() as memory:
        lesson = find(memory.library, ref)
        promoter = Promoter(memory.library, memory.traces, memory.coaching.experience, lesson, into)
        if remove:
            promotion = promoter.plan_removal(form)
        elif form:
            promotion = promoter.plan(form, check)
        else:
            return _suggest(lesson, *promoter.suggestion(), json)
        replayed = replay(memory.traces, promotion.after) if form == "check" and not remove else None
        diffs = {str(file.file): file_diff(file) for file in promoter.changes(promotion)}
        is_new, batch = bool(diffs or promotion.adopts), None
        if not (json and (yes or dry_run)):
            shown = [*(replay_lines(promotion.after, replayed) if replayed else []), *diffs.values()]
            print(printable("\n".join(shown)), file=sys.stderr if json else sys.stdout, flush=True)
        if written := is_new and not dry_run:
            if not (yes or agrees("Enforce this check?" if replayed else "Make these changes?")):
                raise declined("nothing was written")
            batch = promoter.write(promotion)
    if json:
        done = {"lesson": lesson.ref, "to": form, "removed": remove, "written": written, "batch": batch}
        print_json(done | {"check": promotion.after.check, "replay": replayed, "changes": diffs})
    elif not written:
        print("Nothing was written." if is_new else "No change.")
    elif remove:
        print("Taken back.")
    else:
        what = "The check is enforced on this machine, wherever the coach is on." if replayed else "Written."
        print(printable(f"{what} To take it back:\n\n  clew promote {shlex.quote(lesson.ref)} --to {form} --remove"))
    return None


def _suggest(lesson: Lesson, form: Form | None, why: str, json: bool) -> None:
    if json:
        print_json({"lesson": lesson.ref, "suggested": form, "why": why})
    elif form:
        print(printable(f"{lesson.told}\n\nSuggested: {form}, as {why}. To see what that would write:\n"))
        print(printable(f"  clew promote {shlex.quote(lesson.ref)} --to {form}"))
    else:
        print(printable(f"{lesson.told}\n\nNo form is suggested yet: {why}. --to promotes it all the same."))
