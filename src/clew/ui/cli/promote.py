"""`clew promote` and `trust`."""

import difflib
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from clew.decoding import decoded
from clew.errors import ClewError
from clew.library.harness import DEFAULT, Harness, grant, is_trusted, revoke_trust
from clew.library.lessons import Check, Lesson
from clew.library.promoted_harnesses import find_promoted
from clew.memory import Memory
from clew.store.refs import run_of
from clew.store.secrets.masking import mask
from clew.ui.cli.arguments import DryRun, Json, Switch, Yes
from clew.ui.cli.compare import DEFAULT_OPTIONS, TrialOptions
from clew.ui.cli.output import Report, Table, agrees, declined, echo, escaped, print_report
from clew.upkeep.file_changes import FileChange
from clew.upkeep.lessons.edit import find
from clew.upkeep.lessons.promote import CheckReplay, Form, Promoter, Stop, replay
from clew.words import clip, counted, encodable
from clew.workshop.candidates import HARNESS, read_harness
from clew.workshop.promote import HEADERS, PromotionDecision, decide_promotion, keep_winner
from clew.workshop.spec.schema import shipped_specs
from clew.workshop.trials.experiment import Experiment

NOT_PROMOTED = 3  # the exit status; 1 is an error, and 2 a bad option
STOPS_LISTED = 5  # of each sort; --json has them all
LINE_WIDTH = 160
_SPEC, _LESSON = Parameter(group="For a spec"), Parameter(group="For a lesson")
Several = Annotated[list[str] | None, _LESSON, Parameter(negative="", json_list=False, allow_leading_hyphen=True)]


def promote(
    what: str,
    /,
    *,
    candidate: Annotated[str | None, _SPEC] = None,
    options: Annotated[TrialOptions, _SPEC] = DEFAULT_OPTIONS,
    to: Annotated[Form | None, _LESSON] = None,
    into: Annotated[Path | None, _LESSON] = None,
    command: Several = None,
    tool: Annotated[str, _LESSON, Parameter(show_default=False)] = "",
    word: Several = None,
    path: Several = None,
    remove: Annotated[Switch, _LESSON] = False,
    yes: Annotated[Yes, _LESSON, Parameter(name="--yes")] = False,
    dry_run: Annotated[DryRun, _LESSON] = False,
    json: Json = False,
) -> int:
    """Promote a lesson, or a search's finalist.

    A lesson becomes a check, a skill or a block in AGENTS.md, once you have seen what would be written.
    A finalist is scored on the held-out split, and saved in the library if it wins. If not, the exit status is 3.

    Args:
        what: A lesson's ref, a spec's file, or a built-in spec (`replay`, `long-horizon`).
        candidate: The number of the candidate to try, instead of the finalist.
        to: What the lesson becomes. Leave it out to get a suggestion.
        into: The folder of skills, or the file of instructions, instead of the usual one.
        command: The check stops this program with these words, such as "git push --force". Repeat it for others.
        tool: The check stops only calls of this tool.
        word: The check stops only calls whose arguments contain this.
        path: The check stops changes to this file, folder or glob. Repeat it for others.
        remove: Undo the promotion that --to names, or all of them.
    """
    if not (any([to, into, command, tool, word, path, remove, yes, dry_run]) or _names_a_lesson(what)):
        return _promote_finalist(options.experiment(what), candidate, json)
    if candidate or options != DEFAULT_OPTIONS:
        raise ClewError("these options are partly for a spec and partly for a lesson; see --help")
    check = Check("".join(_typed([tool] if tool else [])), _typed(command), _typed(word), _typed(path))
    if check and (to != "check" or remove):
        raise ClewError("--command, --tool, --word and --path make a check, so they go with --to check alone")
    if into and to not in ("skill", "agents"):
        raise ClewError("--into goes with --to skill or --to agents")
    _promote_lesson(what, to, into, check, remove=remove, yes=yes, dry_run=dry_run, json=json)
    return 0


def trust(ref: str, /, *, yes: Yes = False, revoke: Switch = False) -> None:
    """Show a harness's code, and allow that exact code to run on this machine.

    Args:
        ref: A promoted harness's ref or short name, or a candidate's folder.
        revoke: Stop trusting it.
    """
    if not (code := _find_harness(ref).code):
        echo("It has no code, so it needs no trust.")
    elif revoke:
        revoke_trust(code)
        echo("Its code is not trusted. A proxy or program that is using it carries on until it is restarted.")
    else:
        echo(_listing(code))
        if not (yes or is_trusted(code) or agrees("It will run with all your rights, in no sandbox. Trust it?")):
            raise declined("nothing was trusted")
        grant(code)
        echo("This code is trusted on this machine. Any change to it needs trusting again.")


def _names_a_lesson(what: str) -> bool:
    """Return whether this is a lesson's ref or the start of its file's name. A spec of that name comes first."""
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


