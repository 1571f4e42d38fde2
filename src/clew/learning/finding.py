"""What one run showed, before it is merged with what others did."""

from msgspec import Struct

from clew.lessons.lesson import Kind
from clew.library.entry import Source


class Finding(Struct, frozen=True, omit_defaults=True, kw_only=True):
    kind: Kind
    subject: str  # equal for two that surely teach the same
    trigger: str  # the situation, as it reads after "When"; empty if it always holds
    advice: str  # a tool's words go on lines that start with ">"
    reason: str
    run: str
    sources: tuple[Source, ...]  # the steps that show it, each with a line
    time: str = ""  # of the first of those steps
    topics: tuple[str, ...] = ()  # words that mark the run's task
    project: str = ""  # that the run worked in, where that bears on the advice
    form: str = ""  # equal for two whose advice differs only in its examples; empty if it has none
    notable: bool = False  # it is worth a person's eye though no other run bears it out
    local: bool = False  # what it advises could not be run somewhere else
    by_model: bool = False
    from_tool: bool = False  # its substance came from a tool's output, so it counts towards no bar
