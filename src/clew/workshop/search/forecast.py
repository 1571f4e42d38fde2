"""What the rest of a search would cost."""

from msgspec import structs

from clew.workshop.budgeting import Purse
from clew.workshop.candidates import choose
from clew.workshop.planning import Plan, plan
from clew.workshop.running import stored
from clew.workshop.search.searching import Search
from clew.workshop.spec import Spec
from clew.workshop.trial import Arm

START, OTHER = "the start", "a candidate"


def forecast(search: Search, spec: Spec, count: int, parallel: int) -> Plan:
    """The candidates to come are taken to be like the finalist so far, or else like the start."""
    earlier, first = search.earlier(), search.jobs(spec.candidates.start, START)
    others = [one for one in earlier if one.harness != spec.candidates.start]
    live = [one.harness for one in others if one.harness and (one.basis or not one.scores)]
    jobs = first + [job for harness in live for job in search.jobs(harness, OTHER)]
    sitting, best = stored(jobs, Purse(spec)), choose(earlier, spec)
    known = sitting.of(first + (search.jobs(best.harness, OTHER) if best and best.harness else []))
    for number in range(count - len(others)):
        jobs += [structs.replace(job, arm=Arm(OTHER), folder=f"{job.folder}-{number}") for job in first]
    return structs.replace(plan(jobs, sitting, known, [START, OTHER], parallel), pilot=None)
