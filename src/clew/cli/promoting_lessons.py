"""`clew promote` for a lesson: plan it, show it, ask, and write."""

import shlex
import sys
from contextlib import closing

from clew.cli.consent import agrees, declined
from clew.cli.output import print_json, printable
from clew.cli.promotion_report import file_diff, replay_lines
from clew.errors import ClewError
from clew.installing.promotions import Wish, fulfil, is_adopted, plan, rehearse, require_standing, suggestion_for
from clew.learning.deciding import find
from clew.learning.promoting.replaying import replay
from clew.lessons.lesson import Lesson
from clew.library.operations import person
from clew.shared import Shared
from clew.trace.store import find_store


def promote_lesson(ref: str, wish: Wish, *, yes: bool, dry_run: bool, json: bool) -> None:
    if wish.check and (wish.form != "check" or wish.remove):
        raise ClewError("--command, --tool, --word and --path make a check, so they go with --to check alone")
    if wish.into and wish.form not in ("skill", "agents"):
        raise ClewError("--into goes with --to skill or --to agents")
    with closing(Shared(find_store())) as shared:
        library, lesson = shared.library, find(shared.library, ref)
        if not wish.remove:
            require_standing(shared, lesson)
            if wish.form is None:
                return _suggest(shared, lesson, json)
        promotion = plan(shared, lesson, wish)
        files = rehearse(library, promotion, person())
        adopts = promotion.adopts and not is_adopted(library, promotion)
        replayed = replay(shared.traces, promotion.after) if promotion.adopts else None
        diffs = {str(file.path): file_diff(file) for file in files}
        is_new, batch = bool(files or adopts), None
        if not (json and (yes or dry_run)):
            shown = [*(replay_lines(promotion.after, replayed) if replayed else []), *diffs.values()]
            print(printable("\n".join(shown)), file=sys.stderr if json else sys.stdout, flush=True)
        if written := is_new and not dry_run:
            if not (yes or agrees("Enforce this check?" if promotion.adopts else "Make these changes?")):
                raise declined("nothing was written")
            batch = fulfil(library, promotion, person())
        if json:
            done = {"lesson": lesson.ref, "to": wish.form, "removed": wish.remove, "written": written, "batch": batch}
            return print_json(done | {"check": promotion.after.check, "replay": replayed, "changes": diffs})
        return print(
            printable(_outcome(lesson, wish) if written else "Nothing was written." if is_new else "No change.")
        )


def _suggest(shared: Shared, lesson: Lesson, json: bool) -> None:
    form, why = suggestion_for(shared, lesson)
    if json:
        print_json({"lesson": lesson.ref, "suggested": form, "why": why})
    elif form:
        print(printable(f"{lesson.told}\n\nSuggested: {form}, as {why}. To see what that would write:\n"))
        print(printable(f"  clew promote {shlex.quote(lesson.ref)} --to {form}"))
    else:
        print(printable(f"{lesson.told}\n\nNo form is suggested yet: {why}. --to promotes it all the same."))


def _outcome(lesson: Lesson, wish: Wish) -> str:
    if wish.remove:
        return "Taken back."
    done = "The check is enforced on this machine, wherever the coach is on." if wish.form == "check" else "Written."
    return f"{done} To take it back:\n\n  clew promote {shlex.quote(lesson.ref)} --to {wish.form} --remove"
