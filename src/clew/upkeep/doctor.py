"""Finding what is wrong with a store and its models. Every check only reads; one that cannot be made says so."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from itertools import zip_longest
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clew.decoding import load_toml
from clew.errors import ClewError, ModelUnavailable
from clew.ledger.chats import is_chat_log
from clew.library import promoted_harnesses
from clew.library.document import decode
from clew.library.doses import path_of, read_calibrations
from clew.library.entry import SIZE_LIMIT, read_entry
from clew.library.journal import ReviewQueue
from clew.library.lessons import FOLDER, Lesson, read_lesson
from clew.library.refs import is_overview
from clew.library.tree import INSTEAD, UNFOLLOWED, Tree
from clew.models.bert import places
from clew.models.encoders import DOTTED_PATH, URL, load_encoder, load_reranker
from clew.store import health
from clew.store.disk import Unwritable
from clew.store.git import PRIVATE, listed
from clew.store.interfaces import Cache, Diagnosis, Lock, Space, View, fault, ok, relayed, warning
from clew.store.secrets.masking import mask
from clew.store.settings import OFF, Settings, read_settings
from clew.store.step import Call, Media, Step
from clew.store.store import Store
from clew.store.views import sync_all
from clew.upkeep.forget.plan import PLAN, unfinished_plan

WATCH_SECONDS = 5.0  # for which a lock is watched; a request holds its run for milliseconds, or seconds after a restart
ENOUGH = 0.9  # of passages with a vector; the latest few are always still to come
_FIXABLE = ("corrupt-cache", "outdated-cache")
_BARS_FIXING = ("newer-format", "settings", "read-only", "lock-held")
_WITHOUT = {"encoder": "recall is by words alone", "reranker": "deep recall is not reranked"}
StoreCheck = Callable[[Store], Iterable[Diagnosis]]
REFS_NAMED = 10
_IF_COMMITTED = "if it was committed, replace the secret itself too"


class DoctorReport(Struct, frozen=True):
    store: str
    healthy: bool  # there is no fault, though there may be warnings
    findings: list[Diagnosis]
    fixed: tuple[str, ...] = ()  # the caches that were rebuilt or removed

    @property
    def may_fix(self) -> bool:
        return not any(one.kind in _BARS_FIXING for one in self.findings)


def examine(
    store: Store, views: Sequence[View], *more: StoreCheck, fix: bool = False, watch: float = WATCH_SECONDS
) -> DoctorReport:
    """Check a store, which need not exist nor have readable settings. `fix` rebuilds the caches that are at fault."""
    report = _report(store, views, more, watch)
    if not (fix and report.may_fix and (damaged := [one for one in report.findings if one.kind in _FIXABLE])):
        return report
    for one in damaged:
        health.remove_reported(one)
    with suppress(Unwritable):  # the next examination names a full disk
        sync_all(store, views)
    return replace(_report(store, views, more, watch), fixed=tuple(one.path for one in damaged))


def _report(store: Store, views: Sequence[View], more: Sequence[StoreCheck], watch: float) -> DoctorReport:
    found: list[Diagnosis] = []
    checks: list[StoreCheck] = [health.check_disk]
    try:
        store = Store(store.home, read_settings(store.home / "clew.toml"))
    except ClewError as error:
        found.append(relayed("fault", "settings", "" if str(error)[0] == "$" else store.home / "clew.toml", error))
    if not any(map(os.path.exists, (store.home, store.private))):
        found.append(ok("store", "none yet; it is made at the first write"))
    elif not any(one.kind == "newer-format" for one in found):  # whose files this Clew would misjudge
        checks += [health.check_runs, _check_entries, partial(health.check_caches, views=views), _check_unfinished]
        checks += [partial(health.check_locks, seconds=watch), health.check_privacy, _check_secrets]
    if all(one.level == "ok" for one in found):
        checks += [_check_settings, _check_models]
    for check in (*checks, health.check_left_behind, *more):
        try:
            found.extend(check(store))
        except OSError as error:
            text, fix = f"it cannot be read: {error.strerror}", "give yourself access to it, or move it away"
            found.append(fault("unreadable", error.filename or store.home, text, fix))
    return DoctorReport(str(store.home), all(one.level != "fault" for one in found), list(dict.fromkeys(found)))


def _check_unfinished(store: Store) -> Iterator[Diagnosis]:
    documents = store.documents
    for key in sorted(documents.keys(Space.JOURNAL)):
        if key.endswith("/open.json") and not store.locks.is_held(Lock.LIBRARY) and documents.get(Space.JOURNAL, key):
            text = "a change to the library was cut short, so some of its files may be half done"
            fix = "run `clew tree`, which takes it back; then make it again"
            yield warning("batch-cut-short", documents.place(Space.JOURNAL, key), text, fix)
    try:
        fix = f"run `clew forget {plan.report.ref}` again" if (plan := unfinished_plan(store)) else ""
    except ClewError:
        fix = "delete this file, which cannot be read, and forget it again"
    if fix and not store.locks.is_held(Lock.FORGET):
        text = "a `clew forget` was cut short, so what was to go is still on the disk"
        yield fault("forget-cut-short", documents.place(*PLAN), text, fix)


def _check_settings(store: Store) -> Iterator[Diagnosis]:
    """Report settings that are passed over. They are no error, since a later Clew may have written them."""
    path, known = store.home / "clew.toml", ("format", *Settings.__struct_fields__)
    for name, value in load_toml(path.read_bytes()).items() if path.is_file() else ():
        if name not in known:
            meant = get_close_matches(name, known, 1)
            fix = f"write `{meant[0]}`, if that was meant" if meant else f"use one of {', '.join(known[1:])}"
            fix = "put the settings under no [heading]" if isinstance(value, dict) else fix
            yield warning("unknown-setting", path, f"{mask(name)!r:.80} is no setting, and has no effect", fix)


def _check_models(store: Store) -> Iterator[Diagnosis]:
    """Report on the encoder, the reranker and the vectors. Nothing is downloaded, and no address or code is called."""
    name = yield from _check_model("encoder", store.settings.encoder)
    yield from _check_model("reranker", store.settings.reranker)
    if name is None:
        return
    indexes = map(store.index, (Cache.STEPS, f"{Cache.ENTRIES}/{store.checkout}"))
    passages, embedded = map(sum, zip(*(index.survey(name or None) for index in indexes), strict=True))
    if not passages and store.runs.ids():
        yield warning("no-vectors", "", "the runs are not indexed yet, so none is found by meaning", "run `clew sync`")
    elif embedded < ENOUGH * passages:
        text = f"{passages - embedded:,} of {passages:,} passages have no vector, and are found by words alone"
        yield warning("no-vectors", "", text, "run `clew sync`")
    elif passages:
        yield ok("vectors", f"{embedded:,} of {passages:,} passages")


def _check_model(role: str, spec: str) -> Generator[Diagnosis, None, str | None]:
    """Report on a model, and return its vectors' name: empty if only a call would tell, and None if it makes none."""
    if spec == OFF:
        yield ok(role, "switched off")
        return None
    if URL.match(spec) or DOTTED_PATH.fullmatch(spec):
        yield ok(role, f"{'an endpoint' if URL.match(spec) else spec}, which was not tried")
        return ""
    try:
        if not places(spec)[1].is_dir():
            yield warning(f"no-{role}", "", f"the {role} {spec} is not ready, so {_WITHOUT[role]}", "run `clew sync`")
            return None
        model = (load_encoder if role == "encoder" else load_reranker)(spec, download=False)
    except ModelUnavailable as error:
        yield relayed("fault", f"broken-{role}", "", error)
        return None
    yield ok(role, spec)
    return getattr(model, "name", None)


def _check_entries(store: Store) -> Iterator[Diagnosis]:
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


def _check_secrets(store: Store) -> Iterator[Diagnosis]:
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
    steps = [mask(step.ref) for step in health.stored_steps(store) if _holds_secret(step)]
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
