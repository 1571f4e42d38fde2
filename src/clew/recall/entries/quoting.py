"""What is shown of an entry: its best passage, and as many of the next best as make a short answer."""

from itertools import groupby

from clew.recall.entries.passages import Passage
from clew.recall.entries.question import Question
from clew.recall.entries.ranking import Candidate
from clew.recall.entries.siblings import is_sibling

LENGTH = 900  # characters; at 500, one answer in fifteen more was just outside the quotation
BEHIND = 6.0  # log odds under the best, beyond which a passage adds only noise


def quoted(question: Question, ranked: list[Candidate]) -> list[Candidate]:
    """Of one entry's candidates. A superseded fact is never mixed with a current one."""
    best = ranked[0]
    chosen, said = [best], set(best.order)
    for candidate in ranked[1:]:
        if candidate.odds < best.odds - BEHIND:
            break
        adds = not said.issuperset(candidate.order) and candidate.passage.former == best.passage.former
        fits = adds and len(shown([*chosen, candidate])) <= LENGTH
        if fits and not (candidate.held < best.held and is_sibling(question, candidate)):
            chosen.append(candidate)
            said.update(candidate.order)
    return chosen


def shown(chosen: list[Candidate]) -> str:
    sections = groupby((candidate.passage for candidate in chosen), lambda passage: passage.heading)
    return "\n".join(_section(heading, list(passages)) for heading, passages in sections)


def _section(heading: str, passages: list[Passage]) -> str:
    texts = [passage.text for passage in sorted(passages)]
    text = texts[0].removeprefix("- ") if len(texts) == 1 and "\n" not in texts[0] else "\n".join(texts)
    heading = heading.rpartition(" › ")[2]
    return f"{heading}: {text}" if heading else text
