"""A proposer that is any command, such as a coding agent."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from clew.errors import CannotRun
from clew.trace.masking import mask
from clew.words import squeeze
from clew.workshop.agents import filled
from clew.workshop.candidates import REASONING, Candidate
from clew.workshop.processes import tail, tethered
from clew.workshop.search.proposal import NoProposal, Proposal, Proposer, read_proposal
from clew.workshop.search.workspace import BRIEF, PROPOSAL, workspace
from clew.workshop.spec import Spec

OUTPUT_KEPT, OUTPUT_QUOTED = 20_000, 200  # from the end of what it printed: as its reasoning, and in an error
_SIGNPOSTS = ("CLEW_HOME", "OLDPWD")  # they lead to the store


def by_command(line: str, spec: Spec, seconds: float) -> Proposer:
    """It runs in the proposer's folder, with the brief on standard input. It keeps the user's keys, which it needs."""
    command = _parsed(line, spec)
    name = Path(command[0]).name

    def propose(candidates: Sequence[Candidate]) -> Proposal:
        with (
            workspace(spec, candidates) as folder,
            (folder / BRIEF).open("rb") as brief,
            tempfile.TemporaryFile() as output,
        ):
            env = {key: value for key, value in os.environ.items() if key not in _SIGNPOSTS} | {"PWD": str(folder)}
            arguments = filled(command, spec, folder=folder, brief=(folder / BRIEF).read_text(encoding="utf-8"))
            with tethered(arguments, stdin=brief, stdout=output, stderr=output, cwd=folder, env=env) as (child, _):
                try:
                    status = child.wait(seconds)
                except subprocess.TimeoutExpired:
                    raise NoProposal(f"{name} took over {seconds:g} s; --seconds gives it longer") from None
            said = mask(tail(output, OUTPUT_KEPT))
            if status:
                last = "".join(filter(str.isprintable, squeeze(said)[-OUTPUT_QUOTED:]))
                raise NoProposal(f"{name} exited with {status}" + (f": {last}" if last else ""))
            return {REASONING: said} | read_proposal(folder / PROPOSAL)

    return propose


def _parsed(line: str, spec: Spec) -> list[str]:
    """No shell sees it. It will run elsewhere, so an argument that names a file here becomes that file's whole path."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)  # there, part of a path
    except ValueError as error:
        raise CannotRun(f"cannot read the proposer's command: {error}") from None
    is_file = os.path.isfile  # unlike a Path's, it takes a word of any length
    words = [str(Path(word).absolute()) if word != BRIEF and is_file(word) else word for word in words]
    if not words or not shutil.which(filled(words, spec)[0]):
        raise CannotRun(f"cannot run the proposer {line!r:.80}; give `settings`, `model`, or a command")
    return words
