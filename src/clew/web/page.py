"""What a page is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Query(dict[str, str]):
    """The fields of an address or a form. One that is missing is empty."""

    def __missing__(self, name: str) -> str:
        return ""

    def number(self, name: str, otherwise: int = 1) -> int:
        text = self[name].strip()
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else otherwise


class Page(NamedTuple):
    template: str
    values: Mapping[str, Any]
    status: int = 200
    version: str = ""  # if it has one, the page follows changes, and is sent again once this differs


class Onward(NamedTuple):
    """Go to another page."""

    address: str


class Paged(NamedTuple, Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    number: int
    pages: int
    total: int


def paged(items: Sequence[T], number: int, size: int) -> Paged[T]:
    pages = max(-(-len(items) // size), 1)
    number = min(max(number, 1), pages)
    return Paged(items[(number - 1) * size : number * size], number, pages, len(items))
