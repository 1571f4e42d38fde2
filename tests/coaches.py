"""A scripted model as the coach, and runs for it to watch."""

from histories import exchange, traces
from scripted import Scripted

MISSING = "<returncode>1</returncode>\nModuleNotFoundError: No module named yaml"
RECALL = "remind [4] python load.py failed: No module named yaml"
KNOW = "knowledge [4] python load.py failed: No module named yaml"


def failure(id="first"):
    return exchange("python load.py", MISSING, id=id)


class Coach(Scripted):
    """Each phase has its own replies, as they come from different threads. When those run out, it is silent."""

    def __init__(self, remind=(), bank=()):
        scripts = {"remind": list(remind), "bank": list(bank)}
        self.asked = {"remind": [], "bank": []}

        def reply(chat):
            phase = "bank" if "Edit your bank" in chat[-1]["content"] else "remind"
            self.asked[phase].append(chat)
            said = scripts[phase].pop(0) if scripts[phase] else "silent"
            return said() if callable(said) else said

        super().__init__(*[reply] * 500)


def stored(home, kind, run="r"):
    return [record for record in traces(home)[run] if record["type"] == kind]


def decisions(home, field="outcome", phase="remind"):
    return [record[field] for record in stored(home, "consultation") if record["phase"] == phase]
