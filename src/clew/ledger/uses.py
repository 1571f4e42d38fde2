"""Which files, symbols and ids a run is likely to need next, and the lines that show them."""

import heapq
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from clew.ledger.calls import Action
from clew.ledger.excerpts import OpenFile, OpenFiles, excerpts
from clew.ledger.observation import Observation
from clew.ledger.reading import Reading
from clew.ledger.rules import LONG_MESSAGE
from clew.words import names, squeeze

How = Literal["called", "ran", "wrote", "said", "seen"]

# How well each kind of use foretells the agent's next calls, in recorded runs. A name in its own call does best;
# "ran" is for the text of its scripts, and "wrote" for that of its edits.
STRENGTH: dict[How, float] = {"called": 1.0, "ran": 0.9, "wrote": 0.2, "said": 0.12, "seen": 0.06}
HALF_LIFE = 15  # steps after which a use counts half; it fades slowly from there
CROWD = 150  # names in one result, at which each counts half: a listing says little about any of its entries
NAMES_KEPT = 2000  # the most used; far more than a window can show, and a bound on the cost of a cut
NAMES_OFFERED = 400  # the most used; a ledger has room for a few hundred at most

# The chance that a file is edited next, beside that of one which the aims name and which was just read.
FILES_OFFERED = 6
FILE_HALF_LIFE = 40  # steps
UNNAMED, CHANGED = 0.3, 0.3  # factors, for a file that no aim names, and for one whose latest call changed it
NEXT_NAMED, IN_HAND = 1.0, 2.0  # added, for the first unchanged file in the aims, and for one in the latest steps
# The chance that one of its lines is needed: that of any line, and more near a name that is in focus.
ANY_LINE = 0.03
FOCUS = {"called": 0.1, "aims": 0.3, "latest": 0.6}  # shared among the lines that hold the name
SPREAD = 0.8  # to each next line
# An agent that has only a shell reads the lines again before it edits them, and so needs fewer of them at hand.
SHELL_FACTOR, SHELL_NAMES = 0.2, 90


@dataclass(slots=True)
class _Use:
    amount: float
    position: int  # of the latest
    line: Observation | None  # the latest that is fit to be shown


class Uses:
    def __init__(self) -> None:
        self.open = OpenFiles()
        self._uses: dict[str, dict[How, _Use]] = {}
        self._only_shell: bool | None = None  # None until the first call

    def add(self, reading: Reading, changed: Sequence[str]) -> None:
        """Take in a step. For a result, `changed` has the files that its call wrote or edited."""
        step, position, text, attempt = reading.step, reading.position, reading.text, reading.attempt
        if attempt:
            self._count("ran" if attempt.action.script else "wrote", position, self.open.change(attempt, changed))
            self._count("seen", position, () if attempt.action.plans else self.open.read(attempt, position))
        else:
            is_pointed = reading.speaker == "user" and len(squeeze(text)) <= LONG_MESSAGE
            how: How = "called" if is_pointed else "seen" if reading.speaker == "tool" else "said"
            self._count(how, position, excerpts(text, step, position))
        for action, call in reading.calls:
            is_shell = bool(action.script) and not any(one.is_a("patches") for one in action.commands)
            self._only_shell = is_shell and self._only_shell is not False
            if action.plans:  # the state tells the plan
                self._count("said", position, (), names(action.given))
            elif action.looks and len(action.reads) == 1 and not action.searches:  # the file is shown, not each read
                self._count("called", position, (), names(action.reads[0]))
            elif not action.script and (action.searches or action.changed):  # it is shown only with what came of it
                self._count("called", position, (), call.names)
            else:
                typed, code = _given(action)
                self._count("called", position, [call, *excerpts(typed, step, position, call)])
                self._count("ran", position, excerpts(code, step, position, call, start=len(typed)))

    def offer(
        self, now: int, aims: str, latest: str, visible: Container[str]
    ) -> tuple[dict[str, float], list[Observation]]:
        """Return a weight for each name that is not `visible` yet, and current lines that show the weightiest.

        Args:
            aims: The text that says where the work is going, such as the task and the plan.
            latest: The agent's latest words, and the step that it is on.
        """
        weights, shown = self._weights(now), dict[str, tuple[float, Observation]]()
        focus = Counter(
            {
                name: FOCUS["called"] * _fading(now, uses["called"])
                for name, uses in self._uses.items()
                if "called" in uses
            }
        )
        focus.update(dict.fromkeys(names(aims), FOCUS["aims"]))
        focus.update(dict.fromkeys(names(latest), FOCUS["latest"]))
        prospects = _prospects([file for file in self.open.files.values() if not file.is_removed], now, aims, latest)
        for file in heapq.nlargest(FILES_OFFERED, prospects, key=prospects.__getitem__):
            for line, if_edited in _chances(file, focus):
                chance = prospects[file] * if_edited * (SHELL_FACTOR if self._only_shell else 1)
                density = chance * len(line.names) / len(line.text)
                for name in line.names:
                    weights[name] = weights.get(name, 0) + chance
                    if name not in shown or density > shown[name][0]:
                        shown[name] = density, line
        for file, prospect in prospects.items():
            call, named = file.latest.call, frozenset(names(file.path))
            path = Observation("action", call.text, call.ref, call.position, named, file=file.path)
            for name in named:
                weights[name] = weights.get(name, 0) + prospect
                shown[name] = 0, call if file.latest.action.script and name in call.names else path
        # To see a name in the task is not to see the line of the file that holds it.
        wanted = {name for name, (density, _) in shown.items() if density and focus[name] >= FOCUS["aims"]}
        use = {name: weight for name, weight in weights.items() if name not in visible or name in wanted}
        offered = list[Observation]()
        for name in heapq.nlargest(
            SHELL_NAMES if self._only_shell else NAMES_OFFERED, use, key=lambda name: (use[name], name)
        ):
            offered += [shown[name][1]] if name in shown else self._lines(name)
        return use, offered

    def _lines(self, name: str) -> list[Observation]:
        """Return the current lines that show a name. What was only said is the last resort: the story tells that."""
        lines = {how: use.line for how, use in self._uses[name].items() if use.line and self.open.is_current(use.line)}
        return [line for how, line in lines.items() if how != "said" or len(lines) == 1]

    def _count(self, how: How, position: int, lines: Iterable[Observation], unshown: Iterable[str] = ()) -> None:
        """Count each name of one step once, and keep the line that shows it in the least room."""
        best: dict[str, Observation | None] = dict.fromkeys(unshown)
        for line in sorted(lines, key=lambda line: (line.kind == "action", len(line.names) / len(line.text))):
            best.update(dict.fromkeys(line.names, line))
        amount = 1 / (1 + len(best) / CROWD) if how == "seen" else 1
        for name, shown in best.items():
            use = self._uses.setdefault(name, {}).setdefault(how, _Use(0, position, None))
            use.amount, use.position, use.line = use.amount + amount, position, shown or use.line
        if len(self._uses) > 1.5 * NAMES_KEPT:
            weights = self._weights(position)
            kept = heapq.nlargest(NAMES_KEPT, weights, key=lambda name: (weights[name], name))
            self._uses = {name: self._uses[name] for name in kept}

    def _weights(self, now: int) -> dict[str, float]:
        weights = dict.fromkeys(self._uses, 0.0)
        for name, uses in self._uses.items():
            for how, use in uses.items():
                # The agent repeats itself, so its further uses add less than further sightings do.
                amount = use.amount if how == "seen" else math.sqrt(use.amount)
                weights[name] += STRENGTH[how] * amount * _fading(now, use)
        return weights


