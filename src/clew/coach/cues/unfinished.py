"""The cue for an agent that says it is done while a check fails or a requirement is untouched."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clew.coach.cue import Advice, Cue, Intent, Situation, UserRequest, Verdict, quoted
from clew.coach.slips import read_slip
from clew.ledger.calls import Action, Job
from clew.ledger.english import ORDERS, WORK_VERBS, any_of
from clew.ledger.reading import Attempt, spoken
from clew.ledger.results import opens_with_error, ran_no_tests
from clew.ledger.statements import plain_sentences
from clew.store.records import ReminderRecord
from clew.words import terms

FAILURES_KEPT = 12  # the latest
MOST_ITEMS = 12  # a longer list is a document's
JUDGED_AFTER = 4  # attempts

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
_WANTS_FAILURE = any_of(r"(?:write|add) (?:a |the )?failing|tests? (?:that |which )?(?:should|must) fail|red phase")
_NEXT_ORDER = re.compile(
    rf"(?:[,;]| and| then|:) (?:and |then |also )*(?=(?:{WORK_VERBS})\b)|\(?\b\d\) ", re.IGNORECASE
)
_OPTIONAL = any_of(r"if|unless|optional\w*|maybe|later|could|might|either|or|sure|don't|not|never")
# Two orders in prose are often one job in loose words, unless one is added to the other or names its file.
_STANDS_APART = any_of(r"also|\w\.[a-z]{1,4}|readme|changelog")
_SAYS_LITTLE = frozenset(terms(f"{WORK_VERBS} new file code entry note section line case one thing everything finally"))


class Requirement(NamedTuple):
    ref: str
    text: str
    marks: frozenset[str]  # the terms that set it apart from the rest of its list


class Unfinished(Cue):
    name = "unfinished"

    def __init__(self) -> None:
        self._failing: list[Attempt] = []  # the tests, builds and linters that have not passed since
        self._changed_at = -1  # the position of the latest edit of a file that the agent did not make
        self._stashed = False  # the agent's changes are put aside, so a failure is the old code's
        self._wants_failure = False
        # For the user's latest two messages: the position, and the requirements that no call has come near.
        self._asked: tuple[int, list[Requirement]] = -1, []
        self._asked_before = self._asked

    def hear(self, situation: Situation, request: UserRequest) -> None:
        """Start again from a new message. It may change the task, so nothing before it is held against a claim."""
        self._asked_before = self._asked[0], _untouched(self._asked[1], "\n".join(request.said))
        self._wants_failure = not request.is_document and any(map(_WANTS_FAILURE.search, request.said))
        attempts = situation.ledger.attempts  # after a restart, the calls that met a requirement may be out of reach
        out_of_reach = len(attempts) == attempts.maxlen and attempts[0].position > request.position
        self._asked = request.position, [] if out_of_reach else _requirements(request)

    def see(self, situation: Situation, attempt: Attempt) -> None:
        action, (position, wanted) = attempt.action, self._asked
        if wanted and not action.plans:
            self._asked = position, _untouched(wanted, f"{' '.join(action.tool)} {action.given}")
        if self._failing and _EXCUSES.search(attempt.words):
            self._failing = []
        if not (self._wants_failure or action.looks):
            self._see_changes(situation, attempt)
            self._see_checks(attempt)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        if intent.actions and not any(action.finishes for action in intent.actions):
            return None  # it goes on working, so a note with the result comes soon enough
        return self._left_open(spoken(intent.words), intent.actions, *self._asked)

    def after(self, situation: Situation) -> Iterator[Advice]:
        is_answered = situation.trace.order[self._asked[0]] is situation.steps[-1] and self._asked[0] >= 0
        asked, actions = self._asked_before if is_answered else self._asked, [one.action for one in situation.latest()]
        if all(map(_wraps_up, actions)) and (advice := self._left_open(situation.words, actions, *asked)):
            yield advice

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
        """Return "misfired" if the check then passed with nothing changed."""
        failed = next((one for one in situation.ledger.attempts if one.result.ref in reminder.cites), None)
        for attempt in situation.since(reminder.position)[:JUDGED_AFTER]:
            if failed and attempt.action.jobs and not attempt.action.changed:
                if attempt.outcome.reason:
                    return "borne out"
                return "heeded" if self._changed_at > failed.position else "misfired"
            if attempt.action.changed or attempt.action.acts:
                return "heeded"
        return None

    def _see_changes(self, situation: Situation, attempt: Attempt) -> None:
        action, is_own = attempt.action, situation.ledger.reader.is_own
        gone = set(map(posixpath.basename, action.removes))
        self._failing = [old for old in self._failing if not any(name in old.action.given for name in gone)]
        if not attempt.outcome.failed and not all(is_own(path, action) for path in action.changed):
            # A scratch script showed the fault that is now being fixed. The project's own checks must yet pass.
            self._failing = [old for old in self._failing if old.action.jobs[-1].kind != "script"]
            self._changed_at = attempt.position

    def _see_checks(self, attempt: Attempt) -> None:
        action, outcome = attempt.action, attempt.outcome
        stashes = [{"pop", "apply"}.isdisjoint(one.words) for one in action.commands if one.subcommand == "stash"]
        on_old_code, self._stashed = self._stashed or any(stashes), stashes[-1] if stashes else self._stashed
        has_run = outcome.worked or (outcome.reason and outcome.status in ("worked", "failed"))
        if action.jobs and has_run and not (on_old_code or _never_ran(attempt) or ran_no_tests(attempt.output)):
            self._failing = [old for old in self._failing if not any(_covers(job, old) for job in action.jobs)]
            if outcome.reason and not MEANT_TO_FAIL.search(attempt.words):
                self._failing = [*self._failing, attempt][-FAILURES_KEPT:]

    def _left_open(self, words: str, actions: Sequence[Action], start: int, wanted: list[Requirement]) -> Advice | None:
        failing = [attempt for attempt in self._failing if attempt.position > start]
        if not (failing or wanted):
            return None
        closing = [action.given for action in actions if action.finishes]
        said = list(plain_sentences("\n".join([words, *map(spoken, closing)])))
        admits = any(_ADMITS.search(sentence) and not _RESOLVED.search(sentence) for sentence in said)
        if admits or not (closing or claims_done(said)):
            return None
        opening = "You say that the work is done, but"
        if failing:
            last, ref = failing[-1], failing[-1].result.ref
            since = "been run since your last edit" if self._changed_at > last.position else "passed since"
            failure = f"{quoted(last.action.purpose, 110)} failed at [{ref}] with {quoted(last.outcome.reason, 130)}"
            return Advice(f"fails {ref}", f"{opening} {failure}, and has not {since}.", [ref])
        if (not actions or closing) and (left := _untouched(wanted, "\n".join(said))):
            ref, listed = left[0].ref, " and ".join(quoted(one.text, 110) for one in left[:2])
            text = f"{opening} at [{ref}] the user also asked {listed}. No call since shows it."
            return Advice(f"lacks {ref} {left[0].text}", text, [ref])
        return None


def claims_done(said: list[str]) -> bool:
    """Return whether a reply's sentences say that the work is done, and announce no more work after that."""
    for sentence in reversed(said):
        if _GOES_ON.search(sentence):
            return False
        claim = _DONE.search(sentence)
        if claim and not (_HEDGES.search(sentence, 0, claim.start()) or _PROVISO.search(sentence, claim.end())):
            return True
    return False


