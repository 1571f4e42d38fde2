"""The encoder, the reranker and the vectors. Nothing is downloaded or converted, and no address or code is called."""

from collections.abc import Generator, Iterator

from clew.errors import ModelUnavailable
from clew.models.bert import places
from clew.models.encoders import DOTTED_PATH, URL, load_encoder, load_reranker
from clew.store.diagnosis import Diagnosis, ok, relayed, warning
from clew.store.interfaces import Cache
from clew.store.settings import OFF
from clew.store.store import Store

ENOUGH = 0.9  # of passages with a vector; the latest few are always still to come
_WITHOUT = {"encoder": "recall is by words alone", "reranker": "deep recall is not reranked"}


def check(store: Store) -> Iterator[Diagnosis]:
    name = yield from _model("encoder", store.settings.encoder)
    yield from _model("reranker", store.settings.reranker)
    if name is not None:
        yield from _vectors(store, name or None)


def _model(role: str, spec: str) -> Generator[Diagnosis, None, str | None]:
    """Returns the name that its vectors go by: empty if only calling it would tell, and None if it makes none."""
    if spec == OFF:
        yield ok(role, "switched off")
        return None
    if URL.match(spec) or DOTTED_PATH.fullmatch(spec):
        yield ok(role, f"{'an endpoint' if URL.match(spec) else spec}, which was not tried")
        return ""
    try:
        if not places(spec)[1].is_dir():
            yield warning(f"no-{role}", "", f"the {role} {spec} is not ready, so {_WITHOUT[role]}", "run `clew sync`")
            return None
        model = (load_encoder if role == "encoder" else load_reranker)(spec, download=False)
    except ModelUnavailable as error:
        yield relayed("fault", f"broken-{role}", "", error)
        return None
    yield ok(role, spec)
    return getattr(model, "name", None)


def _vectors(store: Store, encoder: str | None) -> Iterator[Diagnosis]:
    """Of the runs, and of the entries of each checkout."""
    names = Cache.STEPS, f"{Cache.ENTRIES}/{store.checkout}"
    passages, embedded = map(sum, zip(*(store.index(name).survey(encoder) for name in names), strict=True))
    if not passages and any(store.runs.glob("*.jsonl")):
        yield warning("no-vectors", "", "the runs are not indexed yet, so none is found by meaning", "run `clew sync`")
    elif embedded < ENOUGH * passages:
        text = f"{passages - embedded:,} of {passages:,} passages have no vector, and are found by words alone"
        yield warning("no-vectors", "", text, "run `clew sync`")
    elif passages:
        yield ok("vectors", f"{embedded:,} of {passages:,} passages")
