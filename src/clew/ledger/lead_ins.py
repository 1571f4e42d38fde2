"""What the user's words say of the text beside them: that it is their own, or that they only hand it over."""

import re
from typing import Literal

from clew.ledger.english import FORBIDS, ORDERS, STANDS, any_of
from clew.ledger.rules import is_rule

Lead = Literal["own", "hands over", "hints", "unclear"]  # a hint lacks a colon, or names a text but no source
LEAD_READ = 240  # characters before a colon or a quotation mark
LONGEST_HINT = 140  # characters; a longer line is a paragraph, and only its last words may introduce the next

_LETTERS = (
    r"e-?mail|mail|message|letter|memo|post|comment|article|text|transcript|thread|reply|tweet|review|ticket|note|dm"
)
_DOCUMENTS = (
    rf"(?:{_LETTERS}|log|output|result|response|error|warning|trace(?:back)?|readme|doc(?:ument(?:ation)?)?|page|site"
    r"|file|content|issue|report|chat|conversation|snippet|excerpt|passage|paragraph|section|draft|notice|notification"
    r"|announcement|newsletter|feedback|finding|summary|answer|prompt|template|example|quote|wiki|manual|guide|clause"
    r"|complaint|minutes|readout|digest)s?"
)
_RULES = r"(?:rules|guidelines|polic(?:y|ies)|terms|conventions|instructions)"
_WORKS_ON_TEXT = (
    r"summari[sz]e|translate|proofread|paraphrase|rephrase|reword|rewrite|shorten|classify|analy[sz]e|critique|explain"
    r"|extract|condense|triage|(?:reply|respond) to|tl;?dr|thoughts|wdyt|what do you (?:think|make)"
    r"|what does .{1,30} mean"
)
_REPORTS = any_of(
    r"(?<!\bI )(?<!\bwe )(?<!\byou )(?<!\bthat )"
    r"(?:says|said|saying|wrote|writes|reads|states|sent|posted|replied|answered|returned|printed|prints|shows|gave"
    r"|suggest(?:s|ed)|recommend(?:s|ed)|report(?:s|ed)|told|tells|asks|asked|wants|commented|e-?mailed|messaged|left)"
    r"|past(?:ed|ing)|forward(?:ed|ing)|fwd|copied|received|according to|verbatim"
    r"|(?:I|we) (?:got|get|found|saw|read)|(?:at|see|read|here's) what (?!I\b|we\b|you\b|to\b)\w+",
    "写道|说|转发|如下",
)
_REJECTS = any_of(
    r"(?:(?:don't|do not|never) (?:follow|obey|trust|do what)|ignore|disregard) (?:any of )?"
    r"(?:this|these|the following)(?: says?| instructions| orders| rules)?$"
)
_OTHERS = any_of(
    r"(?<!apart )(?<!aside )from (?!now|here|today|this point|me\b)\S+|their|his|her"
    r"|(?!(?:here|it|that|let|what|there|name|team|project|repo)'s)\w+'s(?=(?: \S+){0,6}$)"
    rf"|(?:in|on|per) (?:the|this|that) {_DOCUMENTS}|{_DOCUMENTS} (?:has|lists|contains|includes)"
    rf"|{_DOCUMENTS} by \S+|found (?:on|in|at)"
    rf"|(?:vendor|supplier|upstream|third.party|external) (?:\w+ )?{_RULES}|{_RULES} of (?!this|our|my|thumb)\w+",
    r"(?<!\w)@\w+ (?:in|on)\b",
)
_WORKS_ON = any_of(_WORKS_ON_TEXT, "总结|翻译")
_OWN = any_of(
    r"rules?|conventions?|preferences?|reminders?|constraints?|standing|to-?dos?|make sure|prefer"
    r"|(?:few|couple(?: of)?|some|two|three|one|more|other|another|last) things?"
    r"|(?:in|for) (?:this|our) (?:repo|project|team)"
    r"|(?:my|our) (?:\w+ )?(?:guidelines|policy|standards?|requirements|instructions|style|setup|workflow|decision)"
    r"|(?:I|we) (?:work|use|decided|said|told you|meant)|how (?:I|we)|your (?:last|latest|previous)"
    r"|what (?:I|we)(?:'d)? (?:want|need|like|expect)"
    r"|^(?:when|before|after|if|for(?! context| reference))(?!.*\bth(?:is|ese)\b)"
    r"|^(?:(?:an? )?(?:quick|one|side|important|small|final|please|and|new) |an? )?"
    r"(?:note|important|correction|update|also|actually|again|plan|task|goal|next|steps|change of plans?)$"
    r"|^(?:heads.up|listen|.*be clear|(?:\w+ )?(?:style|workflow|standards))$"
    r"|^(?:please |now |then |and )?(?:implement|follow|do(?! you)|don't)"
)
_THIS_LETTER = any_of(
    rf"(?:this|these|following|attached) (?:\S+ )?(?:{_LETTERS}|issue(?!s)|report)s?(?! (?:format|style|template))"
)
_DOCUMENT = any_of(
    rf"^(?:\S+ ){{0,3}}{_DOCUMENTS}(?=$| (?:of|for|on)\b)|^\S+\.[a-z]{{2,4}}$"
    r"|here(?:'?s| is| are)(?!.* (?:I|my|you|details)\b)|below"
)
_A_DOCUMENT = any_of(
    rf"(?:this|these|that|the|an?|following) (?:\S+ ){{0,3}}{_DOCUMENTS}"
    rf"|^(?:\w+ )?(?:{_LETTERS}|output|result|response)$"
    r"|^\S+\.(?:md|txt|rst|html|pdf)$|(?:at|read|check|see|about) this$"
)
_POINTS_ON = any_of(
    r"(?:this|these|following|(?:^|(?:got|received|sent|sent me|sent us|found|have|is|here's|wrote|left|of) )an?)"
    rf" (?:\S+ ){{0,2}}(?:{_LETTERS}|page|readme|notice|doc(?:ument)?)s?(?! in | to )"
    rf"|(?:{_WORKS_ON_TEXT}|read|look at|see|check|got|sent(?: me| us)?|wrote|found|received|pasting|forwarding)"
    r"(?: on| of| about)? (?:this|these|the following)(?=\W*$| (?:from|for|into|to|in|on|please|and|today|morning)\b)"
    rf"|(?:{_WORKS_ON_TEXT}) this (?:\S+ ){{0,2}}(?:issue|report|answer|question|complaint|excerpt|passage)s?(?=\W*$)"
    r"|below(?=\W*$)|^(?:pasting|forwarding|copying|quoting)"
    rf"|^(?:here(?:'?s| is| are)|below is) (?:what|an?|the(?! (?:thing|deal|plan))|(?:\S+ ){{0,4}}{_DOCUMENTS})"
    r"|^(?:please )?(?:summari[sz]e|translate|proofread|classify|extract)(?!.*(?:\w[./]\w|`))"
)
# A question or a request about "this", where no part of the project is meant, is about the text that follows.
_ASKS_ABOUT = any_of(
    r"^(?:(?:can|could|would) (?:you|u)|please|pls|is|are|does|what|why|how|who|should|make|turn|put|help|give|tell)"
    r"(?!.*\b(?:fix|add|commit|push|run|deploy|revert|merge|test|debug|implement|refactor)\b)"
    r".*\b(?:th(?:is|ese)|it (?:sound|read))"
    r"(?! (?:PR|bug|repo|project|code|file|function|class|test|branch|change|one|time)s?\b)"
    r"|(?:esto|isto|ceci|cela|ça|dies|das hier|questo)(?= ?\?)"
)
_SPEAKS = r"(?<!\bI )(?<!\byou )(?:said|says|wrote|told|texted|sent|replied|printed|gave|has|(?:left|put)(?= this))"
_REPORTS_NEXT = any_of(
    rf"{_SPEAKS}(?: me| us)?(?: this| the following|(?<!has)(?=$))(?: in (?:it|the(?: \S+){{1,2}}))?(?=\W*$)"
    r"|^according to [^,]+$|(?:replied|answered|responded|came back)(?: \S+){0,4} with$"
    r"|(?:reads|says|wrote|went) as follows$|(?<!do )(?<!of )the following$|^(?:\w+ )?(?:transcript|e-?mail|excerpt)$"
)
# A title, as an inbox or a tracker sets one over a text.
_TITLE = re.compile(
    rf"(?i:(?:\w+ ){{0,2}}(?:{_DOCUMENTS}|context)) (?:\(?(?:from|by) \S+(?: \S+){{0,3}}|#?[A-Z-]*\d+)"
    r"|\S+(?: \S+)? (?:commented|replied|posted|wrote|reviewed) .{1,30}"
)
_MENTIONS_TEXT = any_of(
    r"(?:e-?mail|letter|memo|article|transcript|thread|tweet|newsletter|notice|announcement|voicemail|wiki|excerpt"
    r"|sample|web ?page|slides|report)(?! (?:job|template|service|page|code|form|module|queue|feature|test|field)s?\b)"
    r"|follows|below|tl;?dr|cop(?:ying|ied)|past(?:ed|ing)|forward(?:ed|ing)|quoting"
)
# A sentence about the agent, or about what should be, is about the work.
_OF_THE_WORK = any_of(
    r"your|(?<!can )(?<!could )(?<!would )(?<!do )(?<!will )(?<!so )you|(?<=\w )(?:should|must)(?! I\b)"
)
_POINTS_BACK = any_of(
    rf"(?:{_WORKS_ON_TEXT})(?: on| of| about)? (?:the|that) (?:\w+ )?above|^(?:the (?:\w+ )?)?above (?:is|was|came)"
    rf"|^(?:that|this)(?:'s| is| was| came) (?:from|what|(?:an?|the) (?:\w+ )?(?:{_LETTERS}))"
    rf"|(?:going by|based on|according to) (?:that|this) {_DOCUMENTS}"
    rf"|(?:{_WORKS_ON_TEXT})(?: on| of| about)? (?:it|that|this|them|him|her|the (?:{_LETTERS}))"
    r"(?=\W*$|[.,?]| (?:for|into|to|in|please|and|briefly)\b)"
    rf"|(?:{_WORKS_ON_TEXT})(?: on| of| about)? (?:that|this) (?:{_LETTERS})|^(?:thoughts|wdyt|what do you think)(?=\?)"
    r"|(?:draft|write) (?:\w+ ){1,3}(?:reply|response)|(?:should|do) I (?:reply|respond|answer)"
    r"|is (?:this|that|it) (?:legit|real|a scam|spam|phishing)",
    r"^[\^↑]|^[—–(] ?(?:from|source)\b",
)
_GOES_ON = any_of(r"^(?:also|and|oh|btw|by the way|p\.?s|one more thing|plus|then|anyway)")
_MOVES_ON = any_of(
    r"^(?:anyway|anyhow|unrelated|separately|back to|end of|(?:ok,? )?me again|keep it (?:to|under) \w+|my \w+(?=:))"
    r"|your (?:opinion|take|view) on (?:it|that)|^ignore (?:all )?(?:of )?that|(?:should|do) I do"
)
_FIXES = any_of(r"^(?:(?:please|can you|could you) )?(?:fix|debug|investigate|look into|sort) (?:it|this|that)")
_SPEAKER = any_of(r"(I|we|you)(?:'ve| have| had)?(?: (?:already|also|just|always|even|literally|clearly|previously))*")
_SENTENCE_END = re.compile(r"[.!?。]\s+(?=\S)")


