"""Write reference.md from the commands' own signatures and docstrings. `make docs` runs it."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from cyclopts import App, Argument

from clew.ui.cli.arguments import parser

PAGE = Path(__file__).with_suffix(".md")
OPENING = """<!-- `make docs` writes this page. To change it, change the command's docstring. -->

# Command reference

Every command and option, as `clew COMMAND --help` gives them.
[Getting started](getting-started.md#find-a-command) says which page explains each.
"""
PLACEHOLDERS = {int: "N", float: "N", Path: "PATH"}


def reference() -> str:
    found = dict(commands(parser()))
    contents = ", ".join(f"[`{name}`](#{name.replace(' ', '-')})" for name in found)
    return "\n".join([OPENING, f"{contents}\n", *(section(name, command) for name, command in found.items())])


def commands(app: App, *above: str) -> Iterator[tuple[str, App]]:
    if app.default_command:
        yield " ".join(above), app
    for name in app:
        if not name.startswith("-"):
            yield from commands(app[name], *above, name)


def section(name: str, command: App) -> str:
    arguments = [one for one in command.assemble_argument_collection(parse_docstring=True) if one.show]
    about = inspect.getdoc(command.default_command).partition("\nArgs:")[0].strip()
    shown = [usage(one) for one in arguments if one.required or not is_option(one)]
    options = ["[OPTIONS]"] if len(shown) < len(arguments) else []
    table = ["| Argument | Default | |", "|---|---|---|", *map(row, arguments), ""] if arguments else []
    return "\n".join([f"## {name}\n", f"`{' '.join(['clew', name, *shown, *options])}`\n", f"{about}\n", *table])


def row(argument: Argument) -> str:
    default = argument.field_info.default
    stated = default not in (None, False, "", (), inspect.Parameter.empty) or type(default) in (int, float)
    choices = ", ".join(f"`{choice}`" for choice in argument.get_choices() or ())
    cells = [
        f"`{spelling(argument)}`",
        "required" if argument.required else "on" if default is True else f"`{default}`" if stated else "",
        " ".join(f"{argument.parameter.help or ''} {choices and f'One of {choices}.'}".split()),
    ]
    return "| " + " | ".join(re.sub(r"\|", r"\\|", cell) for cell in cells) + " |"


def usage(argument: Argument) -> str:
    return spelling(argument) if argument.required else f"[{spelling(argument)}]"


def spelling(argument: Argument) -> str:
    if not is_option(argument):
        return argument.name + "..." * (argument.field_info.kind == inspect.Parameter.VAR_POSITIONAL)
    names, kind = ", ".join(argument.names), plain_type(argument.hint)
    return names if kind is bool else f"{names} {PLACEHOLDERS.get(kind, 'TEXT')}"


def is_option(argument: Argument) -> bool:
    return argument.field_info.kind == inspect.Parameter.KEYWORD_ONLY


def plain_type(hint: Any) -> Any:
    """`int` of `list[int] | None`."""
    return plain_type(get_args(hint)[0]) if get_origin(hint) else hint


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
