"""The seam where a proposer writes the next candidate."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from clew.errors import ClewError
from clew.workshop.candidates import CODE, HARNESS, REASONING, Candidate, read_source

Proposal = Mapping[str, str]  # the text of a candidate's source files, by name
Proposer = Callable[[Sequence[Candidate]], Proposal]  # is given every candidate so far


class NoProposal(ClewError):
    """The proposer failed this time, and may do better at the next."""


def read_proposal(folder: Path) -> dict[str, str]:
    if folder.is_symlink():
        raise NoProposal(f"{folder.name} must be a plain folder")
    try:
        files = {name: text for name in (HARNESS, CODE, REASONING) if (text := read_source(folder / name)) is not None}
    except ClewError as error:
        raise NoProposal(str(error)) from None
    if not files.keys() & {HARNESS, CODE}:
        raise NoProposal(f"neither {folder.name}/{HARNESS} nor {folder.name}/{CODE} was written")
    return files
