"""A pitfall: one slip, as often as it was met."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from clew.coach.pitfalls.slips import Fix, Slip

SEVERAL = 2  # runs; one that met a slip alone may have brought it about


@dataclass(frozen=True)
class Pitfall:
    slips: tuple[Slip, ...]  # newest first

    @property
    def subject(self) -> str:
        return self.slips[0].subject

    @cached_property
    def runs(self) -> list[str]:
        return list(dict.fromkeys(slip.run for slip in self.slips))

    @cached_property
    def support(self) -> int:
        """The runs that met it. A crash counts once for a task, since each trial of that reproduces the same fault."""
        return len({slip.task if slip.kind == "crashed" else slip.run for slip in self.slips})

    @cached_property
    def examples(self) -> list[Slip]:
        """The latest of each of its errors, the commonest first."""
        errors = Counter(slip.error for slip in self.slips)
        return [next(slip for slip in self.slips if slip.error == error) for error, _ in errors.most_common()]

    @cached_property
    def fix(self) -> Fix | None:
        """The latest of the kind that worked most often."""
        fixes = [slip.fix for slip in self.slips if slip.fix]
        programs = Counter(fix.program for fix in fixes)
        return max(fixes, key=lambda fix: programs[fix.program], default=None)

    @cached_property
    def signs(self) -> frozenset[str]:
        """What came before it in several runs."""
        seen = Counter(sign for _, sign in {(slip.run, sign) for slip in self.slips for sign in slip.signs})
        return frozenset(sign for sign, runs in seen.items() if runs >= SEVERAL)


def gather(slips: Iterable[Slip], least: int = SEVERAL) -> list[Pitfall]:
    """Those that at least so many runs met, the commonest first."""
    groups: defaultdict[str, list[Slip]] = defaultdict(list)
    for slip in slips:
        groups[slip.subject].append(slip)
    pitfalls = (Pitfall(tuple(group)) for group in groups.values())
    return sorted((one for one in pitfalls if one.support >= least), key=lambda one: -one.support)