def _promote_lesson(
    ref: str, form: Form | None, into: Path | None, check: Check, *, remove: bool, yes: bool, dry_run: bool, json: bool
) -> None:
    with Memory() as memory:
        lesson = find(memory.library, ref)
        promoter = Promoter(memory.library, memory.coaching.experience, lesson, into)
        command = f"\n\n  clew promote {shlex.quote(lesson.ref)} --to"
        if not (form or remove):
            form, why = promoter.suggestion()
            advice = f"Suggested: {form}, as {why}. To see what that would write:{command} {form}"
            advice = advice if form else f"No form is suggested yet: {why}. --to promotes it all the same."
            data = {"lesson": lesson.ref, "suggested": form, "why": why}
            return print_report(data, [f"{lesson.told}\n\n{advice}"], json)
        promotion = promoter.plan(form, check) if form and not remove else promoter.plan_removal(form)
        replayed = replay(memory.store, promotion.after) if form == "check" and not remove else None
        diffs = {str(change.file): _diff(change) for change in promoter.changes(promotion)}
        if not (json and (yes or dry_run)):
            echo(*(_replay_report(promotion.after, replayed) if replayed else ()), *diffs.values(), stderr=json)
        is_new, batch = bool(diffs or promotion.adopts), None
        outcome = "Nothing was written." if is_new else "No change."
        if written := is_new and not dry_run:
            if not (yes or agrees("Enforce this check?" if replayed else "Make these changes?")):
                raise declined("nothing was written")
            batch = promoter.write(promotion)
            done = "The check is enforced on this machine, wherever the coach is on." if replayed else "Written."
            outcome = "Removed." if remove else f"{done} To undo it:{command} {form} --remove"
    result = {"lesson": lesson.ref, "to": form, "removed": remove, "written": written, "batch": batch}
    return print_report(
        result | {"check": promotion.after.check, "replay": replayed, "changes": diffs}, [outcome], json
    )


def _diff(change: FileChange) -> str:
    before, after = (decoded(data or b"").text.splitlines() for data in (change.before, change.after))
    state = "new" if change.before is None else "deleted" if change.after is None else "changed"
    lines = [f"{change.file} ({state})", *list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]]
    return "".join(f"{escaped(line)}\n" for line in lines)


def _replay_report(lesson: Lesson, replayed: CheckReplay) -> Report:
    yield f"The check stops any call {lesson.check}. The agent is told:\n\n{lesson.told}\n"
    if lesson.projects:
        yield f"The lesson is about {' and '.join(lesson.projects)}, but a check applies to every run in this store.\n"
    yield f"Replayed over {replayed.calls:,} calls in {replayed.runs:,} stored runs:\n"
    yield from _stops("Caught (they were mistakes, or the user corrected them)", replayed.caught)
    yield from _stops("Wrongly stopped (they worked)", replayed.wrongly_stopped)
    if replayed.unclear:
        yield from _stops("Unclear (they ran and reported a failure, as a test may)", replayed.unclear)


def _stops(title: str, stops: list[Stop]) -> Report:
    """List one example of each distinct message, the commonest first."""
    runs = len({run_of(stop.ref) for stop in stops})
    yield f"{title}: {len(stops):,} in {counted(runs, 'run')}" if stops else f"{title}: 0"
    examples = {stop.said or stop.call: stop for stop in reversed(stops)}
    for key, count in Counter(stop.said or stop.call for stop in stops).most_common(STOPS_LISTED):
        stop = examples[key]
        yield clip(f"  {stop.ref}  {stop.call}", LINE_WIDTH)
        if stop.said:
            yield clip(f"    > {stop.said}", LINE_WIDTH) + (f"  ({count:,} times)" if count > 1 else "")
    yield ""


def _promote_finalist(experiment: Experiment, candidate: str | None, json: bool) -> int:
    decision = decide_promotion(experiment, candidate)
    if not json:
        echo(*_decision_report(decision))
    if not decision.ruling.wins:
        lines = [f"Not promoted: {decision.ruling.reason}."]
        if decision.looks_overfitted:
            lines.append(
                "It gained more in the search than the held-out interval allows, so it is probably overfitted."
            )
        print_report({"promoted": False, **msgspec.to_builtins(decision)}, lines, json)
        return NOT_PROMOTED
    echo(*_harness_report(decision.challenger.harness), stderr=json)
    receipt = keep_winner(experiment.store, experiment.spec, decision)
    lines = [f"Promoted to {receipt.ref}: {decision.ruling.reason}."]
    if decision.challenger.harness.code:
        lines.append(f"Its code is now trusted on this machine, until `clew trust {receipt.policy} --revoke`.")
    lines.append(f"`clew undo {receipt.batch}` reverts it. To use it:\n")
    lines.append(f'  clew serve --policy {receipt.policy}    # or memory.run(policy="{receipt.policy}")')
    print_report({"promoted": True, **receipt._asdict(), **msgspec.to_builtins(decision)}, lines, json)
    return 0


def _decision_report(decision: PromotionDecision) -> Report:
    yield f"Candidate {decision.challenger.name} of {decision.spec}, against {decision.incumbent.name}"
    if rows := decision.figures():
        yield from (f"Tasks: {decision.extent}\n", Table(HEADERS, rows))
    if decision.uses:
        yield "\n  ".join([f"\n{decision.uses}", *decision.uses.uses])
    yield ""


def _harness_report(harness: Harness) -> Report:
    """Show what a proposer wrote: its code, and its prompts, which go into agents' windows."""
    own, usual = msgspec.structs.asdict(harness.prompts), msgspec.structs.asdict(DEFAULT.prompts)
    yield from (f"Its {name} prompt: {text!r}\n" for name, text in own.items() if text != usual[name])
    if harness.code:
        yield f"Its code:\n\n{_listing(harness.code)}"


def _find_harness(ref: str) -> Harness:
    if (Path(ref) / HARNESS).is_file():
        return read_harness(Path(ref))
    with Memory() as memory:
        if (file := Path(ref).resolve()).is_file():  # as a shell completes it
            roots = memory.library.tree.roots.values()
            ref = next((file.relative_to(root).as_posix() for root in roots if file.is_relative_to(root)), ref)
        if promoted := find_promoted(memory.store, ref):
            return promoted.harness
    raise ClewError(f"there is no harness {ref!r:.200}; give its ref, as `clew tree` lists it, or a candidate's folder")


def _listing(code: str) -> str:
    """Number each line as Python sees it, and escape whatever could hide or reorder text."""
    lines = code.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    return "".join(f"{number:4}  " + escaped(line, but="\t") + "\n" for number, line in enumerate(lines, 1))
