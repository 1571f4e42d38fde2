"""What `ask` returns."""

from msgspec import Struct

EXACT, EQUIVALENT, DIRECT, ONE_CALL, AGENT = range(5)
TIERS = ("exact cache", "equivalent question", "no model", "one model call", "agent loop")
NOT_IN_MEMORY = "That is not in memory."


class Answer(Struct, frozen=True):
    text: str
    tier: int  # 0 the exact cache, 1 an equivalent question's answer, 2 no model, 3 one call, 4 an agent loop
    refs: tuple[str, ...] = ()  # the entries and steps that it rests on
    covered: bool = True  # False if it is not in memory
    confident: bool = True  # False if it is only the best evidence
    notice: str = ""  # why a model's answer was not used
