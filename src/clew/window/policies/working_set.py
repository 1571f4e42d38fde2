"""The lines of calls and results that show most of what the agent has in use, for their length."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import repeat

from clew.ledger.observation import Observation
from clew.window.policy import Choice, Scene
from clew.words import clip

LINE_OVERHEAD, REF_OVERHEAD = 5, 18  # characters that the ledger adds around a line, and for citing a step
LEAST_WORTH = 0.00015  # use shown for each character; a line under this costs more than it is likely to save
LIKE_CALLS = 2  # that differ only in line numbers, as when a file is read piece by piece; more tell nothing new
_LINE_RANGE = re.compile(r"(?<![\w/.-])\d+,\d+|(?<=offset=)\d+|(?<=limit=)\d+")


def working_set(scene: Scene, unshown: dict[str, float]) -> Iterator[Choice]:
    """Greedy cover: each next line shows the most use for its length. A stale worth is corrected when it surfaces."""
    cited: set[Observation | str] = set()
    likes = Counter[str]()
    paths = {item.file: item.names for item in scene.observations if item.file and item.kind == "action"}
    named = {item: item.names | (paths.get(item.file, frozenset()) if item.file else item.action.names if item.action else frozenset()) for item in scene.observations}

    def worth(item: Observation) -> float:
        return math.fsum(map(unshown.get, named[item], repeat(0.0))) / shown_length(item, cited)

    beside: dict[Observation | None, list[int]] = {}
    for i, item in enumerate(scene.observations):
        beside.setdefault(item.file or item.action, []).append(i)
    queue = [(-worth(item), -i) for i, item in enumerate(scene.observations) if not item.terms]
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
        if (action := item.file or item.action or item) not in cited:
            cited.add(action)
            for i in beside.get(action, ()):  # their call is paid for now, so they are worth more
                heapq.heappush(queue, (-worth(scene.observations[i]), -i))


def shown_length(item: Observation, cited: set[Observation]) -> int:
    if item.file:
        own = sum(len(one.text) + LINE_OVERHEAD for one in item.with_leads if one.kind == "excerpt") or 1
        return own + (0 if item.file in cited else len(item.file) + REF_OVERHEAD)
    if item.action is None:
        return len(item.text) + LINE_OVERHEAD + REF_OVERHEAD
    return len(item.text) + LINE_OVERHEAD + (0 if item.action in cited else len(item.action.text) + REF_OVERHEAD)
