"""Does the source support this? One table of model-labelled cases."""

import pytest

from clew.ledger.english import mentions
from clew.ledger.grounding import support

SOURCE = "Ana runs v3.1.4 from conf/app.toml, with a 30s timeout and 1,000 rows. Start it with `make serve --port 80`."


@pytest.mark.parametrize(
    ("claim", "invented", "share"),
    [
        ("Ana runs 3.1.4.", [], 1),
        ("The timeout is 30, for 1000 rows.", [], 1),
        ("Start it with `make serve`.", [], 1),
        ("The rows are slow.", [], 0.5),
        ("Bruno runs it.", ["bruno"], 0.5),
        ("It has 100 rows.", ["100"], 0.5),
        ("Use --force.", ["--force"], 0),
        ("", [], 1),
    ],
)
def test_exact_values_must_be_in_the_source_and_other_words_count_as_a_share(claim, invented, share):
    found = support(claim, SOURCE)
    assert (found.invented, found.share) == (invented, share)


def test_the_verb_that_opens_advice_is_no_name_and_ignored_terms_do_not_count():
    found = support("Check rows in conf/app.yaml.", SOURCE, ignoring={"check", "yaml"}, is_advice=True)
    assert (found.invented, found.share) == (["conf/app.yaml"], 1)


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("-p 5433", "5433", True),
        ("-p 54330", "5433", False),
        ("a5433f", "5433", False),
        ("v3.1.4", "3.1", False),
        ("after 30s", "30", True),
        ("origin/release-2.4.", "release-2.4", True),
        ("release-2.4-hotfix", "release-2.4", False),
        ("test_app.py", "app.py", False),
        ("redis-backed", "redis", True),
    ],
)
def test_a_value_is_found_only_whole(text, value, expected):
    assert mentions(text, value) == expected
