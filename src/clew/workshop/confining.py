"""Running a candidate's Python in a process of its own, with limits on time and memory and without the user's keys.

This guards against mistakes. It is not a security sandbox: the code has the user's files and the network.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NoReturn, TextIO, TypeVar, cast

import msgspec

from clew.errors import CandidateFailed, CannotRun
from clew.trace.masking import mask
from clew.window.policy import Choice, Policy, Scene
from clew.words import clip, squeeze
from clew.workshop.processes import tail, tethered
from clew.workshop.spec import Candidates
from clew.workshop.wire import Fault, Load, Numbering, Rank, Ranking, Rarity, Ready, Reply, send

PASSED_ON = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYTHONPATH", "PYTHONHASHSEED", "SYSTEMROOT")
START_SECONDS = 60  # for Python itself on a busy machine; the candidate's time begins after it
REPLY_LIMIT = 16 * 2**20  # bytes
OUTPUT_KEPT = 20_000  # bytes, from the end of what the code printed
PROBLEM_LENGTH = 300
T = TypeVar("T")


@contextmanager
def confined(code: str, limits: Candidates, log: TextIO | None = None) -> Iterator[Policy]:
    """The policy that the code defines. What it prints goes to `log`, by default standard error.

    If it ever failed, CandidateFailed is raised on leaving, whoever caught it meanwhile.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, tempfile.TemporaryFile() as output:
        own = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), home) | {"OPENBLAS_NUM_THREADS": "1"}
        env = {name: os.environ[name] for name in PASSED_ON if name in os.environ} | own
        command, pipe = [sys.executable, "-P", "-u", "-m", "clew.workshop.cell"], subprocess.PIPE
        try:
            with tethered(command, stdin=pipe, stdout=pipe, stderr=output, cwd=home, env=env) as (child, kill):
                policy = _Confined(child, kill, code, limits)
                try:
                    yield policy
                except Exception:
                    if not policy.problem:
                        raise
                if policy.problem:
                    raise CandidateFailed(policy.problem)
        finally:
            (log or sys.stderr).write(mask(tail(output, OUTPUT_KEPT)))


class _Confined:
    def __init__(
        self, child: "subprocess.Popen[bytes]", kill: Callable[[], None], code: str, limits: Candidates
    ) -> None:
        self.problem = ""
        self._child, self._kill, self._seconds = child, kill, limits.seconds
        self._requests, self._replies = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        self._lock = threading.Lock()  # a proxy may compose for several runs at once
        try:
            with self._within(START_SECONDS, "start"):
                self._receive(Ready)
        except CandidateFailed as error:
            raise CannotRun(f"cannot start a process for a candidate's code: {error}") from None
        with self._within(limits.seconds, "load"):
            send(self._requests, Load(code, limits.megabytes))
            ready = self._receive(Ready)
        self.remembers, self.by_meaning_alone = ready.remembers, ready.by_meaning_alone

    def rank(self, scene: Scene) -> list[Choice]:
        numbering = Numbering()
        request = _request(scene, numbering)
        with self._lock, self._within(self._seconds, "rank"):
            send(self._requests, request)
            ranking = self._receive(Ranking, scene.rarity)
            numbering.receive(ranking.items)
            return [Choice(numbering.observations[number], score, why) for number, score, why in ranking.choices]

    def _receive(self, kind: type[T], rarity: Callable[[str], float] | None = None) -> T:
        while line := self._replies.readline(REPLY_LIMIT):
            if len(line) == REPLY_LIMIT:
                self._fail(f"its answer is over {REPLY_LIMIT // 2**20} MiB")
            reply = msgspec.json.decode(line, type=Reply)
            if isinstance(reply, kind):
                return reply
            if not (rarity and isinstance(reply, Rarity)):
                self._fail(reply.problem if isinstance(reply, Fault) else "it answered out of turn")
            send(self._requests, rarity(reply.term))
        raise BrokenPipeError

    @contextmanager
    def _within(self, seconds: float, doing: str) -> Iterator[None]:
        """Killing it at the deadline also ends any wait on its pipes."""
        if self.problem:
            raise CandidateFailed(self.problem)
        timer = threading.Timer(seconds, self._end, [f"it took over {seconds:g} s to {doing}"])
        timer.daemon = True
        timer.start()
        try:
            yield
        except (msgspec.DecodeError, IndexError) as error:
            self._fail(f"its answer is malformed: {error}")
        except OSError:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
            self._fail(f"its process ended with {self._child.returncode}")
        finally:
            timer.cancel()

    def _end(self, problem: str) -> None:
        self.problem = self.problem or clip(squeeze(mask(problem)), PROBLEM_LENGTH) or "it failed"
        self._kill()

    def _fail(self, problem: str) -> NoReturn:
        self._end(problem)
        raise CandidateFailed(self.problem) from None


def _request(scene: Scene, numbering: Numbering) -> Rank:
    offered = [numbering.number(one) for one in scene.observations]
    nearest = [(numbering.number(one), float(score)) for one, score in scene.nearest]
    rarities = {term: scene.rarity(term) for one in scene.observations for term in one.terms}
    start = scene.task, scene.recent, offered, scene.position, scene.room
    return Rank(numbering.unsent, *start, dict(scene.use), rarities, nearest, scene.settings)
