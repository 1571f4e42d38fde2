"""Building histories, and reading views and traces as a user would."""

import json
import re

TASK = [
    {"role": "system", "content": "You are a careful engineer."},
    {"role": "user", "content": "Tidy up the billing service."},
]


def user(text):
    return {"role": "user", "content": text}


def agent(text):
    return {"role": "assistant", "content": text}


def call(id, name="bash", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def exchange(command, output="", thought="", id=None):
    id = id or "call_" + re.sub(r"\W", "", command)[-24:]
    return [
        {"role": "assistant", "content": thought, "tool_calls": [call(id, command=command)]},
        {"role": "tool", "tool_call_id": id, "content": output},
    ]


def work(count, start=0):
    """Exchanges of about 200 tokens that say nothing worth remembering."""
    filler = "\n".join(["lorem ipsum dolor sit amet, consectetur adipiscing elit"] * 12)
    return [message for n in range(start, start + count) for message in exchange(f"cat part{n}", filler)]


def views(run, history, **options):
    """The view for each request that the history took."""
    ends = [end for end, message in enumerate(history) if message["role"] == "assistant"] + [len(history)]
    return [run.compose(history[:end], **options) for end in ends]


def text(view):
    return "\n".join(m["content"] if isinstance(m.get("content"), str) else json.dumps(m.get("content")) for m in view)


def tokens(view):
    """At four characters a token."""
    calls = [c["function"]["arguments"] for message in view for c in message.get("tool_calls", [])]
    return (len(text(view)) + sum(map(len, calls))) // 4 + 4 * len(view)


def block(view, name):
    found = re.findall(rf"<clew-{name}>\n(.*?)\n</clew-{name}>", text(view), re.DOTALL)
    return found[-1] if found else ""


def ledger_of(memory, steps, window=3000, **options):
    """The ledger once these steps, numbered from 3, have left the window of a run called `r`."""
    return block(memory.run(window, id="r", **options).compose([*TASK, *steps, *work(20)]), "ledger")


def traces(home):
    """Each run's records, by id."""
    files = [[json.loads(line) for line in file.read_bytes().splitlines()] for file in home.glob("runs/*.jsonl")]
    return {records[0]["id"]: records for records in files}


def steps(home, run):
    return [record for record in traces(home)[run] if record["type"] == "step"]


def completion(reply=None, prompt_tokens=None):
    return {"choices": [{"message": reply}] if reply else [], "usage": {"prompt_tokens": prompt_tokens}}


def outgrowing(task):
    """A run that a window of 8,000 tokens cannot hold, and whose last call needs a path from its first result."""
    seen = exchange("cat notes", "The rates are loaded from conf/rates_v2.toml at start-up.")
    return [user(task), *seen, *work(60), *exchange("cat conf/rates_v2.toml", "rate = 3", id="last")]
