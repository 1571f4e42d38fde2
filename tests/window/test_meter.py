import pytest
from histories import TASK, agent, completion, text, tokens, user, work

from clew import Memory, WindowTooSmall

CHAT = [*TASK, *(m for n in range(12) for m in (agent("plain words " * 40), user(f"and then {n}")))]
CHAT += [m for n in range(40) for m in (agent("数据库端口" * 20), user(f"然后 {n}"))]
TOKENIZERS = {
    "a token for each byte of Chinese": lambda view: tokens(view) + sum(3 for c in text(view) if not c.isascii()),
    "thrifty": tokens,
    "twice as dear": lambda view: 2 * tokens(view),
}


def converse(run, history, count):
    counts = []
    for end in range(2, len(history) + 1, 2):
        counts.append(count(run.compose(history[:end], reply_tokens=500)))
        run.record(completion(prompt_tokens=counts[-1]))
    return counts


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.fault("bad-cut")
def test_estimates_follow_reported_usage_so_the_window_is_filled_and_not_passed(memory, caplog, tokenizer):
    assert 2100 < max(converse(memory.run(3000), CHAT, TOKENIZERS[tokenizer])) <= 2500
    assert not caplog.text


def test_what_was_learnt_outlasts_a_restart(memory, home):
    history = [*TASK, *work(8)]
    converse(memory.run(3000), history[:10], TOKENIZERS["twice as dear"])
    with Memory(home) as restarted:
        assert 2 * tokens(restarted.run(3000).compose(history, reply_tokens=500)) <= 2500


def test_a_provider_that_truncates_is_reported_once_and_not_believed(memory, caplog):
    sent = []
    converse(memory.run(4000), [*TASK, *work(40)], lambda view: sent.append(tokens(view)) or min(sent[-1], 1000))
    assert caplog.text.count("truncated") == 1
    assert max(sent) <= 3500


@pytest.mark.parametrize("error", ["context_length_exceeded", "This model's maximum context length is 2500 tokens."])
def test_a_refusal_gives_a_shorter_view_and_later_ones_stay_short(memory, error):
    run, history = memory.run(8000), [*TASK, *work(40)]
    refused = tokens(run.compose(history[:30]))
    assert tokens(run.shrink(RuntimeError(error))) < 0.8 * refused
    assert max(tokens(run.compose(history[:end])) for end in range(32, len(history), 2)) < refused


def test_another_error_is_not_taken_for_a_refusal(memory):
    run = memory.run(8000)
    run.compose(TASK)
    assert run.shrink("rate limit reached") is None


def test_a_refusal_that_no_cut_can_satisfy_leaves_the_run_usable(memory):
    run = memory.run(8000, id="r")
    run.compose(TASK)
    with pytest.raises(WindowTooSmall):
        run.shrink("context_length_exceeded")
    assert run.compose([*TASK, *work(3)]) == [*TASK, *work(3)]