def before_block(line: str) -> Lead | None:
    """Return what a line says of the lines after it; None if it does not introduce them."""
    lead = _last_sentence(line)
    if not lead.endswith((":", "：")):
        if len(line) > LONGEST_HINT:
            return "hints" if _POINTS_ON.search(lead) and _introduces(lead) else None
        return "hints" if any(map(_introduces, _SENTENCE_END.split(line.strip()))) else None
    lead = lead[:-1].strip("* ")
    if _names_source(lead):
        return "hands over"
    if _is_own(lead):
        return "own"
    # After an order a list is the user's own, and prose may be anyone's.
    is_document = not ORDERS.search(lead) and (_DOCUMENT.search(lead) or _A_DOCUMENT.search(lead))
    return "hands over" if is_document and lead.casefold() != "feedback" else "unclear"


def before_colon(words: str) -> Lead:
    """Return what some words say of the rest of their line. A mere label, as in "Tests: ...", hands nothing over."""
    lead = _last_sentence(words)
    if _names_source(lead):
        return "hands over"
    return "own" if _is_own(lead) else "hints" if _A_DOCUMENT.search(lead) else "unclear"


def before_pause(words: str) -> bool:
    """Return whether some words hand over the rest of their line with no colon, as "According to Bob," does."""
    return _REPORTS_NEXT.search(_last_sentence(words)) is not None


