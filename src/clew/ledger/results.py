"""Read a tool's result: how the call ended, and why."""

import json
import re
from contextlib import suppress

from clew.words import LINE_LIMIT, encodable, ends, lines, squeeze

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


ENDS_READ = 4000  # characters at each end of a result, where tools put their verdicts

ALARM = re.compile(
    r"error\b|exception\b"
    r"|\b(?:fail(?:ed|ure)?|fatal|panic|denied|cannot|not found|no such|invalid|timed out|conflict)\b",
    re.IGNORECASE,
)
_EXIT_CODE = re.compile(
    r"(?:<returncode>|\breturn_?code\W{1,3}|\bexit(?:ed with)?[ _](?:code|status)\W{1,3})(-?\d{1,9})", re.IGNORECASE
)
_OPENS_WITH_ERROR = re.compile(r'\s*(?:<tool_use_error>|<error>|error\b|fatal:|\{\s*"error"\s*:\s*["{])', re.IGNORECASE)
_VERDICT = re.compile(
    r"^(?:Traceback \(most recent call last\)|panic: |FAILED\b|FAIL\b|--- FAIL|npm ERR!|fatal: |error(?:\[\w+\])?: )"
    r"|^\S{0,80}: (?:line \d+: )?(?:\S{1,80}: )?(?:command not found|No such file or directory|Permission denied)",
    re.MULTILINE,
)
_STOPPED = re.compile(
    r"\s*(?:exit code \d+\s+|error: )?(?:the )?(?:last )?(?:command|process|execution)\b"
    r"(?: <command>.*?</command>|[^\n]{0,200}?) timed out\b[^\n]*",
    re.IGNORECASE | re.DOTALL,
)
_EXCEPTION = re.compile(r"^(?:E +)?[\w.]*(?:Error|Exception)\b: ")
_WRAPPING = re.compile(r"</?(?:output\w*|returncode|tool_use_error|error|warning)>")


def failure_reason(result: str) -> str | None:
    """None for a success; else the line that best says what went wrong, which is empty if none does."""
    if notice := hang_notice(result):
        return notice
    code = _EXIT_CODE.search(result[:200])
    if not (int(code[1]) != 0 if code else opens_with_error(result) or _VERDICT.search(ends(result, ENDS_READ))):
        return None
    said = output_lines(result)
    exceptions = (line for line in reversed(said) if is_exception(line))
    alarms = (line for line in said if ALARM.search(line))
    return next(exceptions, None) or next(alarms, None) or (said[-1] if said else "")


def hang_notice(result: str) -> str | None:
    """The line with which the agent's harness says that it stopped a command that ran too long."""
    stopped = _STOPPED.match(result[: 2 * ENDS_READ])
    return squeeze(stopped[0].splitlines()[-1][-LINE_LIMIT:]) if stopped else None


def output_lines(result: str) -> list[str]:
    """What the tool printed, without blank lines and the harness's wrapping."""
    return list(filter(None, (squeeze(_WRAPPING.sub("", line)) for line in lines(result) if not _is_status(line))))


def opens_with_error(result: str) -> bool:
    return _OPENS_WITH_ERROR.match(result) is not None


def is_exception(line: str) -> bool:
    return _EXCEPTION.match(line) is not None


def _is_status(line: str) -> bool:
    return len(line) < 40 and _EXIT_CODE.search(line) is not None
