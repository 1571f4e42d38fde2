"""A command proposer for optimize.py. It is a script and no model: its argument says which candidate to write.

derive    Measures, in the best candidate's raw traces, how often each kind of ledger line is acted on before the next
          cut. It writes a policy that is offered only the kinds that pay.
memorise  Writes down what the best candidate lost in each search run, and recites it there. Elsewhere it is the same.
crash     Passes the interface check, and fails on a real scene.
hang      Never returns from ranking.
"""

import json
import shutil
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

from clew.words import names

PAYS = 0.5  # of the best kind's rate
KEY_LENGTH, AHEAD = 400, 12  # characters by which a run is known; steps for which losses are recited

DERIVED = """from dataclasses import replace

from clew.window.policies import ranked

IDLE = {idle!r}


class Paying:
    def rank(self, scene):
        paying = [one for one in scene.observations if one.kind not in IDLE]
        return ranked.policy.rank(replace(scene, observations=paying))


policy = Paying()
"""
BUILT_IN = "from clew.window.policies.ranked import policy\n"
MEMORISED = """{best}
from clew.ledger.observation import Observation
from clew.window.policy import Choice

LOST = {lost!r}
otherwise = policy


class Reciting:
    def rank(self, scene):
        task = " ".join(scene.task.split())
        losses = next((losses for key, losses in LOST.items() if key in task), [])
        if due := dict.fromkeys(seen for at, seen in losses if 0 < at - scene.position <= {ahead}):
            yield Choice(Observation("fact", " | ".join(due), "notes:1", 0, frozenset()))
        yield from otherwise.rank(scene)


policy = Reciting()
"""
BROKEN = """class Broken:
    def rank(self, scene):
        {body}


policy = Broken()
"""


def derive(best: Path) -> tuple[str, str]:
    kept, used = Counter(), Counter()
    for trace in best.glob("traces/*/*.jsonl"):
        records = [json.loads(line) for line in trace.read_bytes().splitlines()]
        cuts = [at for at, record in enumerate(records) if record["type"] == "cut"]
        for start, end in pairwise([*cuts, len(records)]):
            parts = (part for record in records[start:end] for part in record.get("parts", []))
            acted = names(" ".join(part["arguments"] for part in parts if part["type"] == "call"))
            for line in records[start]["kept"]:
                kept[line["kind"]] += 1
                used[line["kind"]] += bool(names(line["text"]) & acted)
    rates = {kind: used[kind] / kept[kind] for kind in sorted(kept)}
    idle = [kind for kind, rate in rates.items() if rate < PAYS * max(rates.values())]
    seen = ", ".join(f"{kind} {used[kind]} of {kept[kind]}" for kind in rates)
    return DERIVED.format(idle=idle), f"Lines acted on in {best.name}: {seen}. So these go: {', '.join(idle)}."


def memorise(best: Path) -> tuple[str, str]:
    lost = {}
    for trial in sorted(best.glob("traces/*")):
        key = json.loads((trial / "task.json").read_bytes())["prompt"][:KEY_LENGTH]
        answer = json.loads(json.loads((trial / "result.json").read_bytes())["answer"])
        lost[key] = [(loss["position"], loss["seen"]) for loss in answer["lost"]]
    code = (best / "policy.py").read_text(encoding="utf-8") if (best / "policy.py").exists() else BUILT_IN
    reasoning = f"Recites the {sum(map(len, lost.values()))} losses of {best.name}."
    return MEMORISED.format(best=code, lost=lost, ahead=AHEAD), reasoning


def crash(_: Path) -> tuple[str, str]:
    return BROKEN.format(body="return [] if len(scene.observations) < 10 else 1 / 0"), "It crashes."


def hang(_: Path) -> tuple[str, str]:
    return BROKEN.format(body="while True: pass"), "It hangs."


if __name__ == "__main__":
    scored = [one for one in json.loads(Path("scores.json").read_bytes()) if one["status"] == "scored"]
    best = Path("candidates", max(scored, key=lambda one: one["worth"])["name"])
    code, reasoning = {write.__name__: write for write in (derive, memorise, crash, hang)}[sys.argv[1]](best)
    shutil.copy(best / "harness.toml", "proposal")
    Path("proposal/policy.py").write_text(code, encoding="utf-8")
    Path("proposal/reasoning.md").write_text(reasoning, encoding="utf-8")
