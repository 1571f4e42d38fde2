"""The cue for an agent that says it is done while a check fails or a requirement is untouched."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from clew.coach.cue import Advice, Intent, Situation, Verdict
from clew.coach.requests import Requirement, UserRequest, requirements, untouched
from clew.coach.turns import CallTurn, Conduct, file_name, quoted, spoken
from clew.ledger.effects import Effect
from clew.ledger.english import any_of
from clew.ledger.results import ENDS_READ
from clew.ledger.statements import plain_sentences
from clew.store.records import Reminder
from clew.words import ends, terms

_DONE = any_of(
    r"^(?:all |that's |I'm |I am |we're |(?:task|work|fix|implementation) )?"
    r"(?:done|finished|fixed|all set|implemented|completed?)(?=[.!:,;]| [-—–]|$)"
    r"|(?:task|work|fix|implementation|feature|everything|changes?|refactor\w*|migration|issue|bug"
    r"|that|it|all \w+(?: \w+)?)"
    r"(?:'s| is| are| has been| have been) (?:now |all |fully )?(?:done|completed?|finished|fixed|resolved|in place)"
    r"|I(?:'ve| have|'m| am)? (?:now |successfully )?(?:finished|completed|fixed|implemented)|I(?:'m| am) (?:now )?done"
    r"|all (?:the |\d+ )?(?:tests|checks) (?:are )?(?:now )?(?:pass\w*|green)"
    r"|everything (?:now )?(?:works|passes|is working)"
    r"|ready (?:to|for) (?:merge|review|ship|submit)|good to go|wraps (?:it|this) up"
    r"|(?:I(?:'ll| will| can)|let me|let's) (?:now )?submit"
)
_HEDGES = any_of(r"if|once|when|until|whether|before|after|not|\w+n't|verify|check|ensure|make sure|confirm|see")
_PROVISO = any_of(r"if|once|when|unless", r"\?$")
_GOES_ON = any_of(
    r"(?:I(?:'ll| will| need to| should)|let me|let's) (?!(?:now )?(?:submit|know|commit|push|remove|delete|clean))\w+"
)
_ADMITS = any_of(
    r"still (?:fail|broken|red|error)\w*|(?<!no )(?<!0 )(?<!on )(?<!it )(?<!of )fail(?:s|ing|ures?)|\d+ failed"
    r"|(?:could|did|does|do|have|was|can)"
    r"(?:n't| ?not) (?:\w+ )?(?:pass|fix|resolv|run|get|finish|do|able|yet|re-?run|verif)\w*|unable"
    r"|pre-?existing|unrelated|except|apart from|skipped|left (?:out|for)|not (?:yet|done)"
    r"|remaining|remains?(?! (?:the same|as |un(?:chang|touch|affect)|intact|compatible|stable))"
)
_RESOLVED = any_of(r"fixed|resolved|now pass\w*|no longer")


def claims_done(said: list[str]) -> bool:
    """Of a reply's sentences. If more work is announced after it, "that is fixed" tells of a part."""
    for sentence in reversed(said):
        if _GOES_ON.search(sentence):
            return False
        if (claim := _DONE.search(sentence)) and not (
            _HEDGES.search(sentence, 0, claim.start()) or _PROVISO.search(sentence, claim.end())
        ):
            return True
    return False


def admits(said: list[str]) -> bool:
    return any(_ADMITS.search(sentence) and not _RESOLVED.search(sentence) for sentence in said)


PROBES_KEPT = 12  # failing ones, the latest

MEANT_TO_FAIL = any_of(
    r"(?:should|must|will|to|it|they) (?:\w+ )?fails?|expect\w* (?:\w+ ){0,4}fail\w*|fail\w* (?:\w+ ){0,3}as expected"
    r"|(?:write|add|writing|adding) a failing|(?:to|and|I'll|let me|let's) reproduce|red phase|without (?:the|my) fix"
)
_EXCUSES = any_of(
    r"pre-?existing|unrelated|not (?:related|caused)|already (?:fail|broken)\w*|flaky|known (?:failure|issue)"
    r"|(?:is|are|was|were|as) expected|expected (?:failure|to fail)|(?:also|even) fail\w*|environment\w*"
    r"|identical|same (?:failures|errors)|baseline|did(?:n't| not) break"
    r"|compatib\w+|deprecat\w+|fail\w* (?:\w+ ){0,3}(?:before|without) (?:my|the|our)|outdated|old behaviou?r"
)
_KINDS = {
    "test": re.compile(r"py\.?test|unittest|(?:run_?)?tests?(?:[:.]\w+)?|jest|vitest|mocha|rspec|phpunit|tox|ctest"),
    "lint": re.compile(r"lint(?::\w+)?|ruff|eslint|flake8|pylint|golangci-lint|clippy|vet|rubocop|shellcheck"),
    "types": re.compile(r"mypy|pyright|tsc|type-?check"),
    "build": re.compile(r"build|compile"),
    "all": re.compile(r"check|ci|verify"),
    "script": re.compile(r"[\w-]*(?:test|repro|verify|check)[\w-]*\.(?:py|sh|js|ts|rb)"),
}
_NO_RUNNERS = {"git", "rm", "mv", "cp", "mkdir", "chmod", "touch", "cat", "sed", "tee", "echo", "pip", "gh"}
_FILTERS = {"-k", "-run", "-t", "--grep", "--filter", "-tags", "-n", "-p"}
_TALLY = re.compile(r"^(?:FAILED\b|--- FAIL|FAIL\b).{0,200}|\b[1-9]\d{0,5} (?:failed|failing)\b", re.MULTILINE)
_NEVER_RAN = any_of(
    r"command not found|no module named|no such file|can't open file|unrecognized arguments|usage|timed out"
    r"|not found|permission denied|no tests ran|doesn't want to proceed|missing script|no rule to make|_FailedTest"
)


