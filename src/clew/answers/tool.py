"""`ask` as a tool for a model."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from clew.answers.answer import Answer
from clew.curation.toolbox import Tool
from clew.llm.prompts import read_prompt
from clew.words import clip, quote

ANSWER_LENGTH = 2400  # characters; the refs open the rest


class _Ask(Struct):
    question: Annotated[str, Meta(description="One question, in a sentence that makes sense on its own.")]


def asking_tool(ask: Callable[[str], Answer]) -> Tool:
    return Tool("memory_ask", read_prompt(__package__, "ask_tool"), _Ask, lambda given: _told(ask(given.question)))


def _told(answer: Answer) -> str:
    if not answer.covered:
        return answer.text
    rows = [
        answer.notice and f"No model's answer was used: {answer.notice}",
        "" if answer.confident else "Nothing in memory surely answers that. The best evidence:",
        quote(clip(answer.text, ANSWER_LENGTH)),
        "From " + ", ".join(f"[{ref}]" for ref in answer.refs) if answer.refs else "",
    ]
    return "\n".join(filter(None, rows))
