"""A procedure as a folder in the Agent Skills format: `SKILL.md`, and a script of its commands.

In the script, what varied between runs becomes an argument, and every other word is quoted.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from clew.errors import ClewError
from clew.ledger.reading import actions_in
from clew.ledger.shell import FILE_TOOLS, commands, parse
from clew.library.document import Document, decode
from clew.library.lessons import Lesson
from clew.store.history import digest
from clew.store.refs import run_of
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.upkeep.file_changes import FileChange, read
from clew.upkeep.lessons.findings import own_steps
from clew.words import clip, squeeze

NAME_LENGTH, DESCRIPTION_LENGTH = 64, 1024  # the format's limits
EXAMPLES, EXAMPLE_LENGTH = 4, 120  # of an argument's values, and the characters of each
MANUAL, SCRIPT = "SKILL.md", "scripts/run.sh"
_OWNER = "clew-lesson"  # the metadata by which Clew knows a folder for its own
RUNS_READ = 12  # enough to see what varies
USUAL = 0.5  # of the runs; a word that more of them gave belongs to the procedure, whatever the others did
_FENCED = re.compile(r"^```\w*\n(.*?)^```", re.MULTILINE | re.DOTALL)
_GAP = re.compile(r"<[a-zA-Z][\w -]{0,30}>|…")  # as a lesson marks what changes from one time to the next
_MARKS, _STAND_INS = "< >", "\ue000\ue001\ue002"  # in a gap, so that the shell's parser takes it for part of a word
_REDIRECT = re.compile(r"\d?>&\d|[\d&]?>>?|<")
_LITERAL = re.compile(r"""'[^']*+'|\\.|("(?:[^"\\]|\\.)*+")""")
_NAMED = re.compile(r"(?:--[a-zA-Z][\w-]*=|[A-Za-z_]\w*=)?", re.ASCII)
_GLOB = re.compile(r"[\w./*?~-]+", re.ASCII)  # it names files and runs nothing, so it is left to the shell
Words = Sequence[str]  # of a simple command, as they were typed


class SkillScript(NamedTuple):
    lines: list[str]
    arguments: list[list[str]]  # each as the lesson has it, and then as the runs did

    @property
    def usage(self) -> str:
        return "".join(f" ARG{number}" for number in range(1, len(self.arguments) + 1))

    @property
    def text(self) -> str:
        guard = f'[ "$#" -eq {len(self.arguments)} ] || {{ echo "usage: $0{self.usage}" >&2; exit 2; }}'
        return "\n".join(["#!/usr/bin/env bash", guard, *(f"{line} || exit" for line in self.lines), ""])


def skill_name(lesson: Lesson) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", Path(lesson.ref).stem.lower()))
    return name[:NAME_LENGTH].rstrip("-") or f"lesson-{digest(lesson.ref)[:8]}"


def with_skill(folder: Path, lesson: Lesson, key: str, script: SkillScript) -> list[FileChange]:
    """Return the changes that make a folder the skill of the lesson which `key` names."""
    is_taken = folder.exists() and not _is_own(folder, key) and (folder.is_file() or any(folder.iterdir()))
    if is_taken or folder.is_symlink():
        raise ClewError(f"{folder} is there already, and is not this lesson's; move it, or choose a place with --into")
    summary = f"Use when {lesson.trigger}. " * bool(lesson.trigger) + f"Runs: {'; '.join(script.lines)}"
    summary = re.sub("[<>]", " ", mask(summary))  # some agents refuse a description with angle brackets
    fields = {"name": folder.name, "description": clip(squeeze(summary), DESCRIPTION_LENGTH), "metadata": {_OWNER: key}}
    manual = Document().with_body(mask(_manual(lesson, script))).with_fields(fields)
    return [_change(folder, MANUAL, manual.encode()), _change(folder, SCRIPT, mask(script.text).encode())]


def without_skill(folder: Path, key: str) -> list[FileChange]:
    """Return the changes that remove a skill. What a person has added to its folder stays."""
    return [_change(folder, name, None) for name in (SCRIPT, MANUAL)] if _is_own(folder, key) else []


def _change(folder: Path, name: str, data: bytes | None) -> FileChange:
    if (path := folder / name).resolve() != folder.resolve() / name:
        raise ClewError(f"{path} is behind a link, which Clew did not make; remove the link")
    return FileChange(path, read(path), data, stays=folder.parent, mode=0o755 if name == SCRIPT else 0o644)


def _is_own(folder: Path, key: str) -> bool:
    metadata = decode(read(folder / MANUAL) or b"").fields()[0].get("metadata")
    return isinstance(metadata, dict) and metadata.get(_OWNER) == key


def _manual(lesson: Lesson, script: SkillScript) -> str:
    how = "To do it in one step, run this skill's script from the project's folder. It stops at the first failure."
    arguments = (
        f"- ARG{number}: " + ", ".join(f"`{clip(squeeze(value), EXAMPLE_LENGTH)}`" for value in values[:EXAMPLES])
        for number, values in enumerate(script.arguments, 1)
    )
    return "\n\n".join([lesson.body, how, f"    bash THIS_SKILLS_FOLDER/{SCRIPT}{script.usage}", "\n".join(arguments)])


