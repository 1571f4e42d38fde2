"""What is asked, and of whom."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from clew.llm.budget import Budget
from clew.llm.endpoint import Endpoint
from clew.trace.store import Store

if TYPE_CHECKING:
    from pydantic_ai.models import Model

T = TypeVar("T")


@dataclass(frozen=True)
class Job(Generic[T]):
    purpose: str
    instructions: str
    prompt: str
    output: type[T]
    check: Callable[[T], object] | None
    seconds: float
    max_tokens: int
    turns: int
    tools: Sequence[dict[str, Any]] = ()
    dispatch: Callable[[str, dict[str, Any]], str] | None = None
    until: Future[None] | None = None  # once it is done, the request is given up
    user: str = ""  # for whom it is done; empty for the owner


@dataclass
class Route:
    """What the calls to one model share."""

    name: str
    target: "Endpoint | Model"
    store: Store
    budget: Budget
    plain: bool = False  # learnt: the server takes a request only without a response format and a temperature
