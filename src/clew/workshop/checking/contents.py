"""Faults in the tasks themselves, and in the sizes of the splits."""

from collections.abc import Iterator, Mapping, Sequence

from clew.words import squeeze
from clew.workshop.checking.finding import Finding, error, label, some, warning
from clew.workshop.matching import matches
from clew.workshop.oracles import wrong_answers
from clew.workshop.spec import Spec, Split
from clew.workshop.task import Task, per_history

FEW_SOURCES = 10  # with fewer, an interval is so wide that only a very large difference shows


def sizes(spec: Spec, splits: Mapping[Split, Sequence[Task]], *, searching: bool) -> Iterator[Finding]:
    for split, tasks in splits.items():
        sources, key = len({task.cluster for task in tasks}), split.replace("-", "_")
        if not sources:
            by_file = spec.tasks.search or spec.tasks.held_out
            mend = f"give them in tasks.{key}" if by_file else "add tasks of other sources, or change the seed"
            yield error("tasks", f"the {split} split has no tasks; {mend}")
        elif sources < FEW_SOURCES:
            yield warning("tasks", f"the {split} split has too few sources ({sources}) to show a modest gain; add some")
    if searching and (limit := spec.budget.trials) and limit < 2 * len(splits["search"]):
        yield warning("budget.trials", f"two arms on the search split take {2 * len(splits['search']):,}; raise it")


def faults(spec: Spec, tasks: Sequence[Task]) -> Iterator[Finding]:
    acts = spec.agent.command or spec.agent.callable  # and so may come by its evidence with no history given
    if lost := _without_their_evidence([task for task in tasks if task.history or not acts]):
        yield error("tasks", f"evidence is not in the history, in {some('task', lost)}; quote it exactly", lost)
    unanswered = [label(task) for task in tasks if not any(map(str.strip, task.answers))]
    if unanswered and spec.oracle.judge:
        yield warning("tasks", f"the judge has no reference for {some('task', unanswered)}; give answers", unanswered)
    if not spec.oracle.match:
        return
    if unanswered:
        mend = "fill it in, or name its column as tasks.fields.answers"
        yield error("tasks", f"there is no answer to match in {some('task', unanswered)}; {mend}", unanswered)
    whole = spec.oracle.match == "exact"

    def passes(task: Task, answer: str) -> bool:
        return matches(answer, task.answers, wrong_answers(task), whole=whole)

    if both := [label(task) for task in tasks if any(passes(task, wrong) for wrong in wrong_answers(task))]:
        yield error("tasks", f"an answer is both right and `wrong` in {some('task', both)}; take it out of one", both)
    if not whole and (echoed := [label(task) for task in tasks if passes(task, task.prompt)]):
        mend = 'reword them, list `wrong` answers, or match "exact"'
        yield warning("oracle", f"repeating the prompt passes {some('task', echoed)}; {mend}", echoed)


def _without_their_evidence(tasks: Sequence[Task]) -> list[str]:
    tasks = [task for task in tasks if task.evidence]
    text_of = per_history(tasks, lambda history: "\n".join(squeeze(_text(message)) for message in history))
    return [label(task) for task in tasks if not all(squeeze(passage) in text_of(task) for passage in task.evidence)]


def _text(value: object) -> str:
    """Every string in a message, a call's arguments among them."""
    if isinstance(value, dict | list):
        return " ".join(map(_text, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""