def script_for(store: Store, lesson: Lesson) -> SkillScript:
    """Return the script of the lines in a lesson's code blocks, or else in its backticks, or else that it quotes."""
    if lesson.kind != "procedure":  # the commands in any other may be the very ones to avoid
        raise ClewError(f"only a procedure makes a skill, and {lesson.ref} is a {lesson.kind}; use --to agents")
    found = [line for block in _FENCED.findall(lesson.advice) for line in block.replace("\\\n", "").splitlines()]
    found = found or re.findall(r"`([^`\n]+)`", lesson.advice) or re.findall(r"(?m)^ *> ?(.+)", lesson.advice)
    lines = [line for line in (line.strip().removeprefix("$ ") for line in found) if line and line[0] != "#"]
    if not lines:
        raise ClewError(f"{lesson.ref} gives no command; put each in backticks in its advice, or use --to agents")
    cited, ran = [source.ref for source in lesson.sources], []
    for run in list(filter(store.runs.exists, dict.fromkeys([*map(run_of, cited), *lesson.runs])))[:RUNS_READ]:
        replies = (step for step in own_steps(store, run) if step.role == "assistant")
        ran.append(
            [one.script for step in sorted(replies, key=lambda s: s.ref not in cited) for one in actions_in(step)]
        )
    return script_of(lines, ran)


def script_of(lines: Sequence[str], runs: Sequence[Sequence[str]]) -> SkillScript:
    """Return the script of some commands. `runs` has the scripts of each run that followed them, likeliest first."""
    seen = [[one.typed for script in run for one in commands(script) if one.typed] for run in runs]
    arguments: list[list[str]] = []
    written = [
        " ".join(word for words, join in _parts(line) for word in (*_written(words, seen, arguments), join)).rstrip()
        for line in lines
    ]
    return SkillScript(written, [list(dict.fromkeys(filter(None, values))) for values in arguments])


def _parts(line: str) -> list[tuple[Words, str]]:
    """Return a line's simple commands, each with the operator after it. It must hold nothing else but a comment."""
    hidden = _GAP.sub(lambda gap: gap[0].translate(str.maketrans(_MARKS, _STAND_INS)), line)
    script = parse(hidden, depth=0)
    own = [one for one in script.commands if not one.nested]
    joins = [one.then for one in own[:-1]] + [""]
    spelt = "".join("".join([*one.typed, join]) for one, join in zip(own, joins, strict=False)).replace(" ", "")
    is_all = re.fullmatch(re.escape(spelt) + r"(?:#.*)?", hidden.replace(" ", ""))
    is_odd = any(re.match(r"\d?[<>]|\[\[", word) and not _REDIRECT.fullmatch(word) for one in own for word in one.typed)
    parts = [[word.translate(str.maketrans(_STAND_INS, _MARKS)) for word in one.typed] for one in own]
    is_unknown = any(_is_open(next((word for word in words if not _split(word)[0]), "")) for words in parts)
    if not (own and script.is_whole and is_all) or is_odd or is_unknown or "&" in joins or "\0" in line:
        raise ClewError(f"{line!r:.200} is more than a plain command; edit the lesson, or use --to agents")
    return list(zip(parts, joins, strict=True))


def _written(words: Words, seen: Sequence[Sequence[Words]], arguments: list[list[str]]) -> Iterator[str]:
    """Yield a command's words for the script, and add to `arguments`. Two share one only if they go together."""
    twins = [twin for run in seen if (twin := _twin(words, run))]
    for at, word in enumerate(words):
        name, value = _split(word)
        values = [_plain(_split(twin[at])[1]) for twin in twins]
        if _REDIRECT.fullmatch(word):
            yield word
        elif _is_open(value) or (values and values.count(_plain(value)) <= USUAL * len(values)):
            shown = [value if _is_open(value) else _plain(value), *values]
            if len(set(values)) < 2 or shown not in arguments:
                arguments.append(shown)
            yield f'{name}"${{{len(arguments) - arguments[::-1].index(shown)}}}"'
        else:
            yield name + (value if _GLOB.fullmatch(value) else shlex.quote(_plain(value)))


def _twin(words: Words, run: Sequence[Words]) -> Words | None:
    """Return the nearest of a run's commands that have the same program, subcommands and options."""
    program = next((at for at, word in enumerate(words) if not _split(word)[0]), 0)
    subcommands = takewhile(re.compile(r"[a-z][a-z:-]*").fullmatch, words[program + 1 :])
    fixed = program + 1 + (0 if words[program] in FILE_TOOLS else len(list(subcommands)))

    def outline(typed: Words) -> list[str]:
        kept = (at < fixed or word.startswith("-") or _REDIRECT.fullmatch(word) for at, word in enumerate(typed))
        return [_split(word)[0] or (word if stays else "") for word, stays in zip(typed, kept, strict=True)]

    others = (other[:-1] if other[-1] == "2>&1" != words[-1] else other for other in run)
    alike = (other for other in others if outline(other) == outline(words))
    return min(alike, key=lambda other: sum(a != b for a, b in zip(words, other, strict=True)), default=None)


def _split(word: str) -> tuple[str, str]:
    """Return a word's `NAME=` or `--option=`, if it has that, and the rest."""
    rest = _NAMED.sub("", word, count=1)
    return word.removesuffix(rest), rest


def _is_open(value: str) -> bool:
    """Return whether a word is a gap, or something that a shell would work out. The script's caller gives both."""
    expanded = _LITERAL.sub(lambda found: re.sub(r"\\.", "", found[1] or ""), value)
    return bool(re.search(r"\$[\w{(]|`", expanded) or _GAP.search(_LITERAL.sub("", value)))


def _plain(value: str) -> str:
    try:
        return " ".join(shlex.split(value))
    except ValueError:
        return value
