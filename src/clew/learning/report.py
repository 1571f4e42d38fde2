"""What one round of learning read and wrote."""

from msgspec import Struct

from clew.lessons.lesson import Kind, Status


class Written(Struct, frozen=True):
    ref: str
    new: bool
    kind: Kind
    status: Status
    support: int
    because: str
    told: str
    warnings: list[str]  # of its check and its copies, if it is no longer active


class Report(Struct, frozen=True, kw_only=True):
    read: int = 0  # runs
    others: int = 0  # runs that are not the owner's, and are never read
    distilled: int = 0  # runs that a model read
    undistilled: int = 0  # runs that it was to read, and has not
    stopped: str = ""  # why the model did not read them
    lessons: list[Written] = []
    waiting: int = 0  # findings that are remembered, and are no lesson until another run bears them out
    batch: str | None = None  # for `undo`; None if nothing was written
