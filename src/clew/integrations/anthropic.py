"""Anthropic's memory tool, kept in the library."""

import asyncio

from clew.errors import ClewError
from clew.integrations._commands import Commands
from clew.integrations._extras import needing
from clew.library.files import Files
from clew.library.operations import Author, on_behalf
from clew.library.paths import checked_path
from clew.memory import Memory
from clew.trace.masking import mask
from clew.trace.refs import checked_id
from clew.trace.users import scope_of_tools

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
        self._commands = Commands(Files(memory._shared.library.within(scope), writer), root)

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