def _fading(now: int, use: _Use) -> float:
    return 1 / (1 + max(now - use.position, 0) / HALF_LIFE)


def _given(action: Action) -> tuple[str, str]:
    """Return a call's commands or arguments, and apart from them the code that it hands to an interpreter."""
    if not action.script:
        return action.given, ""
    typed = [one.source for one in action.commands if "\n" not in one.source]
    typed += [f"{name}={value}" for name, value in action.call.values() if value.isdigit()]  # such as a time limit
    code = (
        one.body or one.source for one in action.commands if one.is_a("interprets") and (one.body or "\n" in one.source)
    )
    return "\n".join(typed), "\n".join(code)


def _prospects(files: Sequence[OpenFile], now: int, aims: str, latest: str) -> dict[OpenFile, float]:
    """Return how likely each file is to be edited next. An agent tends to take them in the order of its aims."""
    places = {file: aims.find(file.name) for file in files}
    waiting = sorted((file for file in files if places[file] >= 0 and not file.is_changed), key=places.__getitem__)
    prospects = {}
    for file in files:
        age = now - file.latest.position
        chance = (1 if places[file] >= 0 else UNNAMED) / (1 + age / FILE_HALF_LIFE)
        chance *= CHANGED if file.latest.action.changed else 1
        chance += NEXT_NAMED / (1 + waiting.index(file)) if file in waiting else 0
        is_script = file.is_written and file.latest.action.script  # which is run, and seldom edited
        prospects[file] = chance + IN_HAND * (not is_script and (age <= 2 or file.name in latest))
    return prospects


def _chances(file: OpenFile, focus: Mapping[str, float]) -> Iterator[tuple[Observation, float]]:
    """Yield each line of a file, with the chance that it is needed if the file is edited."""
    lines = sorted(file.lines.values(), key=lambda line: (line.position, line.line))
    holders = Counter(name for line in lines for name in line.names if name in focus)
    near = {line: math.fsum(focus[name] / holders[name] for name in line.names if name in holders) for line in lines}
    for one, following in (*pairwise(lines), *pairwise(reversed(lines))):
        if near[one] and one.position == following.position:
            near[following] = max(near[following], near[one] * SPREAD ** abs(one.line - following.line))
    sizes = Counter(line.position for line in lines)  # a short stretch was read for a reason
    return ((line, near[line] + ANY_LINE / (1 + sizes[line.position] / CROWD)) for line in lines)