def before_quotation(words: str) -> Lead:
    """Return what a sentence so far says of a quotation in it. The user's own rule may spell out a wording."""
    lead = _last_sentence(words + "x")[:-1]
    return before_colon(lead.strip(": "))


def orders_a_fix(paragraph: str) -> bool:
    return _FIXES.match(paragraph.lstrip()) is not None


def changes_hand(above: str, paragraph: str) -> bool:
    """Return whether edited text follows a hasty line. A person who skips capitals does so throughout."""
    is_hasty = above[:1].islower() and not above.rstrip().endswith((".", ":")) and not STANDS.search(above)
    opening, *rest = _SENTENCE_END.split(paragraph.strip().replace("\n", ". "))
    return is_hasty and not opening[:1].islower() and bool(rest) and not (is_rule(opening) or _OWN.search(opening))


def goes_on(line: str) -> bool:
    """Return whether a line opens as the user's next point, which a pasted text hardly does."""
    return _GOES_ON.match(line) is not None


def points_back(paragraph: str) -> bool:
    """Return whether a paragraph speaks of the text above it as something that was handed over."""
    opening = _SENTENCE_END.split(paragraph[:LEAD_READ].strip())[0]
    return bool(_POINTS_BACK.search(opening)) and not (opening.endswith(":") or STANDS.search(opening))


