"""A prompt is a text file beside the code that uses it."""

from importlib.resources import files


def read_prompt(package: str | None, name: str) -> str:
    return files(f"{package}").joinpath(f"{name}.txt").read_text(encoding="utf-8").strip()
