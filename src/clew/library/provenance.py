"""Where an entry came from: the steps that it cites, and the project's files as they were."""

import re
from collections.abc import Iterable
from pathlib import Path

from clew.errors import ClewError
from clew.ledger.voices import readable
from clew.library.entry import Source, version_of
from clew.trace.log import step_in
from clew.trace.masking import mask
from clew.trace.refs import run_of
from clew.trace.store import Store
from clew.trace.users import Scope
from clew.words import clip, lines, names, squeeze, terms

QUOTE_LENGTH = 200  # characters
REPEATED = 0.6  # of a clause's terms
FILES_CITED = 20  # of those that a text names
LARGEST_CITED = 5_000_000  # bytes; a larger file is data, which changes without making a note stale
_IN_A_TRACE = re.compile(r"[^/]+:(note|cut|reminder|item)?\d+")
_FILE_LINE = re.compile(r"\.\w+:\d+$")


def source(store: Store, scope: Scope, ref: str, text: str) -> Source:
    """A step must exist, and its line that is nearest to the text is quoted. Any other source is taken as given."""
    trace, shaped = store.trace_file(run_of(ref)), _IN_A_TRACE.fullmatch(ref)
    if not trace.exists() and (not shaped or _FILE_LINE.search(ref)):
        return Source(ref)
    if shaped and shaped[1]:
        raise ClewError(f"{ref} is Clew's own {shaped[1]}, which is no evidence; cite the step that it quotes")
    if not scope.sees(store, ref) or (step := step_in(trace, ref)) is None:
        raise ClewError(f"there is no step {ref} to cite")
    wanted = set(terms(text))
    # An earlier release masked less, and the quotation may be shared.
    best = max(lines(mask(readable(step))), key=lambda line: len(wanted.intersection(terms(line))), default="")
    return Source(ref, clip(squeeze(best), QUOTE_LENGTH))


def discreet(cited: Source, text: str) -> Source:
    """For a shared entry that no person has read: of a transcript's line, only the part that the text repeats."""
    said = set(terms(text))
    clauses = (clause.strip() for clause in re.split(r"(?<=[.,;!?]) | (?=and |but )", cited.quote))
    repeated = (one for one in clauses if (own := set(terms(one))) and len(own & said) >= REPEATED * len(own))
    return Source(cited.ref, " … ".join(repeated))


def cited_files(store: Store, given: Iterable[str], text: str) -> dict[str, str]:
    """The digest of each file that is given, or that the text names and the project has."""
    named = {path: digest for path in sorted(names(text)) if "." in path and (digest := file_digest(store, path))}
    cited = dict(list(named.items())[:FILES_CITED])
    for path in given:
        if not (digest := file_digest(store, path)):
            raise ClewError(f"{path!r} is not a file of the project in {store.home.parent}")
        cited[path] = digest
    return cited


def file_digest(store: Store, path: str) -> str | None:
    """None unless it is a file inside the project. A checkout's line endings make no difference."""
    project = store.home.parent
    try:
        file = (project / path).resolve()
        if Path(path).is_absolute() or not file.is_relative_to(project) or file.is_relative_to(store.home):
            return None
        small = file.is_file() and file.stat().st_size <= LARGEST_CITED
        return version_of(file.read_bytes().replace(b"\r\n", b"\n")) if small else None
    except (OSError, ValueError, RuntimeError):
        return None
