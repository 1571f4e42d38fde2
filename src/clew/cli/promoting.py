"""`clew promote`: its options, and whether they are for a spec or for a lesson."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from clew.cli.options import Flag, Json
from clew.cli.workshop import Changes, Model, Parallel, Upstream
from clew.errors import ClewError
from clew.learning.promoting.promotion import Form
from clew.lessons.check import Check
from clew.trace.masking import mask
from clew.trace.store import find_store
from clew.words import encodable
from clew.workshop.spec import shipped_specs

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
        from clew.cli.promoting_finalists import promote_finalist

        return promote_finalist(what, candidate, model, upstream, changes, parallel, json=json)
    if any([candidate, model, upstream, changes, parallel != 1]):
        raise ClewError("these options are partly for a spec and partly for a lesson; see --help")
    from clew.cli.promoting_lessons import promote_lesson
    from clew.installing.promotions import Wish

    check = Check("".join(_typed([tool] if tool else [])), _typed(command), _typed(word), _typed(path))
    promote_lesson(what, Wish(to, into, check, remove), yes=yes, dry_run=dry_run, json=json)
    return 0


def _names_a_lesson(what: str) -> bool:
    """By its ref, or by the start of its file's name. A spec of that name comes first."""
    if what.endswith(".md"):
        return True
    if Path(what).is_file() or what in shipped_specs():
        return False
    from clew.shared import Shared

    with closing(Shared(find_store())) as shared:
        return what.startswith("lessons/") or any(Path(one.ref).name.startswith(what) for one in shared.stock.all())


def _typed(given: list[str] | None) -> tuple[str, ...]:
    texts = tuple(mask(encodable(text)).strip() for text in given or ())
    if not all(texts):
        raise ClewError("a part of the check is empty; give it a value, or leave it out")
    return texts
