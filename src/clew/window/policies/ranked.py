"""What the agent said, by weight, relevance and age; then the working set; then the rest of what it said."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable

from clew.ledger.observation import Observation
from clew.window.policies.working_set import shown_length, working_set
from clew.window.policy import Choice, Scene
from clew.words import terms

FOCUS = 2000  # characters from the start of the task and from the end of the recent steps
LEAST_PROSE = 4000  # characters that prose may have in any ledger: in a small one, the story matters most
TRIVIAL = 0.3  # the score under which a passage is shown only if all the prose fits
NEAREST = 20  # passages nearest in meaning, whose steps count as bearing on the latest ones
REPEATS = 0.8  # share of a passage's terms that, if a later passage has them, make it a repetition
REPEATED_WEIGHT = 0.15
COMPARED = 8  # passages for each term, which bounds the cost of finding repetitions
FAILURE_WEIGHT = 0.6  # beside prose, which usually says in fewer words what a failure taught


class Ranked:
    def rank(self, scene: Scene) -> Iterable[Choice]:
        unshown, ranked = dict(scene.use), _prose(scene)
        room = max(scene.settings.prose_share * scene.room, min(LEAST_PROSE, 0.9 * scene.room))
        fits = sum(shown_length(choice.observation, set()) for choice in ranked) <= room
        prose = (choice for choice in ranked if fits or choice.score > TRIVIAL)
        shown: set[Observation] = set()
        for choice in prose:
            yield choice
            for item in set(choice.observation.with_leads) - shown:
                shown.add(item)
                room -= shown_length(item, set())
                for name in item.names:
                    unshown.pop(name, None)
            if room < 0:
                break
        yield from working_set(scene, unshown)
        yield from prose


def _prose(scene: Scene) -> list[Choice]:
    focus = {"the task": set(terms(scene.task[:FOCUS])), "the latest steps": set(terms(scene.recent[-FOCUS:]))}
    near = {item.ref: score / scene.nearest[0][1] for item, score in reversed(scene.nearest[:NEAREST]) if score > 0}
    choices = [_judge(item, focus, near.get(item.ref, 0), scene) for item in scene.observations if item.terms]
    # Of two passages that say the same, the later is the one that still holds. The earlier counts for little.
    later: defaultdict[str, list[Observation]] = defaultdict(list)  # by their rarest terms
    for i, (item, score, why) in reversed(list(enumerate(choices))):
        others = (other for term in item.terms for other in later[term][-COMPARED:] if other.ref != item.ref)
        if any(len(item.terms & other.terms) >= REPEATS * len(item.terms) for other in others):
            choices[i] = Choice(item, score * REPEATED_WEIGHT, f"{why}, said again later")
        else:
            for term in heapq.nlargest(3, sorted(item.terms), key=scene.rarity):
                later[term].append(item)
    return sorted(choices, key=lambda choice: -choice.score)


def _judge(item: Observation, focus: dict[str, set[str]], nearness: float, scene: Scene) -> Choice:
    rarities = {term: scene.rarity(term) for term in item.terms}
    whole = math.fsum(rarities.values())
    bearing = {name: math.fsum(rarities[term] for term in item.terms & words) / whole for name, words in focus.items()}
    bearing["the latest steps"] = max(bearing["the latest steps"], nearness / 2)
    age = scene.position - item.position
    weight = item.weight * (FAILURE_WEIGHT if item.kind == "failure" else 1)
    score = weight * (1 + sum(bearing.values()) / 2) / math.sqrt(1 + 3 * age / scene.settings.half_life)
    reasons = [f"bears on {name}" for name, share in bearing.items() if share > 0.3]
    return Choice(item, score, ", ".join([*reasons, f"{age} steps old"]))


policy = Ranked()
