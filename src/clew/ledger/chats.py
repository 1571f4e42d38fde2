"""Is this a conversation? For a file that would be shared, and for lines that a user has pasted.

In doubt it is one: a note that stays private can be shared later, but no leak can be undone.
"""

import re
from collections import Counter
from itertools import groupby, pairwise

from clew.ledger.english import any_of

_PEOPLE = (
    "user|human|you|me|prompt|customer|usuario|utilisateur|vous|benutzer|nutzer|du|пользователь|用户|ユーザー|사용자"
)
_AGENTS = (
    "assistant|agent|ai|bot|(?!(?-i:Model): )model|response|reply|chatgpt|gpt|claude|gemini|copilot|cursor|codex"
    "|cascade|deepseek|grok|qwen|llama|mistral"
    "|asistente|assistent|assistente|ассистент|助手|アシスタント|어시스턴트"
)
_MARKUP = r"(?:[^\w\n]|_){0,12}"  # of a heading, a quote, a tag or an emphasis; or an emoji
_TIME = r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4},?[ T])?\d\d?:\d\d(?::\d\d)?(?:\s?[ap]m|Z)?"
_REMARK = r"(?:[ \t]*[(\[][^\n)\]]{0,80}[)\]]|[-—·@ \t]{0,8}" + _TIME + r"|[ -]?\d[\w.]{0,5})?"
# A role that opens a line, and either stands alone on it or ends in a colon or a bracket.
_ROLE = re.compile(
    rf"^{_MARKUP}(?:{_TIME}{_MARKUP}|\d+\. {_MARKUP}|im_start\|>)?(?:(?P<person>{_PEOPLE})|{_AGENTS})"
    rf"(?: said| wrote| message)?[*_]{{0,4}}{_REMARK}(?:[*_]{{0,4}}[ \t]?[:：>\]]|{_MARKUP}$)",
    re.IGNORECASE | re.MULTILINE,
)
_NAME = r"[^\W\d_][\w.-]{0,24}(?: [\w.-]{1,24}){0,2}"
_SPEAKER = re.compile(  # anyone's name before a colon, in brackets, beside a time, or as a heading
    rf"^(?P<timed>{_MARKUP}{_TIME})?(?:(?P<heading>#+ )|{_MARKUP})(?P<name>{_NAME})"
    rf"(?:[*_]{{0,4}}(?:[:：>]|\*\*$)|[*_ \t(\[]{{1,8}}(?P<then>{_TIME})|(?(heading)$|(?!)))",
    re.IGNORECASE | re.MULTILINE,
)
_TURN = re.compile(
    r"[ \t]*\**(@?[^\W\d][\w.-]{0,20}(?: [A-Z]\w{0,20})?)(?: \([^)\n]{1,30}\))?\**:\** \S"
)  # on one line
_TALK = re.compile(r"[?？]|\b(?:I|[Yy]ou|[Ww]e|[Pp]lease|[Tt]hanks)\b")
_SMALL_TALK = any_of(r"I|you|me|hey|hi|ok|okay|sure|thanks|yes|yeah|yep|got it|will do", r"\?")
_TERMINAL = re.compile(r"^(?:[>›❯]|>>>) \S.*\n(?:.*\n){0,20}?[⏺●•✦] \S", re.MULTILINE)
_BANNER = re.compile(r"(?im)^(?:#+ .{0,30}\bchat (?:started|log|export)\b|<!-- .{0,20}SpecStory|GitHub Copilot: )")
_FILE_NAME = re.compile(r"(?:chat|conversation|input)[-_. ]?(?:history|log|export|transcript)", re.IGNORECASE)
_FENCED = re.compile(r"^(```|~~~).*\n(?:(?!\1).*\n)*\1", re.MULTILINE)
LEAST_TURNS = 4  # between speakers whose names say nothing
MOST_SPEAKERS = 6  # more labels than that are a form's fields


def is_chat_log(text: str, file_name: str = "") -> bool:
    """Return whether a text records a conversation, with any tool or between people."""
    prose = _FENCED.sub("", text)  # a note may show a sample of one
    prose = prose if prose.strip() else text
    if _FILE_NAME.search(file_name) or _BANNER.search(prose) or _TERMINAL.search(prose):
        return True
    is_person = (bool(found["person"]) for found in _ROLE.finditer(prose))
    return (True, False) in pairwise(is_person) or _takes_turns(prose)


def opening_speakers(text: str) -> list[str]:
    """Return who takes turns from a text's first line on; nobody for the labels of a list, such as "Style: ..."."""
    rows = [row for row in text.split("\n") if row.strip()][:LEAST_TURNS]
    turns = [turn for row in rows if (turn := _TURN.match(row))]
    if len(turns) < 2 or not _TURN.match(rows[0]):
        return []
    names, said = [turn[1] for turn in turns], "\n".join(turn.string for turn in turns)
    return names if len(set(names)) < len(names) or _SMALL_TALK.search(said) or is_chat_log(said) else []


def _takes_turns(text: str) -> bool:
    """Return whether a few speakers follow each other, with times or in the words of a talk."""
    labels = list(_SPEAKER.finditer(text))
    timed = [label["name"] for label in labels if label["timed"] or label["then"]]
    if len(timed) > len(set(timed)) > 1:
        return True
    turns = [name for name, _ in groupby(label["name"] for label in labels)]
    cast = {name for name, count in Counter(turns).most_common(MOST_SPEAKERS) if count > 1 and len(name) > 1}
    said = [
        text[label.end() : label.end() + 300].strip().partition("\n")[0] for label in labels if label["name"] in cast
    ]
    is_talk = 2 * sum(bool(_TALK.search(words)) for words in said) >= len(said)
    return len(cast) > 1 and len(said) >= max(LEAST_TURNS, len(labels) / 2) and is_talk
