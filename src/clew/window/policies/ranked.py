"""What the agent concluded, by relevance, kind and age; then the lines that show most of what it has in use."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import repeat, takewhile

from clew.ledger.observation import Observation
from clew.window.policy import Choice, Scene
from clew.words import clip, terms

FOCUS = 2000  # characters from the start of the task and from the end of the recent steps
LINE_OVERHEAD, REF_OVERHEAD = 5, 18  # characters that the ledger adds around a line, and for citing a step
LEAST_WORTH = 0.00015  # use shown for each character; a line under this costs more than it is likely to save
NOTABLE = 1.5  # the score of a statement that earns a place beyond the prose's share
NEAREST = 20  # passages nearest in meaning, whose steps count as bearing on the latest ones
REPEATS = 0.7  # share of a statement's terms that, if already shown, make it a repetition
LIKE_CALLS = 2  # that differ only in line numbers, as when a file is read piece by piece; more tell nothing new
_LINE_RANGE = re.compile(r"(?<![\w/.-])\d+,\d+|(?<=offset=)\d+|(?<=limit=)\d+")


class Ranked:
    def rank(self, scene: Scene) -> Iterable[Choice]:
        unshown = dict(scene.use)
        conclusions = _conclusions(scene)
        spent = 0
        for choice in conclusions:
            yield choice
            for name in choice.observation.names:
                unshown.pop(name, None)
            spent += _length(choice.observation, set())
            if spent > scene.settings.prose_share * scene.room:
                break
        yield from _working_set(scene, unshown)
        yield from takewhile(lambda choice: choice.score > NOTABLE, conclusions)


def _conclusions(scene: Scene) -> Iterator[Choice]:
    focus = {"the task": set(terms(scene.task[:FOCUS])), "the latest steps": set(terms(scene.recent[-FOCUS:]))}
    near = {item.ref: score / scene.nearest[0][1] for item, score in reversed(scene.nearest[:NEAREST]) if score > 0}
    choices = [_judge(item, focus, near.get(item.ref, 0), scene) for item in scene.observations if item.terms]
    shown: list[frozenset[str]] = []
    for choice in sorted(choices, key=lambda choice: -choice.score):
        about = choice.observation.terms
        if all(len(about & other) < REPEATS * len(about) for other in shown):
            shown.append(about)
            yield choice


def _judge(item: Observation, focus: dict[str, set[str]], nearness: float, scene: Scene) -> Choice:
    rarities = {term: scene.rarity(term) for term in item.terms}
    whole = math.fsum(rarities.values())
    bearing = {name: math.fsum(rarities[term] for term in item.terms & words) / whole for name, words in focus.items()}
    bearing["the latest steps"] = max(bearing["the latest steps"], nearness / 2)
    use = min(math.fsum(scene.use.get(name, 0) for name in item.names), 2) / 4
    age = scene.position - item.position
    score = item.weight * (0.5 + sum(bearing.values()) + use) / math.sqrt(1 + 3 * age / scene.settings.half_life)
    reasons = [f"bears on {name}" for name, share in bearing.items() if share > 0.3]
    reasons += ["firmly stated"] if item.weight > NOTABLE else []
    return Choice(item, score, ", ".join([*reasons, f"{age} steps old"]))


def _working_set(scene: Scene, unshown: dict[str, float]) -> Iterator[Choice]:
    """Greedy cover: each next line shows the most use for its length. A stale worth is corrected when it surfaces."""
    cited: set[Observation] = set()
    likes = Counter[str]()

    named = {item: item.names | item.action.names if item.action else item.names for item in scene.observations}

    def worth(item: Observation) -> float:
        return math.fsum(map(unshown.get, named[item], repeat(0.0))) / _length(item, cited)

    beside: dict[Observation | None, list[int]] = {}
    for i, item in enumerate(scene.observations):
        beside.setdefault(item.action, []).append(i)
    queue = [(-worth(item), -i) for i, item in enumerate(scene.observations)]
    heapq.heapify(queue)
    while queue:
        _, place = heapq.heappop(queue)
        item = scene.observations[-place]
        if not (score := worth(item)):
            continue
        if queue and score < -queue[0][0]:
            heapq.heappush(queue, (-score, place))
            continue
        if score < LEAST_WORTH:
            return
        if item.kind == "action" and item not in cited:
            likes[form := _LINE_RANGE.sub("", item.text)] += 1
            if likes[form] > LIKE_CALLS:
                continue
        shows = sorted(unshown.keys() & named[item], key=lambda name: (-unshown[name], name))
        for name in shows:
            del unshown[name]
        yield Choice(item, 100 * score, f"in use: {clip(', '.join(shows[:3]), 80)}")
        if (action := item.action or item) not in cited:
            cited.add(action)
            for i in beside.get(action, ()):  # their call is paid for now, so they are worth more
                heapq.heappush(queue, (-worth(scene.observations[i]), -i))


def _length(item: Observation, cited: set[Observation]) -> int:
    if item.action is None:
        return len(item.text) + LINE_OVERHEAD + REF_OVERHEAD
    return len(item.text) + LINE_OVERHEAD + (0 if item.action in cited else len(item.action.text) + REF_OVERHEAD)


policy = Ranked()
