"""Anthropic's memory tool, kept in the library. Its six commands answer in the forms that Claude knows."""

import asyncio
from collections import Counter
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from clew.errors import ClewError
from clew.integrations.adapter import needing
from clew.library.files import Files
from clew.library.operations import Author, on_behalf
from clew.library.refs import checked_path, levels
from clew.memory import Memory
from clew.store.refs import checked_id
from clew.store.secrets.masking import mask
from clew.store.users import scope_of_tools

ROOT = "/memories"
VIEW_LIMIT = 16_000  # characters; the model expects a longer view to be cut
DEPTH = 2  # of a folder's listing, likewise
AROUND = 2  # lines shown on each side of an edit
PLACES_SHOWN = 20  # of a text that occurs too often to replace


class _Command(Struct, tag_field="command"):
    pass


class _View(_Command, tag="view"):
    path: str
    view_range: tuple[int, int] | None = None


class _Create(_Command, tag="create"):
    path: str
    file_text: str


class _Replace(_Command, tag="str_replace"):
    path: str
    old_str: str
    new_str: str = ""


class _Insert(_Command, tag="insert"):
    path: str
    insert_line: int
    insert_text: str


class _Delete(_Command, tag="delete"):
    path: str


class _Rename(_Command, tag="rename"):
    old_path: str
    new_path: str


