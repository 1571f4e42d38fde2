"""Drop the oldest steps and remember nothing: the baseline."""

from clew.window.policy import Choice, Scene


class Forgetful:
    remembers = False

    def rank(self, scene: Scene) -> list[Choice]:
        return []


policy = Forgetful()
