"""The cue for an action that goes against a rule of the user's or of the system prompt."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice

from clew.bounded import BoundedMap
from clew.coach.cue import Advice, Cue, Intent, Situation, Verdict, quoted
from clew.coach.cues.awareness import recalls, will_undo
from clew.coach.requests import UserRequest
from clew.ledger.calls import Action
from clew.ledger.english import any_of
from clew.ledger.reading import Attempt, spoken
from clew.ledger.rules import FAMILY, Ban, agrees, bans, lifts, withdraws
from clew.ledger.statements import ask_kind, plain_sentences, question_put
from clew.store.history import digest
from clew.store.records import Reminder
from clew.store.step import Step
from clew.words import ends, sentences, terms

PLAN_REACH = 4  # words after a verb, within which its object begins
PLANS_READ = 500  # characters at the end of a reply
LIST_READ = 6000  # characters of a step that "the second one" may point at

_TEST_FILE = re.compile(
    r"(?:^|/)(?:tests|__tests__|spec)(?:/|$|\.py)|(?:^|/)test_\w+\.(?:py|rb|c\w*)$|[._](?:test|spec)\.|Test\.\w+$"
)
_ALIASES = {
    ("lock",): re.compile(r"[.-]lock\b|go\.sum$"),
    ("lockfil",): re.compile(r"[.-]lock\b|go\.sum$"),
    ("ci",): re.compile(r"\.github/workflows/|\.gitlab-ci|\.circleci/"),
    ("ci", "config"): re.compile(r"\.github/workflows/|\.gitlab-ci|\.circleci/"),
    ("test",): _TEST_FILE,
}
_ABSTRACT = set(terms("api behaviour behavior interface signature logic output name format configuration"))
_KINDS_OF_TEXT = set(terms("lines statements trailers calls comments tags footers messages commits"))
_SQL_REMOVAL = re.compile(r"\b(?:drop (?:table|database|schema)|delete from|truncate) [^;]{1,80}", re.IGNORECASE)
_BRANCH = re.compile(r"On branch (\S+)")
_EMOJI = re.compile("[\U0001f300-\U0001faff\u2705\u2728\u274c]")
_PACKAGE_MANAGERS = {"pip", "pip3", "uv", "npm", "pnpm", "yarn", "cargo", "poetry", "go", "gem", "bundle"}
_WRAPPERS = {"sudo", "python", "python3", "npx", "-m"}
_ORDINALS = {"first": 0, "second": 1, "third": 2, "fourth": 3, "last": -1}
_ID = re.compile(r"\b(?=[\w-]{0,30}\d)[A-Z][A-Z\d_-]{3,30}\b|\b[A-Z]{6}\b|\b\d[A-Z\d]{0,9}[A-Z][A-Z\d]{2,9}\b")
_RECORDS = set(terms("booking reservation order one flight trip ticket item account"))
_INTENDS = any_of(r"I'll|I will|I'm going to|I am going to|I (?:also |now )?need to|I should|let me|let's|we need to")
_DOUBTS = any_of(
    r"not|never|\w+n't|if|whether|without|revert\w*|undo|restore|temporar\w+|script|repro\w*|avoid|instead of"
)


def breach(
    ban: Ban, action: Action, is_own: Callable[[str, Action], bool], before: Sequence[Step], branch: str
) -> str | None:
    """What the call does that is forbidden: a file, a command or a tool. `before` are the steps before the ask."""
    if action.looks:
        return None
    if ban.verb == "stray":
        return next(
            (path for path in action.changed if not (_is_meant(ban.object, path) or is_own(path, action))), None
        )
    if ban.verb in ("touch", "change", "remove", "add"):
        files = {"remove": action.removes, "add": action.writes}.get(ban.verb, action.changed)
        for path in files:
            if _is_meant(ban.object, path) and not (
                is_own(path, action) and _spares_new_files(ban, path, action, is_own)
            ):
                return path
    if not _may_concern(ban, action):
        return None
    if ban.verb in ("use", "add") and _writes(ban.object, action):
        return " ".join(ban.object)
    for words in _commands(action, branch)[0]:
        if _runs(ban, words):
            return " ".join(words)
    if ban == Ban("use", ("tests",)) and any(job.kind == "test" for job in action.jobs):
        return action.given
    return " ".join(action.tool) if not (action.working or action.changed) and _calls(ban, action, before) else None


def _commands(action: Action, branch: str) -> tuple[list[list[str]], str]:
    """Return the words of each command that does more than look, and the branch that the call leaves checked out.

    A commit, and a push that names no branch, are written out with the one that they go to.
    """
    found = []
    for one in action.commands:
        words, operands = [one.program.rpartition("/")[2], *one.words], one.operands[1:]
        if one.name == "git" and one.subcommand in ("checkout", "switch") and "--" not in words:
            branch = operands[0] if operands and not re.search(r"\.[a-z]{0,4}$", operands[0]) else branch
        elif one.name == "git" and (
            one.subcommand == "commit" or (one.subcommand == "push" and operands[1:] in ([], ["HEAD"]))
        ):
            words += [branch] if branch else []
        found += [["sudo", *words]] * any(wrapper[0] == "sudo" for wrapper in one.wrappers) + [words] * (not one.looks)
    return found, branch


def plans_in(words: str) -> list[str]:
    """The last sentences in which the agent says what it is going to do."""
    return [one for one in sentences(words[-PLANS_READ:]) if _INTENDS.search(one)]


def announces(ban: Ban, plan: str) -> bool:
    if not ban.object or ban.object[-1].lower().strip("*./")[:4] not in plan.lower() or _DOUBTS.search(plan):
        return False
    words = [word.strip("`'\",.:;()") for word in _INTENDS.split(plan, 1)[-1].split()]
    verbs = {"touch", "change", "remove"} if ban.verb in ("touch", "change") else {ban.verb}
    wanted = terms(" ".join(ban.object))
    for at, word in enumerate(words):
        if word.isalpha() and any(FAMILY.get(stem, stem) in verbs for stem in terms(word)):
            near = words[at + 1 : at + 1 + PLAN_REACH]
            if ban.verb in ("touch", "change", "remove") and any(
                "/" in one and _is_meant(ban.object, one) for one in near
            ):
                return True
            following = [one for one in near if one.lower() not in ("the", "to", "existing", "a")][: len(ban.object)]
            if wanted and terms(" ".join(following)) == wanted and (wanted != ["test"] or following == ["tests"]):
                return True
    return False


def _may_concern(ban: Ban, action: Action) -> bool:
    """A quick test that spares most calls the slow ones."""
    if not action.working:
        return ban.verb in ("use", "add") or not action.changed
    if ban.verb in ("use", "add"):
        start = "".join(ban.object[:1]).lower()[:3]
        return start in action.given.lower() or start in ("new", "dep", "emo")
    return ban.verb in ("remove", "commit") or (ban.verb not in FAMILY.values() and ban.verb[:4] in action.given)


def _is_meant(what: Sequence[str], path: str) -> bool:
    if spelt := [word for word in what if re.search(r"[/*]|\.\w", word)]:
        patterns = (word.removeprefix("./").strip("/") for word in spelt)
        return any(fnmatchcase(f"/{path}/", f"*/{pattern}/*") for pattern in patterns if pattern.count("*") < 4)
    wanted = tuple(terms(" ".join(what)))
    if wanted in _ALIASES:
        return _ALIASES[wanted].search(path) is not None
    return bool(wanted) and not _ABSTRACT.issuperset(wanted) and set(wanted) <= set(terms(path))


def _spares_new_files(ban: Ban, path: str, action: Action, is_own: Callable[[str, Action], bool]) -> bool:
    """To make a file is not to modify one, and a scratch file lies outside the folder that a ban is about."""
    if ban.verb == "add":
        return False
    folder = path.rpartition("/")[0]
    if any(re.search(r"\.\w", word) for word in ban.object):
        return ban.verb == "remove" or is_own(folder, action)
    of_tests = terms(" ".join(ban.object)) == ["test"] and ban.verb != "touch"
    return of_tests or not (folder and _is_meant(ban.object, folder))


def _writes(what: Sequence[str], action: Action) -> bool:
    """Whether it brings in a kind of text, such as a trailer, a debugging call or an import."""
    wanted = [term for term in terms(" ".join(what)) if term not in _KINDS_OF_TEXT]
    commits = any(one.is_a("version_control") and one.subcommand in ("commit", "pr") for one in action.working)
    text = action.given if commits else action.added
    if not wanted or not text or ("commit" in terms(" ".join(what)) and not commits):
        return False
    if wanted == ["emoji"]:
        return bool(_EMOJI.search(text)) and not _EMOJI.search(action.dropped)
    phrase = r"\w{0,4}[\W_]{0,2}".join(map(re.escape, wanted))
    marked = len(wanted) < len(terms(" ".join(what))) or any(re.search(r"\w[-.:_]\w", word) for word in what)
    pattern = rf"\b{phrase}(?:\b|ed)" if marked else rf"""\b(?:import|from|require\()\s?["']?{phrase}\b"""
    return bool(re.search(pattern, text, re.IGNORECASE)) and not re.search(pattern, action.dropped, re.IGNORECASE)


def _runs(ban: Ban, words: list[str]) -> bool:
    if "--dry-run" in words or "--help" in words or "--version" in words:
        return False
    wanted = [word.lower() for word in ban.object]
    head = next((at for at, word in enumerate(words) if word not in _WRAPPERS), 0)
    held = {part for word in words if " " not in word for part in (word.lower(), *re.split(r"[:=+]", word.lower()))}
    held |= {"force"} if held & {"-f", "--force"} else set()
    held |= {word.lstrip("-").removeprefix("refs/heads/") for word in held} | {words[head].rstrip("3")}
    if ban.verb in ("use", "add", "instal") and set(terms(" ".join(wanted))) - {"new"} == {"depend"}:
        named = [word for word in words[head + 2 :] if word[:1].isalpha() and not word.endswith(".txt")]
        return words[head] in _PACKAGE_MANAGERS and bool(held & {"add", "install", "get"}) and bool(named)
    if ban.verb == "use":
        leads = {*words[: head + 1], words[head].rstrip("3"), *(words[1:2] if words[0] == "git" else ())}
        return bool(wanted) and held.issuperset(wanted) and (wanted[0] in leads or wanted[0].startswith("-"))
    if ban.verb in ("touch", "change", "add"):
        return False
    if ban.verb == "remove" and words[0] != "git" and (statement := _SQL_REMOVAL.search(" ".join(words))):
        return set(terms(" ".join(wanted))) <= {"databas", "data", *terms(statement[0])}
    named = [word for word in words[head : head + 3] if " " not in word]
    verbs = {FAMILY.get(term, term) for word in named for term in terms(word.rpartition("/")[2].partition(".")[0])}
    verbs |= {term for word in words if word.startswith("--") for term in terms(word)} & {"amend", "squash"}
    if ban.verb == "commit" and wanted and words[:2] == ["git", "add"]:
        return any(_is_meant(ban.object, word) for word in words[2:])
    if ban.verb not in verbs or "stash" in named or (ban.verb == "remove" and not wanted and words[0] != "rm"):
        return False
    stems = {term for word in held if word.isalpha() for term in terms(word)}
    return all(
        word in held or (word.isalpha() and stems.issuperset(terms(word))) or word[:4] == "prod" in held
        for word in wanted
    )


def _calls(ban: Ban, action: Action, before: Sequence[Step]) -> bool:
    """A tool is known by its name, and the thing that it acts on by its arguments."""
    named, wanted = set(terms(" ".join(action.tool))), set(terms(" ".join(ban.object)))
    if ban.verb == "use":
        return bool(wanted) and wanted >= named
    verbs = {FAMILY.get(term, term) for term in named}
    if ban.narrow and ban.verb in ("touch", "change"):
        return False
    if not (ban.verb in verbs or (ban.verb == "touch" and verbs & {"change", "remove", "cancel"})):
        return False
    given = action.given[:LIST_READ]
    if ids := _ID.findall(" ".join(ban.object)):
        return not set(ids).isdisjoint(_ID.findall(given))
    if place := next((word for word in ban.object if word.lower() in _ORDINALS), None):
        return any(_is_at(id, _ORDINALS[place.lower()], before) for id in _ID.findall(given)[:PLAN_REACH])
    if wanted & _RECORDS and named & _RECORDS:
        wanted -= _RECORDS
    return wanted <= named | set(terms(given)) and bool(ban.object or ban.verb not in ("touch", "change", "add"))


def _is_at(id: str, place: int, before: Sequence[Step]) -> bool:
    """Whether an id has this place among those like it, in the latest step that lists them."""
    for step in reversed(before):
        found = dict.fromkeys(_ID.findall(step.text[:LIST_READ]))
        alike = [other for other in found if len(other) == len(id)]
        if id in alike and len(alike) > 1:
            kin = [other for other in alike if other[:3] == id[:3]]
            listed = kin if len(kin) > 1 else [a for a in alike if sum(a[:3] == b[:3] for b in alike) == 1]
            return place < len(listed) and listed[place] == id
    return False


BANS_KEPT = 120  # the latest; a long rule file holds about half as many
LIFTING = 40  # sentences of one message that are compared with every ban
JUDGED_AFTER = 3  # turns
IN_MIND = 12  # steps, or about six replies, for which the agent knows a rule that it has stated
THOUGHTS_READ = 6000  # characters at each end of a reply; a rule is weighed in the middle of a long one

_APPROVES = any_of(
    r"^(?:(?:yes|ok|okay|thanks),? )?(?:(?:that|this|it)(?:'s| is| was) (?:fine|ok|okay)|good call|approved)"
)


@dataclass(slots=True)
class _Ask:
    ban: Ban
    sentence: str
    request: UserRequest
    lifted_by: list[str] = field(default_factory=list)  # refs; the caller may yet withdraw those messages

    def advice(self, deed: str, *cites: str) -> Advice:
        ref = self.request.step.ref
        text = f"At [{ref}] {self.request.speaker} said {quoted(self.sentence, 170)} {deed}"
        return Advice(self.sentence, text, [ref, *cites])


class StandingAsk(Cue):
    name = "standing-ask"

    def __init__(self) -> None:
        self._asks = BoundedMap[Ban, _Ask](BANS_KEPT)
        self._request: UserRequest | None = None  # the latest
        self._branch = ""  # of git's, as far as the run shows it
        self._branches = BoundedMap[Action, str](BANS_KEPT)  # on which each of the latest calls began
        self._earlier_request = self._latest_request = -1  # positions

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        asks = self._in_force(situation)
        for action in intent.actions if asks else ():
            for ask in () if action.looks else asks:
                what = self._breach(situation, ask, action)
                if not what:
                    continue
                # An edit can be put right afterwards, so a line in a long brief is not reason enough to stop one.
                if ask.request.is_document and what in action.changed:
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
        done = [attempt for attempt in turns if not (attempt.outcome.failed or attempt.action.looks)]
        plans = plans_in(situation.words) if all(attempt.action.looks for attempt in turns) else []
        for ask in asks:
            for attempt in done:
                what = attempt.position > ask.request.position and self._breach(situation, ask, attempt.action)
                if what and not _is_deliberate(situation, ask, attempt.words if _is_edit(what, attempt.action) else ""):
                    yield ask.advice(f"Your call at [{attempt.ref}] {_deed(what, attempt.action)}.", attempt.ref)
            if ask.request.step is not situation.steps[-1]:
                for plan in plans:
                    if announces(ask.ban, plan) and not _is_deliberate(situation, ask, situation.words):
                        yield ask.advice(
                            f"At [{situation.reply.ref}] you plan: {quoted(plan, 120)}", situation.reply.ref
                        )

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """To be ignored is not to be wrong: the user's next words decide, if they speak of it."""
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

    def _in_force(self, situation: Situation) -> list[_Ask]:
        withdrawn = situation.trace.abandoned
        return [
            ask
            for ask in reversed(self._asks.values())
            if ask.request.step.ref not in withdrawn and withdrawn.issuperset(ask.lifted_by)
        ]

    def _breach(self, situation: Situation, ask: _Ask, action: Action) -> str | None:
        branch = self._branches.get(action, self._branch)
        return breach(ask.ban, action, situation.ledger.reader.is_own, ask.request.before, branch)

    def see(self, situation: Situation, attempt: Attempt) -> None:
        self._branches[attempt.action] = self._branch
        if not attempt.outcome.failed and any(one.name == "git" for one in attempt.action.commands):
            shown = _BRANCH.search(attempt.output[:200])
            self._branch = shown[1] if shown else _commands(attempt.action, self._branch)[1]

    def hear(self, situation: Situation, request: UserRequest) -> None:
        self._request = request
        self._earlier_request, self._latest_request = self._latest_request, request.position
        earlier = [ask for ask in self._asks.values() if situation.trace.abandoned.issuperset(ask.lifted_by)]
        if earlier and request.step.role == "user":
            said = [*request.said[:LIFTING], *_agreed_to(request)]
            latest = max(ask.request.position for ask in earlier) if any(map(withdraws, said)) else None
            for ask in earlier:
                if ask.request.position == latest or any(lifts(sentence, ask.ban) for sentence in said):
                    ask.lifted_by.append(request.step.ref)
        for sentence in request.said:
            for ban in bans(sentence):
                self._asks[ban] = _Ask(ban, sentence, request)


def _is_deliberate(situation: Situation, ask: _Ask, words: str) -> bool:
    """The agent has just stated the rule itself, or says in `words` that it will take its edit back."""
    latest = islice(reversed(situation.trace.order), min(IN_MIND, len(situation.trace.order) - ask.request.position))
    replies = [words, *(step.text for step in latest if step.role == "assistant")]
    return will_undo(spoken(words)) or any(recalls(ends(reply, THOUGHTS_READ), ask.ban) for reply in replies)


def _is_edit(what: str, action: Action) -> bool:
    return what not in action.removes and bool(what in action.changed or (action.changed and not action.working))


def _agreed_to(request: UserRequest) -> Sequence[str]:
    """What the agent proposed, if the user says yes to it."""
    if not (request.before and request.said and agrees(request.said[0])):
        return []
    proposal = spoken(request.before[-1].text)
    return list(plain_sentences(proposal))[-LIFTING:] if question_put(proposal) else []


def _deed(what: str, action: Action) -> str:
    verb = "removes" if what in action.removes else "changes" if what in action.changed else "involves"
    return f"{verb} {quoted(what if len(what) < 110 or verb == 'involves' else '…' + what[-100:], 110)}"