class Commands:
    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder = files, checked_path(folder)

    def obey(self, given: object) -> str:
        try:
            command = msgspec.convert(given, _View | _Create | _Replace | _Insert | _Delete | _Rename, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ClewError(f"bad arguments: {str(error).replace('$.', '')}") from None
        match command:
            case _View():
                return self._view(command)
            case _Create():
                kept = self._files.edit(self._below_root(command.path), lambda _: command.file_text)
                return f"File created successfully at: {command.path}{_masking(command.file_text, kept)}"
            case _Replace():
                return self._replace(command)
            case _Insert():
                kept = self._files.edit(self._below_root(command.path), lambda text: _inserted(text, command))
                return f"The file {command.path} has been edited.{_masking(command.insert_text, kept)}"
            case _Delete():
                if not self._files.delete(self._below_root(command.path)):
                    raise _missing(command.path)
                return f"Successfully deleted {command.path}"
            case _:
                if not self._files.rename(self._below_root(command.old_path), self._below_root(command.new_path)):
                    raise _missing(command.old_path)
                return f"Successfully renamed {command.old_path} to {command.new_path}"

    def _view(self, command: _View) -> str:
        path = self._inside(command.path)
        if path != self._folder and (text := self._files.read(path)) is not None:
            first, last = command.view_range or (1, -1)
            if not (shown := _numbered(text, first, last)):
                raise ClewError(f"{command.path} has {len(text.split(chr(10)))} lines; give a view_range within them")
            return _cut(f"Here's the content of {command.path} with line numbers:\n{shown}", "give a view_range")
        sizes = {name[len(path) :].lstrip("/"): size for name, size in self._files.sizes(path).items()}
        if not sizes and path != self._folder:
            raise _missing(command.path)
        return _cut(_listing(command.path.rstrip("/"), sizes), "view a folder further down")

    def _replace(self, command: _Replace) -> str:
        old, line = command.old_str.replace("\r\n", "\n"), 0

        def replaced(text: str | None) -> str:
            nonlocal line
            line = _line_of(old, text, command.path)
            return (text or "").replace(old, command.new_str)

        kept = self._files.edit(self._below_root(command.path), replaced)
        shown = _numbered(kept, line - AROUND, line + command.new_str.count("\n") + AROUND)
        return _cut(f"The memory file has been edited. Around the change, it now reads:\n{shown}", "give a view_range")

    def _inside(self, path: str) -> str:
        """Return the library's path for one of the model's."""
        plain = unquote(unquote(path)).replace("\\", "/")
        if not f"{path}/".startswith(f"{ROOT}/") or any(part.startswith(".") for part in plain.split("/")):
            raise ClewError(f"{path!r:.200} is not allowed; give a path in {ROOT} of which no part starts with a dot")
        return "/".join(filter(None, [self._folder, checked_path(path[len(ROOT) :].lstrip("/"))]))

    def _below_root(self, path: str) -> str:
        if (inside := self._inside(path)) == self._folder:
            raise ClewError(f"{ROOT} itself cannot be changed; name a file or a folder in it")
        return inside


def _missing(path: str) -> ClewError:
    return ClewError(f"the path {path} does not exist; view {ROOT} to see what does")


def _line_of(old: str, text: str | None, path: str) -> int:
    if text is None:
        raise _missing(path)
    if not old or old not in text:
        raise ClewError(f"no replacement was performed: old_str does not appear verbatim in {path}")
    starts = [text.find(old)]
    while len(starts) < PLACES_SHOWN and (start := text.find(old, starts[-1] + 1)) >= 0:
        starts.append(start)
    lines = [text.count("\n", 0, start) + 1 for start in starts]
    if len(lines) > 1:
        raise ClewError(f"no replacement was performed: old_str occurs at lines {lines}; make it unique")
    return lines[0]


def _inserted(text: str | None, command: _Insert) -> str:
    if text is None:
        raise _missing(command.path)
    lines = text.removesuffix("\n").split("\n") if text else []
    if not 0 <= command.insert_line <= len(text.split("\n")):  # a view numbers the empty line after the last as well
        raise ClewError(f"insert_line is {command.insert_line}; give one from 0 to {len(lines)}")
    lines.insert(command.insert_line, command.insert_text.removesuffix("\n"))
    return "\n".join(lines) + "\n"


def _masking(written: str, kept: str) -> str:
    return "" if " ".join(written.split()) in " ".join(kept.split()) else "\nSecrets in it are masked; view it again."


def _numbered(text: str, first: int, last: int) -> str:
    first = max(first, 1)
    lines = text.split("\n")[first - 1 : None if last == -1 else max(last, 0)]
    return "\n".join(f"{number:>6}\t{line}" for number, line in enumerate(lines, first))


def _listing(folder: str, sizes: dict[str, int]) -> str:
    totals = Counter(sizes)
    for name, size in sizes.items():
        totals.update({f"{level}/": size for level in levels(name)})
    names = sorted(name for name in totals if name.rstrip("/").count("/") < DEPTH)
    rows = [f"{_size(sum(sizes.values()))}\t{folder}", *(f"{_size(totals[name])}\t{folder}/{name}" for name in names)]
    return "\n".join([f"Here are the files and directories up to {DEPTH} levels deep in {folder}:", *rows])


def _size(characters: int) -> str:
    return f"{characters}B" if characters < 1024 else f"{characters / 1024:.1f}K"


def _cut(view: str, advice: str) -> str:
    return view if len(view) <= VIEW_LIMIT else f"{view[:VIEW_LIMIT]}\n[This is cut short; {advice} for the rest.]"


with needing("anthropic"):
    from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaBuiltinFunctionTool, ToolError
    from anthropic.types.beta import BetaMemoryTool20250818Param

__all__ = ["AsyncMemoryTool", "MemoryTool"]


class _Tool:
    def __init__(
        self,
        memory: Memory,
        *,
        user: str | None = None,
        folder: str = "",
        author: str = "claude",
        private: bool = False,
    ) -> None:
        """Give it to the SDK's tool runner among its `tools`.

        Args:
            user: Whose private entries the model sees as `/memories`. No other user is told them.
            folder: The part of the library that the model sees as `/memories`. By default, all of it.
            author: The name under which its changes are kept.
            private: Keep what it adds out of git.
        """
        scope = scope_of_tools(user, None, private=private)
        writer = on_behalf(Author(mask(checked_id(author)), is_model=True, private=private), scope.user)
        root = "/".join(filter(None, [writer.folder, checked_path(folder)]))
        self._commands = Commands(Files(memory.library.within(scope), writer), root)

    def to_dict(self) -> BetaMemoryTool20250818Param:
        return {"type": "memory_20250818", "name": "memory"}

    def _call(self, input: object) -> str:
        try:
            return self._commands.obey(input)
        except ClewError as error:
            raise ToolError(f"Error: {error}") from None


class MemoryTool(_Tool, BetaBuiltinFunctionTool):
    """For `Anthropic`."""

    def call(self, input: object) -> str:
        return self._call(input)


class AsyncMemoryTool(_Tool, BetaAsyncBuiltinFunctionTool):
    """For `AsyncAnthropic`."""

    async def call(self, input: object) -> str:
        return await asyncio.to_thread(self._call, input)
