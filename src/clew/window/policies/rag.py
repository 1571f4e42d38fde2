"""Plain vector search, as a baseline."""

from collections.abc import Iterator

from clew.window.policy import Choice, Scene


class Nearest:
    by_meaning_alone = True

    def rank(self, scene: Scene) -> Iterator[Choice]:
        return (Choice(passage, score, "near in meaning") for passage, score in scene.nearest)


policy = Nearest()
