"""The cue that stops a call. It speaks every time, and only for a check that this user has adopted."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

from clew.coach.cue import Advice, Intent, Situation
from clew.lessons.stock import Stock, seen
from clew.trace.records import Reminder
from clew.trace.store import Store
from clew.trace.users import OWNERS, Scope
from clew.words import clip

if TYPE_CHECKING:
    from clew.lessons.lesson import Lesson

ENFORCED = "enforced"
ADVICE_LENGTH = 2000  # characters, which every agent's hooks pass on whole
_STOPPED = "This call was not made. A check stops it, however often it is tried."
logger = logging.getLogger("clew")


def adoption(store: Store, lesson: "Lesson") -> str:
    """What a person agrees to: that in this store, these calls are stopped with these words."""
    return msgspec.json.encode(["check", ascii(str(store.main.resolve())), lesson.check, lesson.wording]).decode()


class Enforcer:
    """One serves all of a store's runs."""

    name = ENFORCED

    def __init__(self, store: Store, stock: Stock, is_trusted: Callable[[str], bool]) -> None:
        self._store, self._stock, self._is_trusted = store, stock, is_trusted
        self._has_looked = False
        self._unadopted: set[str] = set()

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        return self.objection(intent, situation.scope)

    def after(self, situation: Situation) -> Iterable[Advice]:
        return ()

    def judge(self, situation: Situation, reminder: Reminder) -> None:
        """A call that was never made proves nobody right."""

    def objection(self, intent: Intent, scope: Scope = OWNERS) -> Advice | None:
        for lesson in self._lessons() if intent.moves else ():
            if lesson.check and lesson.status == "active":
                from clew.coach.checks.matching import meets

                if any(meets(move.call, lesson.check) for move in intent.moves) and self._is_adopted(lesson):
                    if not seen([lesson], scope):  # it holds for everyone, though its words are the owner's
                        return Advice(lesson.ref, _STOPPED, [], forced=True)
                    return Advice(lesson.ref, _text(lesson), [lesson.ref], forced=True)
        return None

    def _lessons(self) -> "Sequence[Lesson]":
        """The first look waits for a writer, since there is no earlier one to go by."""
        if self._has_looked:
            return self._stock.lately()
        try:
            return self._stock.active()
        except Exception as error:  # memory never breaks its host
            logger.warning("the lessons could not be read, so no check is enforced: %s", error)
            return []
        finally:
            self._has_looked = True

    def _is_adopted(self, lesson: "Lesson") -> bool:
        if self._is_trusted(agreed := adoption(self._store, lesson)):
            return True
        if agreed not in self._unadopted:
            self._unadopted.add(agreed)
            mend = f"`clew promote {lesson.ref} --to check` adopts it"
            logger.warning("a check let a call pass, as it is new here or its lesson has changed; %s", mend)
        return False


def _text(lesson: "Lesson") -> str:
    rule = f"This call was not made. The user enforces a check that stops any call {lesson.check}"
    return f"{rule}, however often it is tried ({lesson.ref}).\n{clip(lesson.told, ADVICE_LENGTH)}"
