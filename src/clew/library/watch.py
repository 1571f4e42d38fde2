"""Knowing which files have changed without looking at each. Linux can tell; elsewhere every read looks."""

import os
import sys
import time
from typing import Any

from clew.library.paths import is_markdown
from clew.library.tree import Place, Tree, is_visible

WORTHWHILE = 300  # files; fewer are looked at in two milliseconds
TRUSTED_SECONDS = 300  # between full looks, since the kernel hears nothing of another machine's writes to a mount


class Watch:
    """The kernel queues an event before the write returns, so an empty queue means that nothing has changed."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._kernel: Any = None
        self._folders: dict[int, Place] = {}
        self._began = 0.0
        self._conditions: object = None

    def begin(self, files: int) -> None:
        """Start afresh, for a tree of about that size. Each folder must then be given to `add`."""
        self.close()
        if sys.platform == "linux" and files >= WORTHWHILE:
            from inotify_simple import INotify

            self._began, self._conditions = time.monotonic(), self._now()
            try:
                self._kernel = INotify()
            except OSError:  # the user's quota is spent
                return

    def add(self, folder: Place) -> None:
        if self._kernel is None:
            return
        from inotify_simple import flags

        events = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        try:
            self._folders[self._kernel.add_watch(self._tree.roots[folder.private] / folder.ref, events)] = folder
        except FileNotFoundError:
            pass
        except OSError:
            self.close()

    def changed(self) -> set[Place] | None:
        """The files that were touched since the last call, or None if any may have been."""
        if self._kernel is None or self._conditions != self._now() or time.monotonic() - self._began > TRUSTED_SECONDS:
            return None
        from inotify_simple import flags

        places = set()
        for event in self._kernel.read(timeout=0):
            if event.mask & (flags.ISDIR | flags.Q_OVERFLOW | flags.IGNORED):
                return None
            if is_markdown(event.name) and is_visible(event.name):
                folder = self._folders[event.wd]
                places.add(Place(folder.ref + event.name, folder.private))
        return places

    def close(self) -> None:
        if self._kernel is not None:
            self._kernel.close()
        self._kernel, self._folders = None, {}

    def _now(self) -> object:
        """What the events do not tell: a fork shares its parent's queue, and a root may appear or be swapped."""
        return os.getpid(), [root.exists() and root.stat().st_ino for root in self._tree.roots.values()]
