"""Splitting a user's message into their own words and what they pasted, by its layout. In doubt, it is pasted."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from clew.ledger import lead_ins
from clew.ledger.chats import opening_speakers
from clew.ledger.lead_ins import LEAD_READ, Lead
from clew.ledger.results import ALARM
from clew.ledger.rules import is_rule

LINES_READ = 2000  # outside pastes; nobody types more, so the rest is pasted
FEWEST_WORDS = 4  # in tags or quotation marks; fewer are a name or a label
WRAPPED_LENGTH = 60  # characters; a longer line may have been broken in the middle of a sentence
NAME_WORDS = 6  # in a line of a signature
CLOSING_PARAGRAPHS = 3  # at a message's end, in which the user may speak again after a paste


class Stretch(NamedTuple):
    """`instructions` bind this run, but the user did not type them for it: an AGENTS.md, or a task's template."""

    source: Literal["user", "instructions", "pasted"]
    text: str


def _lines(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*+(?:{pattern})", re.MULTILINE)


_WRAPPER = re.compile(r"</?(?:task|user[-_](?:query|message|request|input|prompt)|command-args)>")
_TAG = re.compile(r"<(/?)([A-Za-z][\w:-]{0,40})(?: [^<>\n]{0,400})?>")
_INSTRUCTS = re.compile(r"instruction|rule|^system$|polic|constraint|guid|important|requirement", re.IGNORECASE)
_RULES_FILE = re.compile(r"# claudeMd|Contents of \S+(?:CLAUDE|AGENTS)\.md")
_FENCE = re.compile(r"`{3,}|~{3,}|\"{3}|'{3}")
_BLOCK_QUOTE = re.compile(r"(?:[ \t]*+[>|│].*\n?)+")
_RULER = _lines(r"(?:[-=_*#~—─]{3,}+.{0,60}|<{3}.{0,40}|.{0,40}>{3}|\[?(?:BEGIN|START|END)\b[A-Z _]{0,40}\]?)[ \t]*$")
_HEADING = _lines(r"#{1,6} \w")
_ITEM = _lines(r"(?:[-*•+–]|\d{1,2}[.)]|[a-z]\)) ")
_MARKER = _lines(r"[\[(](?i:pasted|forwarded|quoted?|attach|clipboard|begin|start|file)[^\n]{0,80}[\])]:?[ \t]*$")
_HEADERS = _lines(
    r"(?:\**(?i:from|to|cc|subject|sent|date|von|an|betreff|de|objet|para|asunto) ?:.*\n[ \t]*){2}"
    r"|\**(?:Subject|From|F[Ww][Dd]?|RE): |On .{5,120} wrote:|Begin forwarded|HTTP/\d"
)
_GREETING = _lines(
    r"(?i:hi|hello|hey|dear|greetings|good (?:morning|afternoon|evening)|hallo|liebe[rs]?|bonjour|hola)"
    r"(?P<whom>(?: [\w.'’-]{1,20}){0,3}) ?(?:[,!:]?[ \t]*$|,)"
)
_HASTY = re.compile(r"[a-z]+ [a-z]")
_SALUTE = re.compile(r"(?:Hi|Hello|Hey) (?:all|team|everyone)[,!]|Dear [\w. ]{1,30},")
_THE_AGENT = re.compile(r"|(?i: (?:there|again|claude|codex|gemini|copilot|chatgpt|assistant|agent|bot|ai)\b.*)")
_FORMAL = (
    r"(?:\w+ ){0,2}regards|(?:yours )?sincerely|yours \w+|best wishes|mit freundlichen grüßen|cordialement|saludos"
)
_NAME = r"(?: +[A-Z][\w.'’-]*(?: [\w.'’&-]+){0,4})"
_FIRM = r"(?:The |Your )?(?:[A-Z]\w+ ){1,2}(?:Team|Support|Department)"
_SIGNED = _lines(rf"(?:(?i:{_FORMAL})[,.]?{_NAME}?|Sent from my .{{1,30}}|{_FIRM})[ \t]*$")
_CLOSING = _lines(
    rf"(?:(?i:{_FORMAL}|(?:many )?thanks|thank you|cheers|best|warmly)(?:,{_NAME}?|[.!]?(?=\n[A-Z]\w+$))"
    rf"|(?i:{_FORMAL})|--|[-–—] ?[A-Z]\w+(?: [A-Z]\w+)?|Sent from my .{{1,30}}|{_FIRM})[ \t]*$"
)
_AFTERWORD = re.compile(
    r"\s*(?:P\.? ?P?\.?S\b|(?i:this (?:e-?mail|message) (?:and|is|may|was)|confidential|disclaimer))"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?"
_MACHINE = _lines(
    rf"\[?\d{{4}}-\d\d-\d\d[T ]\d|\[[^\]\n]{{0,24}}{_CLOCK}[^\]\n]{{0,12}}\]|{_CLOCK} +[^\s:]+(?: \w+)?:|\d\d:\d\d:\d\d"
    rf"|@?[\w.]+(?: [A-Z]\w+)?(?:,? +[\[(]|  +|, | [—–-] )(?:\w+ at )?{_CLOCK}[\])]?(?::|[ \t]*$)"
    rf"|(?:[A-Z]\w+ [A-Z]\w+|(?!at|by)\w+) {_CLOCK}$|<\w+> \w"
    r"|\[?(?:ERROR|WARN|INFO|DEBUG|FATAL|FAIL(?:ED)?)\b|(?:error|fatal|warning|hint|remote|panic)(?:\[\w+\])?: "
    r"|npm (?:ERR|WARN|warn|error|notice)|Traceback \(|\w*(?:Error|Exception): |--- FAIL|[$❯] \S|[\w./-]+\.\w+:\d+:"
    r"|[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d|(?:cat|curl|head|tail) \S*[./]\S*$"
    r"|[A-Z]{4,}(?: [A-Z]{2,})* #?\d{3,}$|\w+(?:[,\t;]\w+){2,}$"
    r"|at \S+ \(|File \"|diff --git|@@ |--- a/|\+\+\+ \S|(?://|/\*) |\[?\{\s*(?:\"|$)"
)
_PARAGRAPH = re.compile(r"(?:[^\S\n]*+\S.*\n?)+")
_LINE = re.compile(r"\S.{0,4000}")
_OPENER = re.compile(r"```|\"\"\"|[<\"“„«「'‘`]")
_SENTENCE = re.compile(r"\n|[.!?](?: |.$)|。")
_PAUSE = re.compile(r"(?:(?P<colon>: +|：| [-=]> )|[.,] +| ?[—–] ?| --? |(?:(?<=says)|(?<=said)) (?=[A-Z][a-z]))(?=\S)")
_QUOTATION = re.compile(
    r"(?<!\w)\"[^\"]{1,4000}+\"|“[^“”]{1,4000}+”|„[^„“]{1,4000}+“|«[^«»]{1,4000}+»|「[^「」]{1,4000}+」"
    r"|(?<!\w)['‘](?:[^'‘’\n]|(?<=\w)['’](?=\w)){1,600}+['’]|`[^`\n]{1,600}+`"
)


def split(message: str, *, is_brief: bool = False) -> list[Stretch]:
    """Return a message's stretches in order. In a brief, such as a system prompt, a paste ends with its paragraph."""
    text = _WRAPPER.sub("\n", message.replace("\r\n", "\n"))
    found, at = [], 0
    for start, end, source in _Reader(text, is_brief).spans():
        found.append(Stretch("user", text[at:start].strip()))
        if source == "instructions" and not is_brief:
            found += as_instructions(text[start:end].partition(">")[2].rpartition("<")[0])
        else:
            found.append(Stretch(source, text[start:end].strip()))
        at = end
    return [one for one in (*found, Stretch("user", text[at:].strip())) if one.text]


def as_instructions(text: str) -> list[Stretch]:
    """Return the stretches of a text that instructs the agent, and that the user did not type."""
    found = split(text, is_brief=True)
    return [one._replace(source="instructions") if one.source == "user" else one for one in found]


class _Span(NamedTuple):
    start: int
    end: int
    source: Literal["instructions", "pasted"] = "pasted"


class _Reader:
    """Goes through a message once. What it looks ahead for is listed beforehand."""

    def __init__(self, text: str, is_brief: bool) -> None:
        self._text, self._is_brief = text, is_brief
        self._paragraphs = [one.span() for one in _PARAGRAPH.finditer(text)]
        self._rulers = [one.start() for one in _RULER.finditer(text) if not _HEADING.match(one[0])]
        self._closings = [one.start() for one in _CLOSING.finditer(text)]
        self._tag_ends: defaultdict[str, list[int]] = defaultdict(list)
        for tag in _TAG.finditer(text):
            self._tag_ends[tag[2]] += [tag.end()] if tag[1] else []

    def spans(self) -> Iterator[_Span]:
        """Yield what is not the user's own, in order."""
        at = own_since = 0
        lead: Lead | None = None
        for _ in range(LINES_READ):
            if not (line := _LINE.search(self._text, at)):
                return
            if span := self._looking_back(line, own_since) or self._block(line, lead) or self._within(line):
                yield span
                at = own_since = span.end
                lead = None
            else:
                follows_paste = 0 < own_since == at
                at, lead = line.end(), lead_ins.before_block(line[0])
                lead = None if lead == "hints" and follows_paste else lead  # "this" is then the paste above
                self._is_brief |= _HEADING.match(line[0]) is not None
        yield _Span(at, len(self._text))

    def _looking_back(self, line: re.Match[str], since: int) -> _Span | None:
        """Return the text above, if only this line shows that it was pasted: a signature, or "Summarise the above"."""
        if self._is_brief or not _LINE.search(self._text, since, line.start()):
            return None
        if _SIGNED.match(line[0]):
            return _Span(since, self._signature_end(line.start()))
        is_last = self._paragraph(line.start()) >= len(self._paragraphs) - CLOSING_PARAGRAPHS
        return _Span(since, line.start()) if not since and is_last and lead_ins.points_back(line[0]) else None

    def _block(self, line: re.Match[str], lead: Lead | None) -> _Span | None:
        """Return the paste that opens with this line. `lead` is what the line before said of it."""
        text, start, words = self._text, line.start(), line[0]
        if lead == "hints":
            above = text[text.rfind("\n", 0, max(start - 1, 0)) + 1 : start]
            is_wrapped = len(above) > WRAPPED_LENGTH and words[0].islower()
            lead = None if self._is_brief or is_wrapped or lead_ins.goes_on(words) else "hands over"
        if quoted := _BLOCK_QUOTE.match(text, start):
            return _Span(start, quoted.end())
        if fence := _FENCE.match(words):
            return _Span(start, self._fence_end(fence[0], start))
        if (tag := _TAG.match(text, start)) and (span := self._tagged(tag)):
            return span._replace(source="pasted") if lead == "hands over" else span
        if _RULER.match(words) and not _HEADING.match(words) and not _MACHINE.match(words):
            after = text[line.end() : line.end() + LEAD_READ]
            if (self._is_brief and lead is None) or line.end() == len(text) or lead_ins.resumes(after):
                return None
            ruler = _next(self._rulers, line.end())
            return _Span(start, self._line_end(ruler) if ruler else self._letter_end(line.end()))
        if _HEADERS.match(text[start : start + 2 * LEAD_READ]) or self._greets(line) or _MARKER.match(words):
            return _Span(start, self._letter_end(start))
        if _MACHINE.match(words) or self._is_chat(start):
            return _Span(start, self._prose_end(start) if lead == "hands over" else self._output_end(start))
        if text.endswith(("\n\n    ", "\n\n\t"), 0, start) and not _ITEM.match(words) and lead != "own":
            return _Span(start, self._output_end(start))
        if lead == "hands over" or (lead == "unclear" and not self._is_brief and not _ITEM.match(words)):
            return _Span(start, self._handed_end(start))
        if lead is None and not self._is_brief and not _ITEM.match(words) and self._changes_hand(start):
            return _Span(start, self._prose_end(start))
        return None

    def _changes_hand(self, start: int) -> bool:
        if self._paragraph(start) != 1 or self._text[self._paragraphs[1][0] : start].strip():
            return False
        above, paragraph = (self._text[at : min(end, at + LEAD_READ)] for at, end in self._paragraphs[:2])
        return not _MACHINE.match(above) and lead_ins.changes_hand(above, paragraph)

    def _within(self, line: re.Match[str]) -> _Span | None:
        """Return the first paste that opens inside this line."""
        found = filter(None, (next(finder(*line.span()), None) for finder in (self._enclosed, self._after_pauses)))
        return min(found, default=None)

    def _enclosed(self, start: int, end: int) -> Iterator[_Span]:
        text, at = self._text, start
        while opener := _OPENER.search(text, at, end):
            at = opener.end()
            if opener[0] in ("```", '"""'):
                yield _Span(opener.start(), self._fence_end(opener[0], opener.start()))
            elif (tag := _TAG.match(text, opener.start())) and (span := self._tagged(tag)):
                yield span
            elif quotation := _QUOTATION.match(text, opener.start()):
                at = quotation.end()
                if _is_others(quotation[0], text[max(start, opener.start() - LEAD_READ) : opener.start()]):
                    yield _Span(*quotation.span())

    def _after_pauses(self, start: int, end: int) -> Iterator[_Span]:
        for pause in _PAUSE.finditer(self._text, start, min(end, start + 4 * LEAD_READ)):
            before, after = self._text[start : pause.start()], self._text[pause.end() : pause.end() + LEAD_READ]
            is_quoted = before.count("`") % 2 or before.count('"') % 2
            lead = lead_ins.before_colon(before) if pause["colon"] else None
            goes_on = after[0].islower() and is_rule(after)  # "The error messages: always in lower case."
            by_colon = lead and (_MACHINE.match(after) or lead == "hands over" or (lead == "hints" and not goes_on))
            if not is_quoted and (by_colon or lead_ins.before_pause(before) or _SALUTE.match(after)):
                yield _Span(pause.end(), self._handed_end(pause.end()))

    def _tagged(self, tag: re.Match[str]) -> _Span | None:
        start, name = tag.start(), tag[2]
        if tag[1]:
            return None
        if (end := _next(self._tag_ends[name], tag.end())) is None:
            is_envelope = re.search("[-_]", name) and self._text[start - 1 : start] in ("", "\n")
            return _Span(start, len(self._text)) if is_envelope and not self._is_brief else None
        opening = self._text[start : min(end, start + 4 * LEAD_READ)]
        if _INSTRUCTS.search(name) or (name == "system-reminder" and _RULES_FILE.search(opening)):
            return _Span(start, end, "instructions")
        return _Span(start, end) if re.search("[-_]", name) or len(opening.split()) >= FEWEST_WORDS else None

    def _greets(self, line: re.Match[str]) -> bool:
        """Return whether a line opens a letter, unlike the "Hi," with which a user greets the agent."""
        if not (greeting := _GREETING.match(line[0])) or self._is_brief:
            return False
        if _LINE.search(self._text, 0, line.start()):
            return greeting.end() == len(line[0]) or bool(greeting["whom"])
        stands_alone = greeting.end() == len(line[0]) or re.match(r"(?i)dear|\w+ (?:all|team|everyone)", line[0])
        return bool(stands_alone) and not _THE_AGENT.fullmatch(greeting["whom"]) and greeting.end() < len(self._text)

    def _is_chat(self, start: int) -> bool:
        names = [] if self._is_brief else opening_speakers(self._text[start : start + 4 * LEAD_READ])
        return bool(names) and not any(lead_ins.before_colon(name) == "own" for name in names)

    def _handed_end(self, start: int) -> int:
        text = self._text
        if fence := _FENCE.match(text, start):
            return self._fence_end(fence[0], start)
        if (tag := _TAG.match(text, start)) and (span := self._tagged(tag)):
            return span.end
        if (quoted := _QUOTATION.match(text, start)) and not text[quoted.end() : quoted.end() + 1].isalnum():
            return quoted.end()
        return self._letter_end(start) if _GREETING.match(text[start : start + LEAD_READ]) else self._prose_end(start)

    def _letter_end(self, start: int) -> int:
        closing = None if self._is_brief else _next(self._closings, start)
        return self._signature_end(closing) if closing else self._prose_end(start, has_body=True)

    def _signature_end(self, closing: int) -> int:
        end = self._line_end(closing)
        while line := _LINE.search(self._text, end):
            if _AFTERWORD.match(line[0]):
                end = self._paragraphs[self._paragraph(line.start())][1]
            elif len(line[0].split()) <= NAME_WORDS and not (is_rule(line[0]) or line[0].endswith((":", "?"))):
                if self._text.count("\n", end, line.start()) > 1 and not self._text[:end].endswith(","):
                    break
                end = line.end()
            else:
                break
        return end

    def _prose_end(self, start: int, *, has_body: bool = False) -> int:
        """Return where the user plainly speaks again, since nothing else marks the end of pasted prose."""
        first = self._paragraph(start)
        if self._is_brief:
            return self._paragraphs[first][1]
        if not has_body and self._is_output(first, start):
            return self._output_end(start)
        # A user who skips capitals is known by that, if the paste has them.
        is_hasty = _HASTY.match(self._text) and not (has_body or self._text[start : start + 1].islower())
        for at, end in self._paragraphs[max(first + 1, len(self._paragraphs) - CLOSING_PARAGRAPHS) :]:
            paragraph = self._text[at:end]
            is_error = at == self._paragraphs[first + 1][0] and _is_error(self._text[start:at])
            if lead_ins.resumes(paragraph) or (is_error and lead_ins.orders_a_fix(paragraph)):
                return at
            if is_hasty and _HASTY.match(paragraph):
                return at
        return len(self._text)

    def _output_end(self, start: int) -> int:
        """Return where prose follows a log or a chat, unless more of it follows that prose with no lead-in."""
        last = self._paragraph(start)
        for number in range(last + 1, len(self._paragraphs)):
            at, end = self._paragraphs[number]
            if self._is_output(number, at):
                last = number
            elif self._is_brief or number > last + CLOSING_PARAGRAPHS or self._text[at:end].rstrip().endswith(":"):
                break
        return self._paragraphs[last][1]

    def _is_output(self, paragraph: int, start: int) -> bool:
        opening = self._text[start : min(start + LEAD_READ, self._paragraphs[paragraph][1])]
        return bool(opening.startswith(("  ", "\t")) or _MACHINE.match(opening)) or self._is_chat(start)

    def _fence_end(self, fence: str, start: int) -> int:
        """Return where a fence closes. One with a language after it opens a block within the paste."""
        depth = 1
        for mark in re.compile(rf"{re.escape(fence)}+(\w*)").finditer(self._text, start + len(fence)):
            if not (depth := depth + (1 if mark[1] else -1)):
                return mark.end()
        return len(self._text)

    def _paragraph(self, at: int) -> int:
        return min(bisect_left(self._paragraphs, at + 1, key=lambda span: span[1]), len(self._paragraphs) - 1)

    def _line_end(self, at: int) -> int:
        return end if (end := self._text.find("\n", at)) >= 0 else len(self._text)


def _is_others(quotation: str, before: str) -> bool:
    """Return whether a quotation holds someone else's words. Most only spell out a name, a command or a wording."""
    if len(quotation.split()) < FEWEST_WORDS and quotation[1:-1].isascii():
        return False
    lead = lead_ins.before_quotation(before)
    if quotation.startswith("`") or lead == "own":
        return lead != "own" and is_rule(quotation)
    is_handed = lead in ("hands over", "hints") or not before.strip()
    return is_handed or is_rule(quotation) or bool(_SENTENCE.search(quotation))


def _is_error(text: str) -> bool:
    """Return whether a text reads as a program's complaint, which is short and seldom ends in a full stop."""
    return len(text) <= 2 * LEAD_READ and bool(ALARM.search(text)) and not text.rstrip().endswith((".", "!", "?"))


def _next(places: list[int], at: int) -> int | None:
    return places[i] if (i := bisect_left(places, at)) < len(places) else None
