"""What the agent said, by weight, relevance and age; then the working set; then the rest of what it said."""

import math
from collections.abc import Iterable, Iterator

from clew.ledger.observation import Observation
from clew.window.policies.working_set import working_set
from clew.window.policy import Choice, Scene
from clew.words import terms

FOCUS = 2000  # characters from the start of the task and from the end of the recent steps
LEAST_PROSE = 4000  # characters that prose may have in any ledger: in a small one, the story matters most
TRIVIAL = 0.3  # the score under which a passage is shown only if all the prose fits
NEAREST = 20  # passages nearest in meaning, whose steps count as bearing on the latest ones
NOTABLE = 0.9  # the score of a passage that is shown beyond the prose's share
MOST_PROSE = 0.88  # of the room, even then
REPEATS = 0.75  # share of a passage's terms that, if a shown passage of another step has them, make it a repetition
FEWEST_TERMS = 4  # that can be told to be a repetition
USUAL_LENGTH = 120  # characters of a passage; a longer one must say more
OVERHEAD = 8  # characters that the ledger adds to a passage, on average
FRESH, FRESH_WEIGHT = 35, 1.2  # steps, and what is added: no answer sums up the work in hand yet
FAILURE_WEIGHT = 0.5  # beside prose, which usually says in fewer words what a failure taught


class Ranked:
    def rank(self, scene: Scene) -> Iterable[Choice]:
        unshown, ranked = dict(scene.use), _ranked(scene)
        room = max(scene.settings.prose_share * scene.room, min(LEAST_PROSE, MOST_PROSE * scene.room))
        fits = sum(len(choice.observation.text) + OVERHEAD for choice in ranked) <= room
        prose = iter(ranked) if fits else _unrepeated(choice for choice in ranked if choice.score > TRIVIAL)
        shown: set[Observation] = set()
        spent, waiting = 0, []
        for choice in prose:
            if spent > room and choice.score <= NOTABLE * _freshness(scene.position - choice.observation.position):
                waiting.append(choice)  # being recent is no reason to take the working set's room
                if choice.score <= NOTABLE:
                    break
                continue
            yield choice
            for item in set(choice.observation.with_leads) - shown:
                shown.add(item)
                spent += len(item.text) + OVERHEAD
                for name in item.names:
                    unshown.pop(name, None)
            if spent > max(room, MOST_PROSE * scene.room):
                break
        yield from working_set(scene, unshown)
        yield from waiting
        yield from prose


def _ranked(scene: Scene) -> list[Choice]:
    focus = {"the task": set(terms(scene.task[:FOCUS])), "the latest steps": set(terms(scene.recent[-FOCUS:]))}
    near = {item.ref: score / scene.nearest[0][1] for item, score in reversed(scene.nearest[:NEAREST]) if score > 0}
    choices = [_judge(item, focus, near.get(item.ref, 0), scene) for item in scene.observations if item.terms]
    return sorted(choices, key=lambda choice: -choice.score)


def _unrepeated(choices: Iterable[Choice]) -> Iterator[Choice]:
    shown: list[Observation] = []
    for choice in choices:
        item = choice.observation
        least = REPEATS * len(item.terms) if len(item.terms) >= FEWEST_TERMS else math.inf
        if all(other.ref == item.ref or len(item.terms & other.terms) < least for other in shown):
            shown.append(item)
            yield choice


def _judge(item: Observation, focus: dict[str, set[str]], nearness: float, scene: Scene) -> Choice:
    rarities = {term: scene.rarity(term) for term in item.terms}
    whole = math.fsum(rarities.values())
    bearing = {name: math.fsum(rarities[term] for term in item.terms & words) / whole for name, words in focus.items()}
    bearing["the latest steps"] = max(bearing["the latest steps"], nearness / 2)
    age = scene.position - item.position
    weight = item.weight * (FAILURE_WEIGHT if item.kind == "failure" else 1)
    weight *= (USUAL_LENGTH / max(len(item.text), USUAL_LENGTH / 2)) ** 0.2
    weight *= _freshness(age)
    score = weight * (1 + sum(bearing.values()) / 2) / math.sqrt(1 + 3 * age / scene.settings.half_life)
    reasons = [f"bears on {name}" for name, share in bearing.items() if share > 0.3]
    return Choice(item, score, ", ".join([*reasons, f"{age} steps old"]))


def _freshness(age: int) -> float:
    return 1 + FRESH_WEIGHT / (1 + (age / FRESH) ** 2)


policy = Ranked()
