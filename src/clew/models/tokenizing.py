"""A tokenizer from its file, under tokenizers 1.0 or the 0.x that transformers requires."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers


def open_tokenizer(path: Path, tokens: int) -> Callable[..., Any]:
    """It encodes one text or a pair, cut to so many tokens."""
    tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
    if not hasattr(tokenizer, "compile"):
        tokenizer.no_padding()
        tokenizer.enable_truncation(tokens)
        return lambda *texts: tokenizer.encode(*texts)
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(tokens)
    compiled = tokenizer.compile()
    return lambda *texts: compiled.encode(list(texts) if texts[1:] else texts[0])
