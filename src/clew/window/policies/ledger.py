"""The newest observations, unranked."""

from collections.abc import Iterator

from clew.window.policy import Choice, Scene


class Newest:
    def rank(self, scene: Scene) -> Iterator[Choice]:
        for observation in reversed(scene.observations):
            age = scene.position - observation.position
            yield Choice(observation, 1 / (1 + age), f"{age} steps old")


policy = Newest()
