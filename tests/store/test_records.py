from typing import get_args

from clew.store.records import Record
from clew.store.step import Part

STORED = """start step rewrite cut note reminder sequel item consultation story short edits request usage overflow
finish text reasoning call result media"""


def test_the_stored_tags_never_change():
    assert [kind.__struct_config__.tag for kind in (*get_args(Record), *get_args(Part))] == STORED.split()
