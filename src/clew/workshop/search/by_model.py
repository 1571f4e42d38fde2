"""A proposer that is a language model, with four tools that reach no further than its folder."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from clew.curation.toolbox import Tool, Tools
from clew.errors import BadOutput, ClewError
from clew.llm.model import Llm
from clew.words import squeeze
from clew.workshop.candidates import CODE, HARNESS, REASONING, SOURCE_LIMIT, Candidate, read_harness
from clew.workshop.search.proposal import NoProposal, Proposal, Proposer, read_proposal
from clew.workshop.search.vetting import check_interface, require_permitted
from clew.workshop.search.workspace import PROPOSAL, SUMMARY, brief, workspace
from clew.workshop.spec import Spec

TURNS = 30  # replies: enough to read a few traces, write, and mend a mistake
MAX_TOKENS = 8192  # of a reply, which may hold a whole policy
PAGE = 6000  # characters of a file
MOST_LISTED, MOST_FOUND, AROUND = 100, 20, 100  # names; matches; characters on each side of one
WRITABLE = tuple(f"{PROPOSAL}/{name}" for name in (HARNESS, CODE, REASONING))


class _List(Struct):
    path: str = "."


class _Search(Struct):
    text: str
    path: str = "."


class _Read(Struct):
    path: str
    offset: int = 0


class _Write(Struct):
    path: str
    text: str


def by_model(llm: Llm, spec: Spec, seconds: float) -> Proposer:
    def propose(candidates: Sequence[Candidate]) -> Proposal:
        with workspace(spec, candidates) as folder:

            def check(_: str) -> None:
                """The model is told what is wrong, while it can still mend that."""
                read_proposal(folder / PROPOSAL)
                harness = read_harness(folder / PROPOSAL, spec.candidates.start)
                require_permitted(harness, spec)
                check_interface(harness, spec)

            tools, scores = _Folder(folder).tools(), (folder / SUMMARY).read_text(encoding="utf-8")
            try:
                said = llm.work(
                    "propose",
                    brief(spec),
                    f"{SUMMARY}:\n{scores}",
                    tools.schemas,
                    tools.dispatch,
                    str,
                    check=check,
                    turns=TURNS,
                    seconds=seconds,
                    max_tokens=MAX_TOKENS,
                )
            except BadOutput as error:  # what it wrote is a candidate all the same, for the next round to learn from
                if not any((folder / PROPOSAL).iterdir()):
                    raise NoProposal(str(error)) from None
                said = ""
            return {REASONING: said} | read_proposal(folder / PROPOSAL)

    return propose


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def tools(self) -> Tools:
        return Tools(
            [
                Tool("list", "List a folder, with each file's size.", _List, self._list),
                Tool("search", "Find a text, in any case, in a file or under a folder.", _Search, self._search),
                Tool("read", "Read a page of a file, from an offset in characters.", _Read, self._read),
                Tool("write", f"Write the whole of one of {', '.join(WRITABLE)}.", _Write, self._write),
            ]
        )

    def _list(self, asked: _List) -> str:
        path = self._find(asked.path)
        found = sorted(path.iterdir()) if path.is_dir() else [path]
        listed = [f"{one.name}/" if one.is_dir() else f"{one.name} {one.stat().st_size}" for one in found]
        more = [f"and {len(found) - MOST_LISTED} more"] if len(found) > MOST_LISTED else []
        return "\n".join([*listed[:MOST_LISTED], *more]) or "It is empty."

    def _search(self, asked: _Search) -> str:
        if not asked.text:
            raise ClewError("give a text to find")
        found = list(islice(self._matches(asked), MOST_FOUND + 1))
        more = ["There are more; narrow the path."] if len(found) > MOST_FOUND else []
        return "\n".join([*found[:MOST_FOUND], *more]) or "Nothing was found."

    def _matches(self, asked: _Search) -> Iterator[str]:
        path, pattern = self._find(asked.path), re.compile(re.escape(asked.text), re.IGNORECASE)
        for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            text = file.read_text(encoding="utf-8", errors="replace")
            for match in pattern.finditer(text):
                around = text[max(match.start() - AROUND, 0) : match.end() + AROUND]
                yield f"{file.relative_to(self._root).as_posix()} at {match.start()}: {squeeze(around)}"

    def _read(self, asked: _Read) -> str:
        if (path := self._find(asked.path)).is_dir():
            return self._list(_List(asked.path))
        text, start = path.read_text(encoding="utf-8", errors="replace"), max(asked.offset, 0)
        more = f"\n[Of {len(text):,} characters. Read on from offset {start + PAGE}.]"
        return text[start : start + PAGE] + (more if start + PAGE < len(text) else "")

    def _write(self, asked: _Write) -> str:
        if (name := asked.path.removeprefix("./")) not in WRITABLE:
            raise ClewError(f"only {', '.join(WRITABLE)} can be written")
        if len(data := asked.text.encode(errors="replace")) > SOURCE_LIMIT:
            raise ClewError("a file may have 1 MiB at most")
        (self._root / name).write_bytes(data)
        return f"Wrote {name}. When the proposal is whole, answer with your reasoning."

    def _find(self, name: str) -> Path:
        try:
            if (path := (self._root / name).resolve()).is_relative_to(self._root) and path.exists():
                return path
        except (OSError, ValueError):
            pass
        raise ClewError(f"there is no {name!r:.200} in your folder; `list` shows what there is")
