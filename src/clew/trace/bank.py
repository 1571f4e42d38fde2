"""A run's bank: the items that the coach's model has written, and has not deleted since."""

from collections.abc import Container, Mapping

from clew.trace.records import Consultation, Item

ITEMS_KEPT = 40  # the latest; a model that never deletes must not slow every cut


def banked(bank: Mapping[str, Item], record: Item | Consultation) -> dict[str, Item]:
    """The bank after a record."""
    if isinstance(record, Consultation):
        return {ref: item for ref, item in bank.items() if ref not in record.deletes}
    if record.forgotten:
        return dict(bank)
    kept = [
        old for old in bank.values() if old.kind != record.kind or (old.kind != "status" and old.text != record.text)
    ]
    return {item.ref: item for item in [*kept, record][-ITEMS_KEPT:]}


def standing(bank: Mapping[str, Item], steps: Container[str], abandoned: Container[str]) -> list[Item]:
    """The items whose steps are real, and were not taken back."""
    return [
        item
        for item in bank.values()
        if item.cites and all(ref in steps and ref not in abandoned for ref in item.cites)
    ]
