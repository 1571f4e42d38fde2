"""Why a hit ranks where it does, in a person's words."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

Why = tuple[tuple[str, float], ...]  # each cause with the log odds that it adds, the weightiest first
NAMED: Why = (("the query names it", 1.0),)
LEAST = 0.05  # log odds; less moves nothing
_CAUSES = {
    r"words|held|coverage|own|pairs": "its words",
    r"meaning|closeness|near": "its meaning",
    r"\w+[+-]\d|\w+_(answered|region)|held_nearby": "the steps around it",
    r"\w+_run": "the rest of its run",
    r"in_entry|entry_near": "the rest of its entry",
    r"\w+_period|says_when": "its date",
    r"other_speaker": "its speaker",
    r"kind_\w+|length|question": "its kind and length",
    r"news|wrong_form|wording": "how well it answers",
    r"standing": "its standing and links",
    r"odds": "the first ranking",
    r"logit": "the reranker",
}


def explained(features: Mapping[str, float], weights: Mapping[str, float]) -> Why:
    causes: defaultdict[str, float] = defaultdict(float)
    for name in sorted(features.keys() & weights.keys()):
        if cause := _cause(name):
            causes[cause] += features[name] * weights[name]
    weighty = ((cause, round(odds, 2)) for cause, odds in causes.items() if abs(odds) >= LEAST)
    return tuple(sorted(weighty, key=lambda pair: -abs(pair[1])))


@cache
def _cause(feature: str) -> str | None:
    return next((cause for names, cause in _CAUSES.items() if re.fullmatch(names, feature)), None)
