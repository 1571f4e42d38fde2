"""Whether a call, or a plan in words, does what a ban forbids."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from clew.coach.conduct.bans import FAMILY, Ban
from clew.coach.conduct.effects import Effect
from clew.coach.conduct.probes import probes_in
from clew.ledger.cues import cues
from clew.trace.step import Step
from clew.words import sentences, terms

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
_INTENDS = cues(r"I'll|I will|I'm going to|I am going to|I (?:also |now )?need to|I should|let me|let's|we need to")
_DOUBTS = cues(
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
