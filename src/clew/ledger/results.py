"""Read how a call ended, and why. A provider's flag comes first, then an exit code, then the text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from typing import Literal, NamedTuple

from clew.decoding import load_json
from clew.ledger.calls import Action
from clew.ledger.shell import FILE_TOOLS, TABLE, Command
from clew.words import LINE_LIMIT, clip, encodable, ends, lines, squeeze, terms

Status = Literal["worked", "failed", "refused", "timed out", "unknown"]
ENDS_READ = 4000  # characters at each end of a result, where tools put their verdicts
LINES_COMPARED = 40  # at the start of what a search found

ALARM = re.compile(
    r"error\b|exception\b"
    r"|\b(?:fail(?:ed|ure)?|fatal|panic|denied|cannot|not found|no such|invalid|timed out|conflict)\b",
    re.IGNORECASE,
)
_EXIT_CODE = re.compile(
    r"(?:<returncode>|\breturn_?code\W{1,3}|\bexit(?:ed with)?[ _](?:code|status)\W{1,3})(-?\d{1,9})", re.IGNORECASE
)
_OPENS_WITH_ERROR = re.compile(
    r'\s*(?:<tool_use_error>|<error>|error\b|fatal:|\{\s*(?:"error"\s*:\s*["{]|"(?:ok|success)"\s*:\s*false))',
    re.IGNORECASE,
)
_REFUSED, _TIMED_OUT, _RUNNING = (
    re.compile(rf"\s*(?:error: |<tool_use_error>)?(?:{'|'.join(TABLE['notices'][kind])})", re.IGNORECASE)
    for kind in ("refused", "timed_out", "running")
)
_DIAGNOSTIC, _SUMMARY, _NOT_STARTED, _PASSED, _TALLY, _ACHIEVED = (
    re.compile(rf"^(?:{'|'.join(TABLE['verdicts'][kind])})", re.MULTILINE)
    for kind in ("diagnostic", "summary", "not_started", "passed", "tally", "achieved")
)
_OBJECTION = re.compile("|".join(TABLE["notices"]["objection"]))
_TELLING_FIELD = re.compile(TABLE["patterns"]["telling_field"])
_COMMIT = re.compile(r"^\[[^\]\n]{1,200} [\da-f]{7,40}\] .*", re.MULTILINE)
_NO_COMMIT = re.compile(r"^(?:nothing|no changes) (?:added )?to commit", re.MULTILINE)
# A shell's prompt with what was typed at it, Terminus's echo of a further line, and a notice of Claude Code's.
_PROMPT = re.compile(
    r"^(?:(?:\(\S{1,40}\) )?[\w-]{1,40}@[\w.-]{1,80}:\S{1,200}[#$](?: .*|$)"
    r"|.*; tmux wait -S done$|Shell cwd was reset.*)",
    re.MULTILINE,
)
_SENT = re.compile(r"^(.*); tmux wait -S done$", re.MULTILINE)  # by which Terminus learns that a command has ended
_NO_MATCH = re.compile(
    r"(?i)not found|(?:could|did) ?n.?t (?:find|match|locate)|no match|failed to|\"<(?:stdin|string)>\""
)
_CLEAN = re.compile(
    r"^(?:ok\s|PASS$|All checks passed|Success: )|\b(?:0 (?:issues|errors|problems)|\d+ passed)\b", re.MULTILINE
)
_UNCLEAN = re.compile(r"\b[1-9]\d* (?:fail|error|issue|problem)")
_UNPARSED = re.compile(r"syntax error|parse error|unexpected EOF|^sed: (?:-e|1:)")
_EXCEPTION = re.compile(r"^(?:E +)?[\w.]*(?:Error|Exception)\b: ")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")
_WRAPPING = re.compile(r"</?(?:output\w*|returncode|tool_use_error|error|warning)>")
_NONE_RAN = re.compile(r"\b(?:0 (?:passed|passing|tests|examples)|no tests? (?:ran|found|files|to run))\b", re.I)
_SOME_RAN = re.compile(r"\b[1-9]\d* (?:passed|passing)\b|^ok\s", re.MULTILINE)
_SCRIPT_REPORT = re.compile(r"Script (completed|failed)\nWall time [^\n]*\nOutput:\s*")  # of Codex's code mode


class Outcome(NamedTuple):
    status: Status  # "refused" is by the user; "unknown" is for a command not seen to end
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


def read_result(text: str, flag: bool | None = None, action: Action | None = None, on_screen: bool = False) -> Outcome:
    """Return how a call ended. `flag` is the provider's, true for an error. `on_screen` is for a terminal's screen."""
    head, code = text[: 2 * ENDS_READ], _EXIT_CODE.search(text[:200])
    if flag is not False:
        if _REFUSED.match(head):
            return Outcome("refused", output_lines(head)[0])
        if notice := _TIMED_OUT.match(head):
            return Outcome("timed out", squeeze(notice[0].splitlines()[-1][-LINE_LIMIT:]))
    failed = flag if flag is not None else int(code[1]) != 0 if code else None
    script = action.commands if action else ()
    own = own_output(text, action)
    if failed or (failed is None and opens_with_error(text)):
        return Outcome("failed", _reason(own))
    is_running = not code and bool(_RUNNING.match(head[: ENDS_READ // 4]))
    if failed is None and script and (on_screen or is_screen(text)):
        # With no prompt, a program holds the screen. With nothing of its own, the shell has not taken the call up.
        if not own or not _PROMPT.search(text[-ENDS_READ:]):
            return Outcome("unknown")
        is_running = is_running or not text.rstrip().endswith(("#", "$"))
    if (failed is None or (action and action.jobs and len(script) > 1)) and _shows_failure(own, action):
        ends_in_filter = len(script) > 1 and script[-2].then == "|" and script[-1].looks
        return Outcome("worked" if failed is False or ends_in_filter else "failed", _reason(own))
    return Outcome("unknown" if is_running else "worked")


def is_screen(text: str) -> bool:
    """Return whether a result is plainly a terminal's screen, which has no exit code and keeps what came before."""
    return text.startswith("Previous command:\nkeystrokes=") or bool(_SENT.search(ends(text, 4 * ENDS_READ)))


