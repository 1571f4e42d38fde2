"""Editing banks in the background, so that no request waits for it."""

import logging
import threading
from collections import deque
from itertools import count

from clew.coach.model.consultant import Consultant
from clew.coach.model.editing import consultation, records_of
from clew.coach.model.moment import Moment
from clew.trace.masking import mask
from clew.trace.trace import Trace

WAITING = 16  # moments; a model that is further behind would only write what is out of date
logger = logging.getLogger("clew")


class Upkeep:
    """Its one thread lives only while there is work."""

    def __init__(self, consultant: Consultant) -> None:
        self._consultant = consultant
        self._waiting: deque[tuple[Trace, Moment]] = deque()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def add(self, trace: Trace, moment: Moment) -> None:
        """The caller holds the trace for writing."""
        with self._lock:
            if len(self._waiting) >= WAITING:
                trace.append(consultation([], moment, "bank", self._consultant.name, "skipped"))
                return
            self._waiting.append((trace, moment))
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="clew-bank", daemon=True)
                self._thread.start()

    def close(self) -> None:
        """What waits has as long as a reminder would, and is then given up."""
        if thread := self._thread:
            thread.join(self._consultant.seconds)
        self._consultant.hang_up()
        if thread:
            thread.join()

    def _work(self) -> None:
        while job := self._next():
            try:
                self._keep(*job)
            except Exception as error:  # memory never breaks its host
                logger.warning("the bank of run %s was not updated: %s", job[0].id, mask(str(error)))

    def _next(self) -> tuple[Trace, Moment] | None:
        with self._lock:
            if not self._waiting:
                self._thread = None
            return self._waiting.popleft() if self._waiting else None

    def _keep(self, trace: Trace, moment: Moment) -> None:
        with trace.reading():
            if trace.deleted:  # the moment may hold what has been forgotten since
                return
        calls, outcome = self._consultant.consult(moment, "bank")
        with trace.writing():
            if not (lost := trace.deleted):
                refs = (trace.next_ref("item", ahead) for ahead in count())
                trace.append(*records_of(calls, moment, refs, self._consultant.name, outcome))
        if lost:
            self._consultant.retract(moment, "bank")
