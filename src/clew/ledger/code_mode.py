"""Codex's code mode, in which the one tool runs JavaScript that calls the others, read as what it does."""

import json
import re
from contextlib import suppress

from clew.words import encodable

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_USE = re.compile(rf"""tools\.(?:exec_command\(\s*\{{\s*["']?cmd["']?\s*:\s*({_STRING})|apply_patch\(\s*({_STRING}))""")
_REPORT = re.compile(r"Script (completed|failed)\nWall time [^\n]*\nOutput:\s*")


def uses(script: str) -> list[tuple[str, str]]:
    """The commands and patches that a script spells out, as a plain call would name them."""
    found = []
    for command, patch in _USE.findall(script) if "tools." in script else ():
        with suppress(ValueError):
            words = encodable(json.loads(command or patch))
            found.append(("cmd" if command else "input", words))
    return found


def printed(result: str) -> str | None:
    """What a script's commands printed, without the times and ids that differ in each; None for any other result."""
    if not (report := _REPORT.match(result)):
        return None
    lines = [_output(line) for line in result[report.end() :].splitlines()]
    return "\n".join(["Error: the script failed"] * (report[1] == "failed") + lines)


def _output(line: str) -> str:
    with suppress(ValueError, LookupError, RecursionError):
        if line.startswith('{"chunk_id"'):
            fields = json.loads(line)
            return encodable(f"Exit code {fields['exit_code']}\n{fields['output']}")
    return line
