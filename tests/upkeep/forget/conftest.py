import json

import pytest
import tantivy
from histories import TASK, agent, exchange, user, work

from clew.words import terms

WORD = "zanzibarite"


@pytest.fixture
def secret():
    """A sentence with a word that stands nowhere else."""
    return f"Remember that the vault opens with the word {WORD} on weekdays."


@pytest.fixture
def history(secret):
    """Its fourth step is the secret."""
    return [*TASK, agent("Ready."), user(secret), agent("Noted."), user("Go on."), *exchange("ls"), *work(20)]


@pytest.fixture
def holders(home):
    """The files of the store that have the word, or the stem that indexes keep, in their bytes or their path."""
    (stem,) = terms(WORD)

    def find():
        files = (file for file in home.rglob("*") if file.is_file())
        found = (file for file in files if stem.encode() in (bytes(file) + file.read_bytes()).lower())
        indexes = (meta for meta in home.rglob("meta.json") if _may_have(meta, stem))
        return sorted(file.relative_to(home).as_posix() for file in [*found, *indexes])

    return find


def _may_have(meta, term):
    """tantivy packs its dictionaries, so they are asked. Deleted documents count, and so do segments not in use."""
    index, searcher = json.loads(meta.read_text()), tantivy.Index.open(str(meta.parent)).searcher()
    used = {segment["segment_id"].replace("-", "") for segment in index["segments"]}
    fields = [field["name"] for field in index["schema"] if field["type"] == "text"]
    unused = {file.stem for file in meta.parent.glob("*.term")} - used
    return bool(unused) or any(searcher.doc_freq(field, term) for field in fields)
