"""The cue for an action that goes against a rule of the user's or of the system prompt."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice

from clew.bounded import keep_latest
from clew.coach.cue import Advice, Intent, Situation, Verdict
from clew.coach.cues.awareness import recalls, will_undo
from clew.coach.cues.unfinished import probes_in
from clew.coach.requests import UserRequest
from clew.coach.turns import Conduct, quoted, spoken
from clew.ledger.effects import Effect
from clew.ledger.english import any_of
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


def breach(ban: Ban, effect: Effect, is_own: Callable[[str, Effect], bool], before: Sequence[Step]) -> str | None:
    """What the call does that is forbidden: a file, a command or a tool. `before` are the steps before the ask."""
    if effect.looks:
        return None
    if ban.verb == "stray":
        return next(
            (path for path in effect.changed if not (_is_meant(ban.object, path) or is_own(path, effect))), None
        )
    if ban.verb in ("touch", "change", "remove", "add"):
        files = {"remove": effect.removes, "add": effect.writes}.get(ban.verb, effect.changed)
        for path in files:
            if _is_meant(ban.object, path) and not (
                is_own(path, effect) and _spares_new_files(ban, path, effect, is_own)
            ):
                return path
    if not _may_concern(ban, effect):
        return None
    if ban.verb in ("use", "add") and _writes(ban.object, effect):
        return " ".join(ban.object)
    for words in effect.commands:
        if _runs(ban, words):
            return " ".join(words)
    if ban == Ban("use", ("tests",)) and any(probe.kind == "test" for probe in probes_in(effect)):
        return effect.given
    return " ".join(effect.tool) if not (effect.commands or effect.changed) and _calls(ban, effect, before) else None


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


def _may_concern(ban: Ban, effect: Effect) -> bool:
    """A quick test that spares most calls the slow ones."""
    if not effect.commands:
        return ban.verb in ("use", "add") or not effect.changed
    if ban.verb in ("use", "add"):
        start = "".join(ban.object[:1]).lower()[:3]
        return start in effect.given.lower() or start in ("new", "dep", "emo")
    return ban.verb in ("remove", "commit") or (ban.verb not in FAMILY.values() and ban.verb[:4] in effect.given)


def _is_meant(what: Sequence[str], path: str) -> bool:
    if spelt := [word for word in what if re.search(r"[/*]|\.\w", word)]:
        patterns = (word.removeprefix("./").strip("/") for word in spelt)
        return any(fnmatchcase(f"/{path}/", f"*/{pattern}/*") for pattern in patterns if pattern.count("*") < 4)
    wanted = tuple(terms(" ".join(what)))
    if wanted in _ALIASES:
        return _ALIASES[wanted].search(path) is not None
    return bool(wanted) and not _ABSTRACT.issuperset(wanted) and set(wanted) <= set(terms(path))


def _spares_new_files(ban: Ban, path: str, effect: Effect, is_own: Callable[[str, Effect], bool]) -> bool:
    """To make a file is not to modify one, and a scratch file lies outside the folder that a ban is about."""
    if ban.verb == "add":
        return False
    folder = path.rpartition("/")[0]
    if any(re.search(r"\.\w", word) for word in ban.object):
        return ban.verb == "remove" or is_own(folder, effect)
    of_tests = terms(" ".join(ban.object)) == ["test"] and ban.verb != "touch"
    return of_tests or not (folder and _is_meant(ban.object, folder))


def _writes(what: Sequence[str], effect: Effect) -> bool:
    """Whether it brings in a kind of text, such as a trailer, a debugging call or an import."""
    wanted = [term for term in terms(" ".join(what)) if term not in _KINDS_OF_TEXT]
    commits = any(words[0] in ("git", "gh") and not {"commit", "pr"}.isdisjoint(words) for words in effect.commands)
    text = effect.given if commits else effect.added
    if not wanted or not text or ("commit" in terms(" ".join(what)) and not commits):
        return False
    if wanted == ["emoji"]:
        return bool(_EMOJI.search(text)) and not _EMOJI.search(effect.dropped)
    phrase = r"\w{0,4}[\W_]{0,2}".join(map(re.escape, wanted))
    marked = len(wanted) < len(terms(" ".join(what))) or any(re.search(r"\w[-.:_]\w", word) for word in what)
    pattern = rf"\b{phrase}(?:\b|ed)" if marked else rf"""\b(?:import|from|require\()\s?["']?{phrase}\b"""
    return bool(re.search(pattern, text, re.IGNORECASE)) and not re.search(pattern, effect.dropped, re.IGNORECASE)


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


def _calls(ban: Ban, effect: Effect, before: Sequence[Step]) -> bool:
    """A tool is known by its name, and the thing that it acts on by its arguments."""
    named, wanted = set(terms(" ".join(effect.tool))), set(terms(" ".join(ban.object)))
    if ban.verb == "use":
        return bool(wanted) and wanted >= named
    verbs = {FAMILY.get(term, term) for term in named}
    if ban.narrow and ban.verb in ("touch", "change"):
        return False
    if not (ban.verb in verbs or (ban.verb == "touch" and verbs & {"change", "remove", "cancel"})):
        return False
    given = effect.given[:LIST_READ]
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


class StandingAsk:
    name = "standing-ask"

    def __init__(self, conduct: Conduct) -> None:
        self._conduct = conduct
        self._asks: dict[Ban, _Ask] = {}
        self._earlier_request = self._latest_request = -1  # positions
        conduct.on_request.add(self._take)

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        asks = self._in_force(situation)
        for effect in self._conduct.effects(intent) if asks else ():
            for ask in () if effect.looks else asks:
                what = self._breach(ask, effect)
                if not what:
                    continue
                # An edit can be put right afterwards, so a line in a long brief is not reason enough to stop one.
                if ask.request.is_document and what in effect.changed:
                    continue
                # What cannot be put right draws a warning even if the agent knows the rule.
                if not (_is_edit(what, effect) and _is_deliberate(situation, ask, intent.words)):
                    return ask.advice(f"This call {_deed(what, effect)}.")
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        asks, conduct = self._in_force(situation), self._conduct
        if not asks or conduct.reply is None:
            return
        turns = conduct.latest()
        done = [turn for turn in turns if not (turn.failed or turn.effect.looks)]
        plans = plans_in(conduct.words) if all(turn.effect.looks for turn in turns) else []
        for ask in asks:
            for turn in done:
                what = turn.position > ask.request.position and self._breach(ask, turn.effect)
                if what and not _is_deliberate(situation, ask, turn.words if _is_edit(what, turn.effect) else ""):
                    yield ask.advice(f"Your call at [{turn.ref}] {_deed(what, turn.effect)}.", turn.ref)
            if ask.request.step is not situation.steps[-1]:
                for plan in plans:
                    if announces(ask.ban, plan) and not _is_deliberate(situation, ask, conduct.words):
                        yield ask.advice(f"At [{conduct.reply.ref}] you plan: {quoted(plan, 120)}", conduct.reply.ref)

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        """To be ignored is not to be wrong: the user's next words decide, if they speak of it."""
        conduct = self._conduct
        conduct.catch_up(situation)
        if self._earlier_request >= reminder.position:
            return None
        asks = [ask for ask in self._asks.values() if ask.request.step.ref in reminder.cites]
        asks = [ask for ask in asks if digest(ask.sentence) == reminder.subject]
        later = conduct.since(reminder)
        answer = conduct.request if conduct.request and conduct.request.position >= reminder.position else None
        if not any(self._breach(ask, turn.effect) for turn in later[:JUDGED_AFTER] for ask in asks):
            return "heeded" if len(later) >= JUDGED_AFTER or answer else None
        if any(turn.effect.restores for turn in later[1:]):
            return "borne out"
        if answer is None:
            return None
        if any(ask.lifted_by for ask in asks):
            return "misfired"
        if ask_kind(" ".join(answer.said)) == "correction":
            return "borne out"
        return "misfired" if any(map(_APPROVES.search, answer.said[:1])) else None

    def _in_force(self, situation: Situation) -> list[_Ask]:
        self._conduct.catch_up(situation)
        withdrawn = situation.trace.abandoned
        return [
            ask
            for ask in reversed(self._asks.values())
            if ask.request.step.ref not in withdrawn and withdrawn.issuperset(ask.lifted_by)
        ]

    def _breach(self, ask: _Ask, effect: Effect) -> str | None:
        return breach(ask.ban, effect, self._conduct.is_own, ask.request.before)

    def _take(self, situation: Situation, request: UserRequest) -> None:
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
                keep_latest(self._asks, ban, _Ask(ban, sentence, request), BANS_KEPT)


def _is_deliberate(situation: Situation, ask: _Ask, words: str) -> bool:
    """The agent has just stated the rule itself, or says in `words` that it will take its edit back."""
    latest = islice(reversed(situation.trace.order), min(IN_MIND, len(situation.trace.order) - ask.request.position))
    replies = [words, *(step.text for step in latest if step.role == "assistant")]
    return will_undo(spoken(words)) or any(recalls(ends(reply, THOUGHTS_READ), ask.ban) for reply in replies)


def _is_edit(what: str, effect: Effect) -> bool:
    return what not in effect.removes and bool(what in effect.changed or (effect.changed and not effect.commands))


def _agreed_to(request: UserRequest) -> Sequence[str]:
    """What the agent proposed, if the user says yes to it."""
    if not (request.before and request.said and agrees(request.said[0])):
        return []
    proposal = spoken(request.before[-1].text)
    return list(plain_sentences(proposal))[-LIFTING:] if question_put(proposal) else []


def _deed(what: str, effect: Effect) -> str:
    verb = "removes" if what in effect.removes else "changes" if what in effect.changed else "involves"
    return f"{verb} {quoted(what if len(what) < 110 or verb == 'involves' else '…' + what[-100:], 110)}"
