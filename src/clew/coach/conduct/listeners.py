"""Telling cues what a `Conduct` has taken in."""

from collections.abc import Callable
from typing import Generic, ParamSpec
from weakref import WeakMethod

P = ParamSpec("P")


class Listeners(Generic[P]):
    """Methods, held weakly. Each cue holds the conduct, and a cycle would keep a run's steps after it is let go."""

    def __init__(self) -> None:
        self._methods: list[WeakMethod[Callable[P, None]]] = []

    def add(self, method: Callable[P, None]) -> None:
        self._methods.append(WeakMethod(method))

    def tell(self, *arguments: P.args, **named: P.kwargs) -> None:
        for held in self._methods:
            if method := held():
                method(*arguments, **named)
