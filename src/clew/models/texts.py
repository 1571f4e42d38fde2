"""What is done to a text before a model reads it."""

import re
from typing import NamedTuple

from clew.words import encodable

LONGEST_TEXT = 4000  # characters; ample for the tokens that are read, and a megabyte is not tokenised in vain


class Prefixes(NamedTuple):
    query: str = ""
    passage: str = ""


def usual_prefixes(model: str) -> Prefixes:
    """The e5 models were trained with prefixes, and say so only in prose."""
    is_e5 = re.search(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)", model, re.IGNORECASE)
    return Prefixes("query: ", "passage: ") if is_e5 else Prefixes()


def fit_for_a_model(text: str) -> str:
    """Bounded, and without the lone surrogates that JSON allows and UTF-8 does not."""
    return encodable(text[:LONGEST_TEXT])
