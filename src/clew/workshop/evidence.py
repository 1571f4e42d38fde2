"""A decision's evidence in words and figures, for the terminal and for the library."""

import platform
from importlib.metadata import version

from clew.trace.masking import mask
from clew.words import squeeze
from clew.workshop.comparison import Difference
from clew.workshop.promoting import CHALLENGER, INCUMBENT, Decision
from clew.workshop.spec import Spec

HEADERS = "measure", "split", "incumbent", "candidate", "difference", "95% interval"
_FORMS = {"success": ".1%", "cost": ",.0f", "tokens": ",.0f", "dollars": ".5f"}


def figures(decision: Decision) -> list[list[str]]:
    """Each measure on the search split next to the same on the held-out one, where overfitting shows."""
    if decision.held_out is None:
        return []
    old, new = decision.held_out.arm(INCUMBENT), decision.held_out.arm(CHALLENGER)
    searched = {
        "success": (decision.incumbent.search_success, decision.challenger.search_success),
        "cost": (decision.incumbent.search_cost, decision.challenger.search_cost),
    }
    rows = []
    for measure, form in _FORMS.items():
        if difference := new.differences.get(measure):
            if measure in searched:
                rows.append([measure, "search", *_cells(*searched[measure], form), ""])
            cells = _cells(getattr(old, measure), getattr(new, measure), form)
            rows.append([measure, "held-out", *cells, _interval(difference, form)])
    return rows


def extent(decision: Decision) -> str:
    if decision.held_out is None:
        return ""
    success = decision.held_out.arm(CHALLENGER).differences["success"]
    return f"{decision.search_tasks:,} in the search; {success.tasks:,} held out, from {success.sources:,} sources"


def looks_overfitted(decision: Decision) -> bool:
    """Whether the search's gain is more than the held-out interval allows."""
    old, new = decision.incumbent.search_success, decision.challenger.search_success
    if decision.held_out is None or old is None or new is None:
        return False
    high = decision.held_out.arm(CHALLENGER).differences["success"].high
    return high is not None and new - old > max(high, 0)


def account(decision: Decision, spec: Spec, encoder: str) -> str:
    """The Markdown that opens a promoted harness's entry."""
    agent, uses = spec.agent, decision.uses
    facts = {
        "Spec": spec.name + (f". {spec.unit}" if spec.unit else ""),
        "Model": agent.model or "none named",
        "Window": f"{agent.window:,} tokens" if agent.window else "",
        "Incumbent": decision.incumbent.name if decision.incumbent.name == "start" else "the harness promoted before",
        "Tasks": extent(decision),
        "Uses of the held-out tasks": f"{uses.used} of {uses.allowed}, this one included" if uses else "",
        "Versions": f"Clew {version('clew-memory')}, Python {platform.python_version()}, encoder {encoder}",
    }
    table = [HEADERS, ["---"] * len(HEADERS), *figures(decision)]
    parts = [
        f"# The harness for {spec.name}",
        f"Candidate {decision.challenger.name} won on held-out tasks: {decision.ruling.reason}.",
        "## Evidence",
        "\n".join(f"- {label}: {squeeze(fact)}" for label, fact in facts.items() if fact),
        "\n".join(f"| {' | '.join(row)} |" for row in table),
        "Figures are means for a task. Cost is an estimate of the input under prefix caching, in tokens.",
    ]
    return mask("\n\n".join(parts))


def _cells(old: float | None, new: float | None, form: str) -> list[str]:
    difference = "" if old is None or new is None else format(new - old, f"+{form}")
    return [*("" if value is None else format(value, form) for value in (old, new)), difference]


def _interval(difference: Difference, form: str) -> str:
    return "" if difference.low is None else f"{difference.low:+{form}} to {difference.high:+{form}}"
