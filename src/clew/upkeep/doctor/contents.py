"""Checks of what a store holds: its entries, lessons, harnesses and doses, and secrets. No cache is read."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from clew.errors import ClewError
from clew.ledger.chats import is_chat_log
from clew.library import promoted_harnesses
from clew.library.document import decode
from clew.library.doses import path_of, read_calibrations
from clew.library.entry import SIZE_LIMIT, read_entry
from clew.library.journal import ReviewQueue
from clew.library.lessons import FOLDER, Lesson, read_lesson
from clew.library.refs import is_overview
from clew.library.tree import INSTEAD, UNFOLLOWED, Tree
from clew.store.diagnosis import Diagnosis, fault, ok, relayed, warning
from clew.store.git import PRIVATE, listed
from clew.store.health import stored_steps
from clew.store.secrets.masking import mask
from clew.store.step import Call, Media, Step
from clew.store.store import Store

REFS_NAMED = 10
_IF_COMMITTED = "if it was committed, replace the secret itself too"


def check_entries(store: Store) -> Iterator[Diagnosis]:
    tree, count, lessons = Tree(store), 0, list[Lesson]()
    links: list[Path] = []
    for place in sorted(place for place, _ in tree.walk(skip=links.append)):
        path, data = tree.path(place), tree.read(place) or b""
        entry = read_entry(place.ref, data, private=place.private)
        count += not is_overview(place.ref)
        if entry.problem:
            fix = "edit the file; until then it is read as far as it can be"
            yield warning("entry", path, mask(entry.problem), fix)
        if not place.private and is_chat_log(entry.text, path.name):
            fix = "move it to the private entries, or `clew forget` it; what was committed stays in git's history"
            yield warning("chat-log", path, "it looks like a chat log, and it is shared", fix)
        try:
            if entry.lesson is not None and entry.ref.startswith(f"{FOLDER}/"):
                lessons.append(read_lesson(entry))
            if entry.is_harness:
                promoted_harnesses.read_entry(decode(data))
        except ValueError as error:
            kind = "harness" if entry.is_harness else "lesson"
            yield warning(kind, path, f"this {kind} cannot be used, as {mask(str(error))}", "edit the file")
    yield from (fault("link", link, UNFOLLOWED, INSTEAD) for link in sorted(links))
    among = f" (lessons: {len(lessons):,})" if lessons else ""
    yield ok("entries", f"{count:,}{among}" if count else "none")
    try:
        ReviewQueue(store).all()
    except ClewError as error:
        yield relayed("warning", "review", "", error)
    yield from _check_doses(store, [lesson for lesson in lessons if lesson.status == "active"])


def _check_doses(store: Store, active: list[Lesson]) -> Iterator[Diagnosis]:
    try:
        known = read_calibrations(store)
    except ClewError as error:
        yield relayed("fault", "doses", path_of(store), error)
        return
    for model, last in {one.model: one for one in known}.items():
        if all(one.is_stale(active) for one in known if one.is_for(model)):
            text = f"{last.change(active):.0%} of the lessons have changed since {model} was calibrated on {last.spec}"
            fix = "run `clew calibrate` again; until then that dose is not used"
            yield warning("stale-calibration", path_of(store), text, fix)


def check_secrets(store: Store) -> Iterator[Diagnosis]:
    """Report secrets that masking would hide, where a person or an earlier release left them. None is shown."""
    yield from _check_shared(store)
    tree, private = Tree(store), []
    for place in sorted(place for place, _ in tree.walk()):
        if (name := mask(place.ref)) != place.ref:
            fix = f"rename the file; {_IF_COMMITTED}"
            yield fault("secret-name", tree.roots[place.private] / name, "its name seems to hold a secret", fix)
        if place.private:  # one that a person wrote, and keeps private, is their own affair
            entry = read_entry(place.ref, tree.read(place) or b"", private=True)
            private += [name] * bool(entry.author and mask(entry.text) != entry.text)
    steps = [mask(step.ref) for step in stored_steps(store) if _holds_secret(step)]
    for folder, refs in ((tree.roots[True], private), (store.private / "runs", steps)):
        if refs:
            named = ", ".join(refs[:REFS_NAMED]) + f" and {len(refs) - REFS_NAMED:,} more" * (len(refs) > REFS_NAMED)
            fix = "run `clew forget` on each; if it may have been seen, replace the secret itself too"
            yield warning("stored-secret", folder, f"what seems to be a secret was stored unmasked in {named}", fix)


def _check_shared(store: Store) -> Iterator[Diagnosis]:
    """Check the files that git sees. Outside a repository, those are the shared entries."""
    if (seen := listed(store.home, "--cached", "--others")) is None:
        seen = [f"library/{place.ref}" for place, _ in Tree(store).walk() if not place.private]
    for path in sorted({store.home / name for name in seen if name.partition("/")[0] not in PRIVATE}):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                text = decode(file.read(SIZE_LIMIT)).text
            if (masked := mask(text)) != text:
                pairs = enumerate(zip_longest(text.split("\n"), masked.split("\n")), 1)
                line = next(number for number, (before, after) in pairs if before != after)
                fix = f"take it out of the file; {_IF_COMMITTED}"
                shown = store.home / mask(path.relative_to(store.home).as_posix())
                yield fault("secret", shown, f"line {line} seems to hold a secret, and the file is shared", fix)


def _holds_secret(step: Step) -> bool:
    texts = (
        part.arguments if isinstance(part, Call) else part.text for part in step.parts if not isinstance(part, Media)
    )
    return any(mask(text) != text for text in texts)
