"""A check: the calls that a lesson stops. It is data, and never code or a regular expression."""

from msgspec import Struct

ANY_PROGRAM = "*"


class Check(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A call is stopped if it meets every field that is given. A stored format: add to it, and never rename."""

    tool: str = ""
    commands: tuple[str, ...] = ()  # any of them: a program, and words that it is given
    words: tuple[str, ...] = ()  # all of them, anywhere in the arguments
    paths: tuple[str, ...] = ()  # a change to any of these files, folders or globs

    def __bool__(self) -> bool:
        return bool(self.tool or self.commands or self.words or self.paths)

    def __str__(self) -> str:
        """As it reads after "a call"."""
        parts = [
            self.tool and f"of the tool `{self.tool}`",
            self.commands and f"that runs {_listed(self.commands, 'or')}",
            self.words and f"whose arguments hold {_listed(self.words, 'and')}",
            self.paths and f"that changes {_listed(self.paths, 'or')}",
        ]
        return ", ".join(part for part in parts if isinstance(part, str) and part)


def _listed(items: tuple[str, ...], joint: str) -> str:
    return f" {joint} ".join(f"`{item}`" for item in items)
