"""`clew ask`."""

import sys

from clew.answers.answer import TIERS
from clew.cli.options import Json, UserId
from clew.cli.output import print_json, printable
from clew.memory import Memory


def ask(*question: str, user_id: UserId = None, llm: str | None = None, json: Json = False) -> None:
    """Answer a question from the library and the runs.

    Args:
        question: What you want to know.
        llm: The language model for questions that no passage settles, or `none`. By default, $CLEW_LLM.
    """
    with Memory(llm=llm) as memory:
        answer = memory.ask(" ".join(question), user=user_id)
    if json:
        print_json(answer)
        return
    if answer.notice:
        print(printable(f"clew: no model's answer was used: {answer.notice}"), file=sys.stderr)
    doubt = [] if answer.confident else ["Nothing in memory surely answers that. The best evidence:", ""]
    refs = f": {', '.join(answer.refs)}" if answer.refs else ""
    print(printable("\n".join([*doubt, answer.text, "", f"Tier {answer.tier} ({TIERS[answer.tier]}){refs}"])))
