"""The lines of files, calls and results that show most of what the agent is likely to need, for their length."""

import heapq
import math
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import repeat

from clew.ledger.observation import Observation
from clew.window.policy import Choice, Scene
from clew.words import clip

LINE_OVERHEAD, REF_OVERHEAD = 5, 18  # characters that the ledger adds around a line, and for citing a step
LEAST_WORTH = 0.0002  # use shown for each character; a line under this costs more than it is likely to save
Heading = Observation | str  # a call, or a file's path


def working_set(scene: Scene, unshown: dict[str, float]) -> Iterator[Choice]:
    """Greedy cover: each next line shows the most use for its length. A stale worth is corrected when it surfaces."""
    items, cited = [item for item in scene.observations if not item.terms], set[Heading]()
    named = [item.names | item.action.names if item.action and not item.file else item.names for item in items]
    beside = defaultdict[Heading, list[int]](list)
    for i, item in enumerate(items):
        beside[_heading(item)].append(i)

    def worth(i: int) -> float:
        return math.fsum(map(unshown.get, named[i], repeat(0.0))) / shown_length(items[i], cited)

    queue = [(-worth(i), -i) for i in range(len(items))]
    heapq.heapify(queue)
    while queue:
        i = -heapq.heappop(queue)[1]
        if not (score := worth(i)):
            continue
        if queue and score < -queue[0][0]:
            heapq.heappush(queue, (-score, -i))
            continue
        if score < LEAST_WORTH:
            return
        shows = sorted(unshown.keys() & named[i], key=lambda name: (-unshown[name], name))
        for name in shows:
            del unshown[name]
        yield Choice(items[i], 100 * score, f"in use: {clip(', '.join(shows[:3]), 80)}")
        if (heading := _heading(items[i])) not in cited:
            cited.add(heading)
            for other in beside[heading]:  # their heading is paid for now, so they are worth more
                heapq.heappush(queue, (-worth(other), -other))


def shown_length(item: Observation, cited: Container[Heading]) -> int:
    """Return about how many characters an observation adds to a ledger that has these headings."""
    heading = _heading(item)
    above = 0 if heading in cited else REF_OVERHEAD + len(item.file or (item.action.text if item.action else ""))
    if not item.file:
        return above + len(item.text) + LINE_OVERHEAD
    return above + LINE_OVERHEAD + sum(len(one.text) for one in item.with_leads if one.kind == "excerpt")


def _heading(item: Observation) -> Heading:
    return item.file or item.action or item
