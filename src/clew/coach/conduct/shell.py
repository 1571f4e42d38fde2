"""Splitting a shell script into the commands that it runs. It reads what agents write, and is no full parser."""

import re
from itertools import dropwhile, islice
from typing import NamedTuple

WORDS_READ = 400  # of one script, outside its here-documents

_HEREDOC = re.compile(r"""(?<!<)<<-? ?["']?([A-Za-z_]\w*)["']?""")
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)|(?P<end>[;|\n()]|&(?!>))|(?P<arrow>[\d&]?>>?&?)"""
    r"""|(?:[^\s;|&()>'"\\]|\\.|'[^']*+'?|"(?:[^"\\]|\\.)*+"?)++""",
    re.DOTALL,
)
_OPENER = re.compile(r"\w+=.*|do|then|else|if|while|until|!|\{|time|env|exec|nohup|xargs|timeout|\d+s?", re.DOTALL)


class Command(NamedTuple):
    words: list[str]  # from the program on, without quotes
    overwrites: list[str]
    appends: list[str]


def read_script(script: str) -> tuple[list[Command], str]:
    """Its commands, and the text of its here-documents."""
    code, documents = _without_documents(script)
    commands, arrow = [Command([], [], [])], ""
    for token in islice(_TOKEN.finditer(code.replace("\\\n", " ")), WORDS_READ):
        if token.lastgroup == "end":
            commands.append(Command([], [], []))
        elif token.lastgroup is None:
            word, last = _unquoted(token[0]), commands[-1]
            if not arrow:
                last.words.append(word)
            elif not arrow.endswith("&") and not word.startswith("/dev/"):
                (last.appends if ">>" in arrow else last.overwrites).append(word)
        arrow = token["arrow"] or ""
    bare = (command._replace(words=list(dropwhile(_OPENER.fullmatch, command.words))) for command in commands)
    return [command for command in bare if command.words], documents


def _without_documents(script: str) -> tuple[str, str]:
    code, documents, closing = [], [], None
    for line in script.splitlines():
        if closing is None:
            closing = opened[1] if (opened := _HEREDOC.search(line)) else None
            code.append(_HEREDOC.sub("", line))
        elif line.strip() == closing:
            closing = None
        else:
            documents.append(line)
    return "\n".join(code), "\n".join(documents)


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word
