"""The wording by which people take something back, change it, deny it or merely suppose it."""

import re


def cues(pattern: str, unspaced: str = "") -> re.Pattern[str]:
    """Whole words in any case, with either apostrophe. Scripts without spaces have no word boundaries to match."""
    words = rf"\b(?:{pattern})\b".replace("'", "['’]")
    return re.compile(f"{words}|{unspaced}" if unspaced else words, re.IGNORECASE)


# These take something back, whatever follows them.
RETRACTS = cues(
    r"turn(?:s|ed) out|correction|update(?=:)|revised|(?<!a )change of plans?|changed? (?:my|our|their) minds?"
    r"|second thoughts?|after all|(?:scratch|scrap|forget|ignore|disregard) (?:that|what|my)|was (?:wrong|mistaken)"
    r"|my (?:mistake|bad)|instead(?! of)"
)
# These open a correction, but as often a new request.
CORRECTS = cues(r"(?:^|(?<=\. ))(?:actually|no|sorry)|from now on")
NEGATES = cues(r"not|never|\w+n't|no longer|no need|stop|avoid", "不要|不再|禁止")
FORBIDS = cues(r"^(?:no, |please )?(?:don't|do not|never)", "^不要")
SUPPOSES = cues(r"^(?:if|when|once|unless|yes)", "[?？]$")
