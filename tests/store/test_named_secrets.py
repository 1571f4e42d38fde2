"""A value under a telling name or in a telling sentence is masked, and code is left alone."""

import json
import random
import re
import tomllib
from pathlib import Path
from string import ascii_letters, digits

import pytest
from histories import agent, exchange, steps, user
from hypothesis import given, settings
from hypothesis import strategies as st

from clew.store.secrets.masking import MASK, mask

CASES = tomllib.loads((Path(__file__).parents[2] / "benchmarks/masking_cases.toml").read_text(encoding="utf-8"))
MARKED = re.compile("«(.*?)»")
PIECES = sorted({piece for case in CASES["secret"] for piece in re.findall(r"\w+|\W", MARKED.sub(r"\1", case))})
texts = st.lists(st.sampled_from([*PIECES, MASK, *[" ", "password", ": ", "=", '"'] * 40]), max_size=20).map("".join)


def stored(memory, home, texts):
    memory.add_run(
        [user("Read these."), *(one for text in texts for one in exchange("cat", text)), agent("Ok.")], id="r"
    )
    return [step["parts"][0]["text"] for step in steps(home, "r") if step["role"] == "tool"]


def test_the_secret_goes_from_the_trace_and_its_name_stays(memory, home):
    kept = stored(memory, home, [MARKED.sub(r"\1", case) for case in CASES["secret"]])
    assert kept == [MARKED.sub(MASK, case) for case in CASES["secret"]]


def test_code_and_talk_of_secrets_are_stored_as_they_are(memory, home):
    assert stored(memory, home, CASES["harmless"]) == CASES["harmless"]


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_calls_arguments_are_judged_as_their_text_would_be(ensure_ascii):
    cases = [*CASES["secret"], *CASES["harmless"]]
    given = [json.dumps({"content": MARKED.sub(r"\1", case)}, ensure_ascii=ensure_ascii) for case in cases]
    assert [json.loads(mask(one))["content"] for one in given] == [MARKED.sub(MASK, case) for case in cases]


@pytest.mark.parametrize("form", ["DB_PASSWORD=§", "password: §", 'token = "§"', "The password for staging is §"])
def test_a_generated_password_goes_whole_though_its_punctuation_reads_as_code(form):
    dice = random.Random(0)
    drawn = ["".join(dice.choices(ascii_letters + digits + "!@#$%^&*()[]{}<>?.,;:", k=20)) + "7" for _ in range(200)]
    assert sum(mask(form.replace("§", one)) == form.replace("§", MASK) for one in drawn) >= 190


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(texts)
def test_any_mix_of_names_and_values_settles_and_leaves_json_valid(text):
    assert mask(mask(text)) == mask(text)
    assert isinstance(json.loads(mask(json.dumps({"text": text}))), dict)


@pytest.mark.parametrize("form", ["password: §", "setx API_KEY §", "the password is §", "_authToken=§"])
@pytest.mark.parametrize("path", ["notes/§.md", "notes/§/mail/post.md"])
def test_a_named_secret_goes_from_the_name_of_a_file_or_a_folder(form, path):
    text = path.replace("§", form)
    assert mask(text.replace("§", "Zq7xk29vLmAb12cd")) == text.replace("§", MASK)
