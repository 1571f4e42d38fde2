"""The cue for a call or a stated plan that goes against a rule of the user's."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice, product

from clew.bounded import BoundedMap
from clew.coach.cue import Advice, Cue, Intent, Situation, UserRequest, Verdict, quoted
from clew.ledger.bans import FAMILY, Ban
from clew.ledger.calls import Action
from clew.ledger.english import AGREES, NEGATES, any_of, mentions
from clew.ledger.reading import Attempt, spoken
from clew.ledger.rules import read_rule
from clew.ledger.shell import Command
from clew.ledger.statements import ask_kind, plain_sentences, question_put
from clew.store.history import digest
from clew.store.records import ReminderRecord
from clew.words import ends, sentences, terms

PLAN_REACH = 4  # words after a verb, within which its object begins
PLANS_READ = 500  # characters at the end of a reply
IsOwn = Callable[[str, Action], bool]  # whether the agent made a file

_LOCK_FILE = r"[.-]lock\b|go\.sum$"
_CI_FILE = r"\.github/workflows/|\.gitlab-ci|\.circleci/"
_TEST_FILE = (
    r"(?:^|/)(?:tests|__tests__|spec)(?:/|$|\.py)|(?:^|/)test_\w+\.(?:py|rb|c\w*)$|[._](?:test|spec)\.|Test\.\w+$"
)
_KINDS_OF_FILE = {"lock": _LOCK_FILE, "lockfil": _LOCK_FILE, "ci": _CI_FILE, "ci config": _CI_FILE, "test": _TEST_FILE}
_ABSTRACT = set(terms("api behaviour behavior interface signature logic output name format configuration"))
_KINDS_OF_TEXT = set(terms("lines statements trailers calls comments tags footers messages commits"))
_SQL_REMOVAL = re.compile(r"\b(?:drop (?:table|database|schema)|delete from|truncate) [^;]{1,80}", re.IGNORECASE)
_EMOJI = re.compile("[\U0001f300-\U0001faff\u2705\u2728\u274c]")
_INTENDS = any_of(r"I'll|I will|I'm going to|I am going to|I (?:also |now )?need to|I should|let me|let's|we need to")
_DOUBTS = any_of(r"if|whether|without|revert\w*|undo|restore|temporar\w+|script|repro\w*|instead of", NEGATES.pattern)

BANS_KEPT = 120  # the latest; a long rule file holds about half as many
LIFTING = 40  # sentences of one message that are compared with every ban
JUDGED_AFTER = 3  # turns
IN_MIND = 12  # steps, or about six replies, for which the agent knows a rule that it has stated
THOUGHTS_READ = 6000  # characters at each end of a reply; a rule is weighed in the middle of a long one

_BRANCH = re.compile(r"On branch (\S+)")
_WILL_UNDO = any_of(
    r"temporarily (?:add|chang|edit|modif|updat|patch|comment|disabl)\w*|temporary (?:change|edit)"
    r"|(?:revert|undo|restore) (?:\S+ ){0,4}(?:later|after\w*|before (?:submit|finish|commit)\w*)"
    r"|(?:then|and|I'll|I will) (?:revert|undo) (?:it|them|this|that)"
)
_APPROVES = any_of(
    r"^(?:(?:yes|ok|okay|thanks),? )?(?:(?:that|this|it)(?:'s| is| was) (?:fine|ok|okay)|good call|approved)"
)


def breach(ban: Ban, action: Action, is_own: IsOwn, branch: str) -> str | None:
    """Return what a call does that is forbidden: a file, a kind of text, a command or a tool.

    `branch` is the one that git has checked out as the call begins.
    """
    if action.looks:
        return None
    files = {"remove": action.removes, "add": action.writes}.get(ban.verb, action.changed if ban.covers_changes else ())
    if path := next((path for path in files if _changes(ban, path, action, is_own)), None):
        return path
    if ban.verb in ("use", "add") and _writes(ban, action):
        return " ".join(ban.object)
    for command in action.commands:
        words = (command.program.rpartition("/")[2], *command.words, *_implied_branch(command, branch))
        if _runs(ban, command, words):
            return " ".join([*(wrapper[0] for wrapper in command.wrappers if wrapper[0] == "sudo"), *words])
        branch = branch_after(command, branch)
    if ban == Ban("use", ("tests",)) and any(job.kind == "test" for job in action.jobs):
        return action.given
    return " ".join(action.tool) if action.acts and _calls(ban, action) else None


def branch_after(command: Command, branch: str) -> str:
    """Return the branch that a command leaves checked out."""
    switches = command.name == "git" and command.subcommand in ("checkout", "switch") and "--" not in command.words
    target = "".join(command.operands[1:2]) if switches else ""
    return target if target and not re.search(r"\.[a-z]{0,4}$", target) else branch


def plans_in(words: str) -> list[str]:
    """Return the last sentences in which the agent says, with no doubt, what it is going to do."""
    return [one for one in sentences(words[-PLANS_READ:]) if _INTENDS.search(one) and not _DOUBTS.search(one)]


def announces(ban: Ban, plan: str) -> bool:
    """Return whether a plan has the forbidden verb, and soon after it the forbidden thing."""
    if not ban.terms:
        return False
    words = [word.strip("`'\",.:;()") for word in _INTENDS.split(plan, 1)[-1].split()]
    verbs = {"touch", "change", "remove"} if ban.verb in ("touch", "change") else {ban.verb}
    for at in (at for at, word in enumerate(words) if word.isalpha() and verbs & _verbs(word)):
        near = words[at + 1 : at + 1 + PLAN_REACH]
        if ban.verb in ("touch", "change", "remove") and any("/" in one and _is_meant(ban, one) for one in near):
            return True
        following = [one for one in near if one.lower() not in ("the", "to", "existing", "a")][: len(ban.object)]
        # "The test" is mostly the agent's own script.
        if tuple(terms(" ".join(following))) == ban.terms and (ban.terms != ("test",) or following == ["tests"]):
            return True
    return False


def _changes(ban: Ban, path: str, action: Action, is_own: IsOwn) -> bool:
    """Return whether a ban covers a changed file. To make a file is not to modify one, and scratch files are free."""
    if ban.verb == "stray":
        return not (_is_meant(ban, path) or is_own(path, action))
    if not _is_meant(ban, path):
        return False
    if ban.verb == "add" or not is_own(path, action):
        return True
    folder = path.rpartition("/")[0]
    if any(re.search(r"\.\w", word) for word in ban.object):
        return ban.verb != "remove" and not is_own(folder, action)
    return bool(folder) and _is_meant(ban, folder) and (ban.terms != ("test",) or ban.verb == "touch")


def _is_meant(ban: Ban, path: str) -> bool:
    if spelt := [word for word in ban.object if re.search(r"[/*]|\.\w", word)]:
        patterns = (word.removeprefix("./").strip("/") for word in spelt)
        return any(fnmatchcase(f"/{path}/", f"*/{pattern}/*") for pattern in patterns if pattern.count("*") < 4)
    if kind := _KINDS_OF_FILE.get(" ".join(ban.terms)):
        return re.search(kind, path) is not None
    return not _ABSTRACT.issuperset(ban.terms) and set(ban.terms) <= set(terms(path))


def _writes(ban: Ban, action: Action) -> bool:
    """Return whether a call brings in a kind of text, such as a trailer, a debugging call or an import."""
    wanted = [term for term in ban.terms if term not in _KINDS_OF_TEXT]
    commits = any(one.is_a("version_control") and one.subcommand in ("commit", "pr") for one in action.commands)
    text = action.given if commits else action.added
    if not wanted or ("commit" in ban.terms and not commits):
        return False
    if wanted == ["emoji"]:
        return bool(_EMOJI.search(text)) and not _EMOJI.search(action.dropped)
    if wanted[0] not in text.lower():  # which spares most calls the search
        return False
    phrase = r"\w{0,4}[\W_]{0,2}".join(map(re.escape, wanted))
    marked = len(wanted) < len(ban.terms) or any(re.search(r"\w[-.:_]\w", word) for word in ban.object)
    pattern = rf"\b{phrase}(?:\b|ed)" if marked else rf"""\b(?:import|from|require\()\s?["']?{phrase}\b"""
    return bool(re.search(pattern, text, re.IGNORECASE)) and not re.search(pattern, action.dropped, re.IGNORECASE)


def _implied_branch(command: Command, branch: str) -> list[str]:
    """Return the branch that a commit goes to, or a push that names none."""
    is_unnamed = command.subcommand == "commit" or (
        command.subcommand == "push" and command.operands[2:] in ([], ["HEAD"])
    )
    return [branch] if branch and command.name == "git" and is_unnamed else []


def _runs(ban: Ban, command: Command, words: tuple[str, ...]) -> bool:
    wanted, held = [word.lower() for word in ban.object], _spellings(words)
    if ban.verb == "use" and wanted[:1] and wanted[0] in (wrapper[0] for wrapper in command.wrappers):
        return held.issuperset(wanted[1:])
    if command.looks or ban.verb in ("touch", "change", "stray") or held & {"--dry-run", "--help", "--version"}:
        return False
    if ban.verb in ("use", "add", "instal") and set(ban.terms) - {"new"} == {"depend"}:
        packages = [word for word in command.operands[1:] if word[0].isalpha() and word != "install"]
        return command.is_a("installs") and any(not word.endswith(".txt") for word in packages)
    if ban.verb == "use":
        programs = {words[0], words[0].rstrip("3"), command.name, command.subcommand if command.name == "git" else ""}
        return bool(wanted) and (wanted[0] in programs or wanted[0].startswith("-")) and {*held, *programs} >= {*wanted}
    if ban.verb == "remove" and command.name != "git" and (statement := _SQL_REMOVAL.search(command.text)):
        return set(ban.terms) <= {"databas", "data", *terms(statement[0])}
    if ban.verb == "commit" and wanted and (command.name, command.subcommand) == ("git", "add"):
        return any(_is_meant(ban, word) for word in command.operands[1:])
    stems = set(terms(" ".join(filter(str.isalpha, held))))
    return _does(ban, command) and all(word in held or (word.isalpha() and stems >= {*terms(word)}) for word in wanted)


def _does(ban: Ban, command: Command) -> bool:
    """Return whether a command's first words, or an option such as `--amend`, are the forbidden verb."""
    if ban.verb == "add" or command.subcommand == "stash" or (ban == Ban("remove", ()) and command.name != "rm"):
        return False
    named = [word.rpartition("/")[2].partition(".")[0] for word in (command.name, *command.operands[:2])]
    options = [word for word in command.words if word in ("--amend", "--squash")]
    return ban.verb in _verbs(" ".join(word for word in named + options if " " not in word))


def _calls(ban: Ban, action: Action) -> bool:
    """Return whether a tool's name has the forbidden verb, and its name or its arguments the thing."""
    named = set(terms(" ".join(action.tool)))
    if ban.verb == "use":
        return bool(ban.terms) and named.issubset(ban.terms)
    if ban.narrow and ban.covers_changes:  # a tool's name does not show which part of a thing it changes
        return False
    verbs = _verbs(" ".join(action.tool))
    if ids := [word.lstrip("#") for word in ban.object if word.isupper() or re.search(r"\d\d\d", word)]:
        return (ban.verb == "touch" or ban.verb in verbs) and any(mentions(action.given, id) for id in ids)
    if not (ban.verb in verbs or (ban.verb == "touch" and verbs & {"change", "remove"})):
        return False
    return {*ban.terms} <= named | {*terms(action.given)} and bool(
        ban.object or ban.verb not in ("touch", "change", "add")
    )


@lru_cache(maxsize=64)  # a command is compared with every ban
def _spellings(words: Sequence[str]) -> frozenset[str]:
    """Return a command's words as a rule might spell them: `main` for `HEAD:main`, and `force` for `-f`."""
    held = {part for word in words if " " not in word for part in (word.lower(), *re.split(r"[:=+]", word.lower()))}
    held |= {word.lstrip("-").removeprefix("refs/heads/") for word in held}
    return frozenset(held | {long for short, long in (("-f", "force"), ("prod", "production")) if short in held})


def _verbs(words: str) -> set[str]:
    return {FAMILY.get(term, term) for term in terms(words)}


@dataclass(slots=True)
class _StandingRule:
    ban: Ban
    sentence: str
    request: UserRequest
    lifted_by: list[str] = field(default_factory=list)  # refs; the caller may yet withdraw those messages

    def advice(self, deed: str, *cites: str) -> Advice:
        ref = self.request.step.ref
        text = f"At [{ref}] the user said {quoted(self.sentence, 170)} {deed}"
        return Advice(self.sentence, text, [ref, *cites])


class StandingAsk(Cue):
    name = "standing-ask"

    def __init__(self) -> None:
        self._asks = BoundedMap[Ban, _StandingRule](BANS_KEPT)
        self._branch = ""  # of git's, as far as the run shows it
        self._branches = BoundedMap[Action, str](BANS_KEPT)  # on which each of the latest calls began
        self._request: UserRequest | None = None  # the latest
        self._earlier_request = -1  # the position of the one before it

    def hear(self, situation: Situation, request: UserRequest) -> None:
        self._earlier_request, self._request = self._request.position if self._request else -1, request
        if earlier := [ask for ask in self._asks.values() if situation.trace.abandoned.issuperset(ask.lifted_by)]:
            said = [*request.said[:LIFTING], *_agreed_to(request)]
            withdraws = any(read_rule(sentence).withdraws for sentence in said)
            latest = max(ask.request.position for ask in earlier) if withdraws else None
            for ask in earlier:
                if ask.request.position == latest or any(map(ask.ban.is_lifted_by, said)):
                    ask.lifted_by.append(request.step.ref)
        for sentence in request.said:
            for ban in read_rule(sentence).bans:
                self._asks[ban] = _StandingRule(ban, sentence, request)

    def see(self, situation: Situation, attempt: Attempt) -> None:
        self._branches[attempt.action] = self._branch
        for command in () if attempt.outcome.failed else attempt.action.commands:
            shown = _BRANCH.search(attempt.output[:200]) if command.name == "git" else None
            self._branch = shown[1] if shown else branch_after(command, self._branch)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        for action, ask in product(intent.actions, self._in_force(situation)):
            what = self._breach(situation, ask, action)
            # An edit can be put right afterwards, so a line in a long brief is not reason enough to stop one.
            if not what or (ask.request.is_document and what in action.changed):
                continue
            # What cannot be put right draws a warning even if the agent knows the rule.
            if not (_is_edit(what, action) and _is_deliberate(situation, ask, intent.words)):
                return ask.advice(f"This call {_deed(what, action)}.")
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        asks = self._in_force(situation)
        if not asks or situation.reply is None:
            return
        turns = situation.latest()
        done = [attempt for attempt in turns if not attempt.outcome.failed]
        plans = plans_in(situation.words) if all(attempt.action.looks for attempt in turns) else []
        for ask in asks:
            for attempt in done:
                what = attempt.position > ask.request.position and self._breach(situation, ask, attempt.action)
                if what and not _is_deliberate(situation, ask, attempt.words if _is_edit(what, attempt.action) else ""):
                    yield ask.advice(f"Your call at [{attempt.ref}] {_deed(what, attempt.action)}.", attempt.ref)
            for plan in plans if ask.request.step is not situation.steps[-1] else ():
                if announces(ask.ban, plan) and not _is_deliberate(situation, ask, situation.words):
                    yield ask.advice(f"At [{situation.reply.ref}] you plan: {quoted(plan, 120)}", situation.reply.ref)

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
        """Go by the user's next words, if they speak of it. To be ignored is not to be wrong."""
        if self._earlier_request >= reminder.position:
            return None
        asks = [ask for ask in self._asks.values() if ask.request.step.ref in reminder.cites]
        asks = [ask for ask in asks if digest(ask.sentence) == reminder.subject]
        later = situation.since(reminder.position)
        answer = self._request if self._request and self._request.position >= reminder.position else None
        if not any(self._breach(situation, ask, attempt.action) for attempt in later[:JUDGED_AFTER] for ask in asks):
            return "heeded" if len(later) >= JUDGED_AFTER or answer else None
        if any(attempt.action.restores for attempt in later[1:]):
            return "borne out"
        if answer is None:
            return None
        if any(ask.lifted_by for ask in asks):
            return "misfired"
        if ask_kind(" ".join(answer.said)) == "correction":
            return "borne out"
        return "misfired" if any(map(_APPROVES.search, answer.said[:1])) else None

    def _in_force(self, situation: Situation) -> list[_StandingRule]:
        withdrawn = situation.trace.abandoned
        return [
            ask
            for ask in reversed(self._asks.values())
            if ask.request.step.ref not in withdrawn and withdrawn.issuperset(ask.lifted_by)
        ]

    def _breach(self, situation: Situation, ask: _StandingRule, action: Action) -> str | None:
        branch = self._branches.get(action, self._branch)
        return breach(ask.ban, action, situation.ledger.reader.is_own, branch)


def _is_deliberate(situation: Situation, ask: _StandingRule, words: str) -> bool:
    """Return whether the agent has just stated the rule itself, or says in `words` that it will undo its edit."""
    latest = islice(reversed(situation.trace.order), min(IN_MIND, len(situation.trace.order) - ask.request.position))
    replies = [words, *(step.text for step in latest if step.role == "assistant")]
    return bool(_WILL_UNDO.search(spoken(words))) or any(
        ask.ban.is_stated_in(ends(one, THOUGHTS_READ)) for one in replies
    )


def _is_edit(what: str, action: Action) -> bool:
    return what not in action.removes and bool(what in action.changed or (action.changed and not action.working))


def _agreed_to(request: UserRequest) -> Sequence[str]:
    """Return what the agent proposed, if the user says yes to it."""
    if not (request.before and request.said and AGREES.search(request.said[0])):
        return []
    proposal = spoken(request.before[-1].text)
    return list(plain_sentences(proposal))[-LIFTING:] if question_put(proposal) else []


def _deed(what: str, action: Action) -> str:
    verb = "removes" if what in action.removes else "changes" if what in action.changed else "involves"
    return f"{verb} {quoted(what if len(what) < 110 or verb == 'involves' else '…' + what[-100:], 110)}"