def _never_ran(check: Attempt) -> bool:
    """Return whether a check would not start. Linters and compilers report what they find as `error:` too."""
    slip = read_slip(check)
    return slip is not None and not (slip.kind == "refused" and opens_with_error(slip.line))


def _covers(new: Job, failure: Attempt) -> bool:
    """Return whether a check is the one that failed, a wider one, or a narrower one that takes in what failed."""
    old = failure.action.jobs[-1]
    if new.kind == "all" or (new.kind, old.kind) == ("test", "build"):
        return True
    if new.kind != old.kind and not {new.kind, old.kind} <= {"test", "script"}:
        return False
    is_wider = new.targets <= {*old.targets, *terms(failure.outcome.reason)}
    return is_wider or (bool(old.targets) and old.targets <= new.targets)


def _wraps_up(action: Action) -> bool:
    """Return whether a call only tidies up. Beside any other, "that is fixed" tells of a part of the work."""
    tidies = bool(action.working) and all(one.is_a("version_control") or one.is_a("removes") for one in action.working)
    return tidies or action.plans or action.finishes


def _requirements(request: UserRequest) -> list[Requirement]:
    """Return the separate jobs that a message lists, if it lists several."""
    if request.is_document:
        return []
    clauses = request.items or [part for sentence in request.said for part in _NEXT_ORDER.split(sentence)]
    items = [clause.strip(" ,;.") for clause in clauses if ORDERS.match(clause)]
    if not 2 <= len(items) <= MOST_ITEMS:
        return []
    is_list = bool(request.items) or len(items) > 2
    held = Counter(term for item in items for term in set(terms(item)))
    marked = (
        Requirement(request.step.ref, item, frozenset(term for term in terms(item) if held[term] == 1) - _SAYS_LITTLE)
        for item in items
        if not _OPTIONAL.search(item) and (is_list or _STANDS_APART.search(item))
    )
    return [requirement for requirement in marked if requirement.marks]


def _untouched(wanted: list[Requirement], text: str) -> list[Requirement]:
    """Return those of which the text has no word, nor the start of one: "docs" will do for "documentation"."""
    starts = set(map(_start, terms(text))) if wanted else set()
    return [one for one in wanted if starts.isdisjoint(map(_start, one.marks))]


def _start(term: str) -> str:
    return term[: 3 if term.startswith("doc") else 6]