class Probe(NamedTuple):
    kind: str
    targets: frozenset[str]  # the terms of what it is narrowed to; none if it checks everything


class Failing(NamedTuple):
    probe: Probe
    turn: CallTurn
    error: str


def probes_in(effect: Effect) -> list[Probe]:
    found = []
    for words in effect.commands or ([] if effect.looks or effect.changed else [effect.tool]):
        if not words or words[0] in _NO_RUNNERS or "install" in words or words[:2] in (["test", "-f"], ["test", "-d"]):
            continue
        for at, word in enumerate(words[:5]):
            if kind := next((kind for kind, names in _KINDS.items() if names.fullmatch(file_name(word)[:80])), None):
                rest = ["", *words[at + (kind != "script") :]]
                narrowed = [word for flag, word in pairwise(rest) if word[:1] != "-" and flag not in _FILTERS]
                found.append(Probe(kind, frozenset(terms(" ".join(narrowed))) - {"test", "py", "run", "check"}))
                break
    return found


def failure_of(turn: CallTurn) -> str:
    """What went wrong, if anything did. A pipe hides the status of a test run, but not its tally."""
    if turn.attempt.reason or not probes_in(turn.effect):
        return turn.attempt.reason or ""
    return tally[0] if (tally := _TALLY.search(ends(turn.attempt.result.text, ENDS_READ // 4))) else ""


class Probes:
    def __init__(self, is_own: Callable[[str, Effect], bool]) -> None:
        self._is_own = is_own
        self.failing: list[Failing] = []
        self.changed_at = -1  # the position of the latest edit of a file that the agent did not make
        self._stashed = False

    def take(self, turn: CallTurn) -> None:
        effect = turn.effect
        if self.failing and _EXCUSES.search(turn.words):
            self.failing = []
        if effect.looks:
            return
        gone = {file_name(path) for path in effect.removes}
        self.failing = [old for old in self.failing if not any(name in old.turn.effect.given for name in gone)]
        stashes = [words[2:3] not in (["pop"], ["apply"]) for words in effect.commands if words[:2] == ["git", "stash"]]
        on_old_code, self._stashed = self._stashed or any(stashes), stashes[-1] if stashes else self._stashed
        if not turn.failed and not all(self._is_own(path, effect) for path in effect.changed):
            # A scratch script showed the fault that is now being fixed. The project's own checks must yet pass.
            self.failing = [old for old in self.failing if old.probe.kind != "script"]
            self.changed_at = turn.position
        if not (probes := probes_in(effect)) or on_old_code:
            return
        error = failure_of(turn)
        if turn.failed and (not error or _NEVER_RAN.search(error)):
            return
        self.failing = [old for old in self.failing if not any(_covers(probe, old) for probe in probes)]
        if error and not MEANT_TO_FAIL.search(turn.words):
            self.failing = [*self.failing, Failing(probes[-1], turn, error)][-PROBES_KEPT:]


def _covers(new: Probe, failing: Failing) -> bool:
    """The same probe, however it is run, or a wider one. A narrower one counts if it takes in what failed."""
    old, tests = failing.probe, {"test", "script"}
    if new.kind == "all" or (new.kind, old.kind) == ("test", "build"):
        return True
    if new.kind != old.kind and not {new.kind, old.kind} <= tests:
        return False
    return new.targets <= {*old.targets, *terms(failing.error)} or (bool(old.targets) and old.targets <= new.targets)


JUDGED_AFTER = 4  # turns

_WANTS_FAILURE = any_of(r"(?:write|add) (?:a |the )?failing|tests? (?:that |which )?(?:should|must) fail|red phase")
_FINISHING_TOOL = re.compile(
    r"(?:submit|finish|done|final answer|attempt completion|(?:task |mark )?complete)(?: task)?"
)
_FINISHING_COMMAND = re.compile(r"submit\s*$|echo \W?[A-Z_]{0,40}(?:SUBMIT|TASK_COMPLETE|COMPLETE_TASK|FINAL_OUTPUT)")


class Unfinished:
    name = "unfinished"

    def __init__(self, conduct: Conduct) -> None:
        self._conduct = conduct
        self._probes = Probes(conduct.is_own)
        self._wanted: list[Requirement] = []
        self._asked_at = self._earlier_ask = -1  # the positions of the user's latest two messages
        self._wanted_earlier: list[Requirement] = []
        self._wants_failure = False
        conduct.on_request.add(self._take_request)
        conduct.on_turn.add(self._take_turn)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        self._conduct.catch_up(situation)
        if not (self._probes.failing or self._wanted):
            return None
        effects = self._conduct.effects(intent)
        if effects and not any(map(_finishes, effects)):
            return None  # it goes on working, so a note with the result comes soon enough
        return self._open(spoken(intent.words), effects, self._asked_at, self._wanted)

    def after(self, situation: Situation) -> Iterator[Advice]:
        conduct = self._conduct
        conduct.catch_up(situation)
        answered = (
            situation.steps[-1].role == "user" and conduct.request and conduct.request.step is situation.steps[-1]
        )
        start, wanted = (self._earlier_ask, self._wanted_earlier) if answered else (self._asked_at, self._wanted)
        effects = [turn.effect for turn in conduct.latest()]
        if all(map(_wraps_up, effects)) and (advice := self._open(conduct.words, effects, start, wanted)):
            yield advice

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """It misfired if the check then passed with nothing changed."""
        self._conduct.catch_up(situation)
        later = self._conduct.since(reminder)
        failed = next((turn for turn in self._conduct.turns if turn.attempt.result.ref in reminder.cites), None)
        for turn in later[:JUDGED_AFTER]:
            if turn.effect.changed or turn.attempt.move.action.acts:
                return "heeded"
            if failed and probes_in(turn.effect):
                if failure_of(turn):
                    return "borne out"
                return "heeded" if self._probes.changed_at > failed.position else "misfired"
        return None

    def _open(self, words: str, effects: Sequence[Effect], start: int, wanted: list[Requirement]) -> Advice | None:
        failing = [failure for failure in self._probes.failing if failure.turn.position > start]
        if not (failing or wanted):
            return None
        closing = [effect.given for effect in effects if _finishes(effect)]
        said = list(plain_sentences("\n".join([words, *map(spoken, closing)])))
        if not (closing or claims_done(said)) or admits(said):
            return None
        if failing:
            _, turn, error = failing[-1]
            ref, command = turn.attempt.result.ref, turn.purpose
            since = (
                "has not been run since your last edit"
                if self._probes.changed_at > turn.position
                else "has not passed since"
            )
            text = f"{quoted(command, 110)} failed at [{ref}] with {quoted(error, 130)}, and {since}."
            return Advice(f"fails {ref}", f"You say that the work is done, but {text}", [ref])
        if (not effects or closing) and (left := untouched(wanted, "\n".join(said))):
            listed = " and ".join(quoted(one.text, 110) for one in left[:2])
            ref = left[0].ref
            text = (
                f"You say that the work is done, but at [{ref}] the user also asked {listed}. No call since shows it."
            )
            return Advice(f"lacks {ref} {left[0].text}", text, [ref])
        return None

    def _take_request(self, situation: Situation, request: UserRequest) -> None:
        """A new message may change the task in any way, so only what came after it is held against a claim."""
        self._earlier_ask, self._asked_at = self._asked_at, request.position
        self._wanted_earlier = untouched(self._wanted, "\n".join(request.said))
        self._wants_failure = not request.is_document and any(map(_WANTS_FAILURE.search, request.said))
        attempts = situation.ledger.attempts  # after a restart, the calls that met a requirement may be out of reach
        out_of_reach = len(attempts) == attempts.maxlen and attempts[0].move.item.position > request.position
        self._wanted = [] if out_of_reach else requirements(request)

    def _take_turn(self, turn: CallTurn) -> None:
        if not self._wants_failure:
            self._probes.take(turn)
        if (self._wanted or self._wanted_earlier) and not turn.effect.plans:
            done = f"{' '.join(turn.effect.tool)} {turn.effect.given}"
            if turn.position > self._asked_at:
                self._wanted = untouched(self._wanted, done)
            else:  # after a restart, turns are read later than the messages around them
                self._wanted_earlier = untouched(self._wanted_earlier, done)


def _wraps_up(effect: Effect) -> bool:
    """Beside any other call, "that is fixed" tells of a part of the work."""
    tidies = bool(effect.commands) and all(words[0] in ("git", "gh", "rm") for words in effect.commands)
    return tidies or effect.plans or _finishes(effect)


def _finishes(effect: Effect) -> bool:
    return bool(_FINISHING_TOOL.fullmatch(" ".join(effect.tool)) or _FINISHING_COMMAND.match(effect.given))
