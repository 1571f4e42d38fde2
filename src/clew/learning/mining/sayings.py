"""What the user put right, and what they said they want, where that may hold in another run."""

import re
from collections.abc import Iterator, Sequence

from clew.learning.finding import Finding
from clew.ledger.cues import cues
from clew.ledger.lasting import SHORT_MESSAGE, Firmness, as_rule, lasting
from clew.ledger.voices import evidence_in, own_words, own_words_in
from clew.lessons.lesson import Kind
from clew.library.entry import Source
from clew.trace.step import Step
from clew.words import sentences, terms

FEWEST_TERMS = 3  # of a correction that is not worded as a rule; with fewer, it leans on what came before
SUBJECT_WORDS = 10
QUESTION_READ = 400  # characters at the end of the agent's reply
_OBJECTS = re.compile(
    r"\s*(?:(?:no|nope|wrong|incorrect|not quite|actually|correction"
    r"|(?:that|this|you)(?:['’]s|['’]re| is| are| was) (?:wrong|incorrect|not (?:quite )?(?:right|correct|it)))"
    r"(?:\s*[,.:;!—–]+|\s-|(?= don['’]t| do not| never| use))\s*|不对[，。]?)+",
    re.IGNORECASE,
)
# Of the speaker's own case, or of something in view.
_OF_THE_MOMENT = cues(r"I|me|my|let's|it|this|these|that(?='s| is| one)|thanks?|thank you")
_POINTS = re.compile(r"\bth(?:is|ese)\b(?! (?:repo|project|codebase|team|company|machine)|.*:)", re.IGNORECASE)
# A coding agent hands on what the user typed in declining a call as that call's result.
_DECLINED = re.compile(r"\AThe user doesn't want to proceed.{0,300}?the user said:\s*(.+)", re.DOTALL)
# An agent that serves many people must not tell one of them about another.
_PERSONAL = cues(r"my (?:\w+ )?(?:name|number|e-?mail|address|code|id|account|card|birth\w*)|call me|I(?:'m| am)")
_WISHES = cues("I'd|I would|I need")  # mostly for once
_INVITES = cues("please (?:confirm|provide|let|tell|reply|specify)|let me know", "[?？]")
_PREDICATE = cues(
    r"(?<=\S )(?:(?:should|must|will|always|never) )*"
    r"(?:go(?:es)?|belongs?|is|are|lives?|uses?|needs?|gets?|takes?|runs?|means?|should|must)"
)
_ORDERS = cues(r"^(?:always|never|do|don't|use|run|put|send|keep|make|from|remember|when|if)")
_SPEAKERS = cues(r"^(?:we|you|I)")
_SORT_OF = re.compile(r"^(?:(?:the|all|any|every|our) )?(?:\w+ (?:about|regarding|concerning) )?", re.IGNORECASE)


def sayings(run: str, steps: Sequence[Step]) -> Iterator[Finding]:
    reply = None
    for step in steps:
        reply = step.text if step.role == "assistant" else reply
        declined = _DECLINED.match(step.text) if step.role == "tool" else None  # any tool could print that
        if declined or own_words(step):
            for rule, kind, notable in (
                _rules(f"No. {declined[1]}", "") if declined else _rules(evidence_in(step), reply)
            ):
                yield Finding(
                    kind=kind,
                    subject=f"said {' '.join(rule.casefold().split()).rstrip('.!')}",
                    trigger=f"the task involves {about}" if (about := subject_of(rule)) else "",
                    advice=rule[0].upper() + rule[1:] if rule.split()[0].replace("'", "").isalpha() else rule,
                    reason="The user corrected the agent so." if kind == "correction" else "The user said so.",
                    run=run,
                    sources=(Source(step.ref, rule),),
                    time=step.time,
                    notable=notable and not (declined and not _ORDERS.search(rule)),  # the rest is about that call
                    from_tool=bool(declined),
                )


def subject_of(rule: str) -> str:
    """What a statement is about: "lost cards", in "Messages about lost cards go to Ann". An order names none."""
    verb = None if _ORDERS.search(rule) or _SPEAKERS.search(rule) else _PREDICATE.search(rule)
    about = _SORT_OF.sub("", rule[: verb.start()]).strip(" ,") if verb else ""
    return about if terms(about) and len(about.split()) <= SUBJECT_WORDS else ""


def _rules(message: str, reply: str | None) -> Iterator[tuple[str, Kind, bool]]:
    """Each with its kind, and whether it is plainly meant to last. `reply` is what the agent said before it."""
    objection = _OBJECTS.match(message) if reply is not None else None
    said = message[objection.end() :] if objection else message
    answers = _INVITES.search((reply or "")[-QUESTION_READ:])  # so that a wish is for this case alone
    kind: Kind = "correction" if objection else "preference"
    firm = {sentence: firmness for sentence, firmness in lasting(said) if firmness >= Firmness.LIKELY}
    if objection and len(message) <= SHORT_MESSAGE:
        firm = dict.fromkeys(sentences(own_words_in(said))[:1], Firmness.REMARK) | firm
    for sentence, firmness in firm.items():
        rule = as_rule(sentence)
        if not rule or _PERSONAL.search(rule) or _POINTS.search(rule):
            continue
        if firmness is Firmness.SURE and not (answers and _OF_THE_MOMENT.search(rule)):
            yield rule, kind, not _WISHES.search(rule)
        elif len(terms(rule)) >= FEWEST_TERMS and not _OF_THE_MOMENT.search(rule) and (objection or not answers):
            yield rule, kind, bool(objection and (firmness or subject_of(rule)))