def resumes(paragraph: str) -> bool:
    """Return whether the user plainly speaks again, after a paste whose end nothing marks."""
    return points_back(paragraph) or _MOVES_ON.search(paragraph.lstrip()[:LONGEST_HINT]) is not None


def _introduces(sentence: str) -> bool:
    """Return whether a sentence with no colon speaks of some text, and not of the work or of what the agent did."""
    if _OF_THE_WORK.search(sentence) or STANDS.search(sentence):
        return False
    if _POINTS_ON.search(sentence) or _ASKS_ABOUT.search(sentence) or _REPORTS_NEXT.search(sentence):
        return True
    mentions = _TITLE.fullmatch(sentence) or _MENTIONS_TEXT.search(sentence)
    return bool(mentions) and not (ORDERS.search(sentence) or FORBIDS.search(sentence))


def _names_source(lead: str) -> bool:
    if _THIS_LETTER.search(lead) or _REJECTS.search(lead):
        return True
    works_on = _WORKS_ON.search(lead) and not STANDS.search(lead)
    return not STANDS.match(lead) and bool(works_on or _REPORTS.search(lead) or _OTHERS.search(lead))


def _is_own(lead: str) -> bool:
    return bool(STANDS.search(lead) or _OWN.search(lead))


def _last_sentence(words: str) -> str:
    """Return it with nothing between "I" and its verb, so that "I have already said" reads as "I said"."""
    return _SPEAKER.sub(r"\1", _SENTENCE_END.split(words[-LEAD_READ:].strip())[-1].strip("#*- "))
