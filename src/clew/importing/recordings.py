"""Adding one recorded run. A conversation is one run, whether it came by hook, proxy or import."""

from clew.formats.naming import id_beside, is_among, under_stored_id
from clew.formats.recording import Recording
from clew.importing.merging import complete, is_worded_otherwise
from clew.memory import Memory
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.trace.users import OWNERS, Scope, user_of


def add_recording(memory: Memory, store: Store, recording: Recording, scope: Scope = OWNERS) -> str:
    """Only what is new is written. Gives the id of the run that holds it."""
    recording = under_stored_id(recording, lambda id: store.trace_file(id).exists())
    if user_of(store, recording.id) not in (None, scope.user):  # then it goes beside that run, or joins an unnamed one
        recording = recording._replace(id=memory.run(id=recording.id, user=scope).id)
    trace = Trace(store, recording.id)
    with trace.reading():
        is_merged = is_worded_otherwise(trace, recording)
        id = recording.id if is_merged else id_beside(recording, trace.order)
    if is_merged:
        complete(trace, recording)
    if is_merged or (id == recording.id and is_among(recording, trace.order)):
        memory.run(id=id, user=scope).finish(recording.success)
        return id
    return memory.add_run(recording.messages, id=id, user=scope, model=recording.model, success=recording.success)
