"""Read how a call ended, and why. A provider's flag comes first, then an exit code, then the text."""

import re
from contextlib import suppress
from itertools import chain
from typing import Literal, NamedTuple

from clew.decoding import load_json
from clew.ledger.calls import Action
from clew.ledger.shell import TABLE
from clew.words import LINE_LIMIT, encodable, ends, lines, squeeze

Status = Literal["worked", "failed", "refused", "timed out", "unknown"]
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
_REFUSED, _TIMED_OUT, _RUNNING = (
    re.compile(rf"\s*(?:error: |<tool_use_error>)?(?:{'|'.join(TABLE['notices'][kind])})", re.IGNORECASE)
    for kind in ("refused", "timed_out", "running")
)
_DIAGNOSTIC, _SUMMARY, _NOT_STARTED, _PASSED = (
    re.compile(rf"^(?:{'|'.join(TABLE['verdicts'][kind])})", re.MULTILINE)
    for kind in ("diagnostic", "summary", "not_started", "passed")
)
_EXCEPTION = re.compile(r"^(?:E +)?[\w.]*(?:Error|Exception)\b: ")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")
_WRAPPING = re.compile(r"</?(?:output\w*|returncode|tool_use_error|error|warning)>")
_NONE_RAN = re.compile(r"\b(?:0 (?:passed|passing|tests|examples)|no tests? (?:ran|found|files|to run))\b", re.I)
_SOME_RAN = re.compile(r"\b[1-9]\d* (?:passed|passing)\b|^ok\s", re.MULTILINE)
_SCRIPT_REPORT = re.compile(r"Script (completed|failed)\nWall time [^\n]*\nOutput:\s*")  # of Codex's code mode


class Outcome(NamedTuple):
    status: Status  # "refused" is by the user; "unknown" is for a command that is still running
    # The line that best says what went wrong. A search with no match fails with none. A script that worked has one if
    # a check in it failed, and a pipe or a later command hid that.
    reason: str = ""

    @property
    def worked(self) -> bool:
        """Return whether it worked, with no failure hidden in it."""
        return self.status == "worked" and not self.reason

    @property
    def failed(self) -> bool:
        """Return whether it is known not to have worked."""
        return self.status not in ("worked", "unknown")


def read_result(text: str, flag: bool | None = None, action: Action | None = None) -> Outcome:
    """Return how a call ended. `flag` is the provider's, which is true for an error."""
    head, code = text[: 2 * ENDS_READ], _EXIT_CODE.search(text[:200])
    if flag is not False:
        if _REFUSED.match(head):
            return Outcome("refused", output_lines(head)[0])
        if notice := _TIMED_OUT.match(head):
            return Outcome("timed out", squeeze(notice[0].splitlines()[-1][-LINE_LIMIT:]))
    failed = flag if flag is not None else int(code[1]) != 0 if code else None
    script = action.commands if action else ()
    if failed or (failed is None and opens_with_error(text)):
        return Outcome("failed", _reason(text))
    if (failed is None or (action and action.jobs and len(script) > 1)) and _shows_failure(text, action):
        ends_in_filter = len(script) > 1 and script[-2].then == "|" and script[-1].looks
        return Outcome("worked" if failed is False or ends_in_filter else "failed", _reason(text))
    return Outcome("unknown" if not code and _RUNNING.match(head[: ENDS_READ // 4]) else "worked")


def ran_no_tests(text: str) -> bool:
    """Return whether a test runner found nothing to run, which some call a success."""
    return bool(_NONE_RAN.search(text[-ENDS_READ:])) and not _SOME_RAN.search(text[-ENDS_READ:])


def output_lines(text: str) -> list[str]:
    """Return what the tool printed, without blank lines and the harness's wrapping."""
    printed = (line for line in lines(text) if len(line) >= 40 or not _EXIT_CODE.search(line))
    return list(filter(None, (squeeze(_WRAPPING.sub("", line)) for line in printed)))


def opens_with_error(text: str) -> bool:
    return _OPENS_WITH_ERROR.match(text) is not None


def is_exception(line: str) -> bool:
    return _EXCEPTION.match(line) is not None


def printed(text: str) -> str | None:
    """Return what the commands of a Codex script printed, without times and ids; None for any other result."""
    if not (report := _SCRIPT_REPORT.match(text)):
        return None
    output = [_chunk(line) for line in text[report.end() :].splitlines()]
    return "\n".join(["Error: the script failed"] * (report[1] == "failed") + output)


def _chunk(line: str) -> str:
    with suppress(ValueError, LookupError):
        if line.startswith('{"chunk_id"'):
            fields = load_json(line)
            return encodable(f"Exit code {fields['exit_code']}\n{fields['output']}")
    return line


def _shows_failure(text: str, action: Action | None) -> bool:
    """Return whether a program's output ends in failure."""
    shown = _COLOUR.sub("", ends(text, ENDS_READ))
    if _NOT_STARTED.search(shown):
        return True
    if action and action.looks and (action.paths or action.searches):  # errors in a file are its content
        return False
    # Tests that pass print errors too, so the last verdict decides.
    passed = max((found.end() for found in _PASSED.finditer(shown)), default=0)
    return bool(_DIAGNOSTIC.search(shown, passed) or _SUMMARY.search(shown, passed))


def _reason(text: str) -> str:
    """Return the last exception, else the first diagnostic, else the first line with a word of alarm, else the last."""
    said = output_lines(_COLOUR.sub("", text))
    found = filter(is_exception, reversed(said)), filter(_DIAGNOSTIC.match, said), filter(ALARM.search, said), said[-1:]
    return next(chain(*found), "")
