import pytest
from scripted import Scripted

from clew import Memory

NOTES = {
    "infra/database/staging.md": "The staging database listens on port 5433.",
    "infra/database/production.md": "The production database listens on port 6543.",
    "process/releases/tags.md": "Releases are tagged by the release bot every Tuesday.",
}


@pytest.fixture
def write(home):
    """Edit the library as a person or `git pull` would."""

    def write(ref, text):
        path = home / "library" / ref
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    return write


@pytest.fixture
def notes(write):
    for ref, text in NOTES.items():
        write(ref, text)


@pytest.fixture
def doubting(notes, write):
    """Another entry says otherwise, so the search is never sure, wherever its fitted bar lies."""
    write("infra/database/unchecked.md", "The staging database listens on port 5999.")


@pytest.fixture
def model():
    return Scripted()


@pytest.fixture
def advised(home, model):
    with Memory(home, llm=model) as memory:
        yield memory