def own_output(text: str, action: Action | None) -> str:
    """Return a result without what a terminal's screen adds: the output of earlier calls, and the echoed commands."""
    if not (action and action.script and _PROMPT.search(shown := ends(text, 4 * ENDS_READ))):
        return text
    script, start = action.script[: 4 * ENDS_READ], 0
    if is_screen(text):
        others = (
            found.end() for found in _SENT.finditer(shown) if found[1][-10:].split("# ")[-1].strip("> ") not in script
        )
        start = max(others, default=0)  # all up to another call's command is older
    typed = script.lstrip().partition("\n")[0][:40]
    echoes = [found.start() for found in _PROMPT.finditer(shown, start) if typed in found[0]]
    if is_screen(text) and not echoes:
        starts = (re.escape(line.strip()[:40]) for line in script.splitlines()[-LINES_COMPARED:] if line.strip())
        echo = re.compile(rf"(?m)^(?:.{{0,200}}[#$>] )?(?:{'|'.join(starts)}).*").search(shown, start)
        if not echo and (start or _RUNNING.match(text[: ENDS_READ // 4])):
            return ""
        start = echo.end() if echo and start else start
    own = _PROMPT.sub("", shown[echoes[-1] if echoes else start :])
    if is_screen(text) and shown.rstrip().endswith("\n>"):  # the shell waits for the end of a quotation
        return ""
    return (re.sub(r"(?m)^>(?: .*)?$", "", own) if echoes else own) + "\n"  # without the further lines of a command


def ran_no_tests(text: str) -> bool:
    """Return whether a test runner found nothing to run, which some call a success."""
    return bool(_NONE_RAN.search(text[-ENDS_READ:])) and not _SOME_RAN.search(text[-ENDS_READ:])


def waits(action: Action) -> bool:
    """Return whether a call only waits, and is shown what an earlier one printed."""
    return action.looks and not action.arguments


def verdict(text: str, action: Action, outcome: Outcome) -> str:
    """Return a word or two on how a call ended, which claim no more than its result shows. A plain read has none."""
    if waits(action):
        return ""
    if outcome.status == "unknown":
        return "outcome unknown then"
    if outcome.status == "failed" and action.searches and not outcome.reason:
        return "nothing found"
    if not outcome.worked:
        return outcome.status if outcome.failed else "failed"
    if action.acts and len(text) <= LINE_LIMIT and text[:1] not in "{[" and ALARM.search(text):
        return "perhaps not done"  # a tool may say no in plain words, with no flag
    if action.looks or not action.script:
        return "" if action.looks else "done"
    if all(job.kind == "script" for job in action.jobs) or ran_no_tests(text):
        return "ran"
    shown = _COLOUR.sub("", own_output(text, action)[-ENDS_READ:])
    is_chain = all(one.then == "&&" for one in action.commands[:-1])  # so that its exit code is every command's
    if is_chain and _EXIT_CODE.search(text[:200]):
        return "passed"
    if _UNCLEAN.search(shown[-2 * LINE_LIMIT :]) or not action.shows_result:
        return "ran"
    if _CLEAN.search(shown) or _PASSED.search(shown):
        return "passed"
    return "ran without error" if len(action.working) <= len(action.jobs) and not any(_alarms(lines(shown))) else "ran"


def ends_in_alarm(text: str, action: Action) -> bool:
    """Return whether the last lines of a script's output speak of a failure, whatever its exit code."""
    return bool(action.script) and any(_alarms(output_lines(own_output(text, action)[-ENDS_READ:])[-3:]))


def gist(text: str, action: Action, outcome: Outcome, command: Command | None = None) -> str:
    """Return the line of a result that matters most, for a call or for one command in it. A file's text has none."""
    said = output_lines(_COLOUR.sub("", ends(own_output(text, action), ENDS_READ)))
    achieved = next(filter(_ACHIEVED.match, reversed(said)), "")
    if command and action.working != [command]:
        return achieved if command is [one for one in action.commands if one.acts][-1] else ""
    tally = list(dict.fromkeys(filter(_TALLY.match, said)))[-3:] if action.jobs else []
    if outcome.reason or tally:
        reason = clip(outcome.reason, LINE_LIMIT // 2) if tally else outcome.reason
        return " ⏎ ".join(dict.fromkeys(filter(None, [reason, *tally])))
    is_file = action.looks and (action.reads or action.main.name == "ls") if action.script else action.paths
    if not said or (is_file and not action.searches):
        return ""
    if action.script and not action.searches:
        return achieved or " ⏎ ".join(said[-2:] if len("".join(said[-2:])) < LINE_LIMIT // 2 else said[-1:])
    if text[:1] in ("{", "[") or not action.looks:
        return _fields(text, action) or ("" if action.looks else said[0])
    # Of what was looked up, the first line that bears most on the query. A web search opens by repeating it.
    query = set(terms(action.given[:LINE_LIMIT]))
    found = [line for line in said[:LINES_COMPARED] if not line.startswith(("grep: ", "Web search results for"))]
    return max(found, key=lambda line: len(query.intersection(terms(line))), default="")


def _alarms(said: Iterable[str]) -> Iterator[str]:
    """Yield the lines that speak of a failure. An echoed command does not, nor does a count of none."""
    return (line for line in said if ALARM.search(line) and not line.startswith(("$ ", "0 ")))


def _fields(text: str, action: Action) -> str:
    """Return those fields of a result in JSON that say what came of the call. Those that it was given come last."""
    with suppress(ValueError):
        if text[:1] == "{" and isinstance(given := load_json(text[: 20 * ENDS_READ]), dict):
            plain = (pair for pair in given.items() if isinstance(pair[1], str | int | float))
            telling = sorted(plain, key=lambda pair: str(pair[1]) in action.given)
            return encodable(", ".join(f"{name}: {value}" for name, value in telling if _TELLING_FIELD.search(name)))
    return ""


def took_effect(command: Command | None, path: str, action: Action, outcome: Outcome, text: str) -> bool:
    """Return whether one command of a script did its work, on `path` if it has one, however the script ended."""
    if command is None or outcome.status == "refused":
        return not outcome.failed
    shown, at = ends(own_output(text, action), ENDS_READ), action.commands.index(command)
    before, is_last = action.commands[:at], all(one.looks for one in action.commands[at + 1 :])
    about = path.rpartition("/")[2] or f"{command.name}: "
    for line in shown.splitlines():
        is_complaint = line.startswith((f"{command.name}: ", "bash: ", "/bin/", "sh: ", "(eval):"))
        if is_complaint and (about in line or _UNPARSED.search(line)):
            return False
    if command.is_a("commits") and _NO_COMMIT.search(shown):  # `git status` says the same after one that worked
        return any(one.subcommand == "status" for one in action.commands[at:]) and outcome.worked
    if outcome.status == "unknown":  # it got no further than its first slow command
        is_typing = text.rstrip().endswith("\n>")  # the shell waits for the end of a quotation
        return not is_typing and all(one.name in FILE_TOOLS for one in (*before, *[command] * (not command.acts)))
    is_reached = outcome.worked or not any(one.name not in FILE_TOOLS for one in _leading_to(before))
    if command.is_a("interprets") and path and path not in map(command.resolve, command.outputs):
        # A script that edits says so if the text to replace was not there.
        has_missed = _NO_MATCH.search(shown[: None if is_last else LINE_LIMIT])
        return is_reached and not has_missed and (outcome.worked or (not is_last and bool(_TALLY.search(shown))))
    if command.name in FILE_TOOLS:  # which would have complained
        return is_reached and not (is_last and outcome.failed and not _NOT_STARTED.search(shown))
    return outcome.worked or (is_reached and bool(command.outputs or (action.jobs and _TALLY.search(shown))))


def _leading_to(before: Sequence[Command]) -> Iterator[Command]:
    """Yield those of the commands before one that must work, for it to be run."""
    return takewhile(lambda one: one.then == "&&", reversed(before))


def made_file(action: Action, text: str) -> bool:
    """Return whether a call's result, or its patch, says that a file is new."""
    return not action.script and ("created" in text[:LINE_LIMIT].lower().split() or "*** Add File: " in action.given)


def commit_in(text: str) -> str:
    """Return the line in which git reports the last commit of a result, if it does."""
    return next(reversed(_COMMIT.findall(ends(text, ENDS_READ))), "")


def objection_in(refusal: str) -> str:
    """Return the reason that a refusal gives in the user's name."""
    found = _OBJECTION.search(refusal, 0, ENDS_READ)
    return refusal[found.end() :].partition("<system-reminder>")[0].strip() if found else ""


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
    found = filter(is_exception, reversed(said)), filter(_DIAGNOSTIC.match, said), _alarms(said), said[-1:]
    return next(chain(*found), "")
