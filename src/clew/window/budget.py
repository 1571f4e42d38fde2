"""How much of a window is left for the request."""

REPLY_SHARE, REPLY_LIMIT = 1 / 8, 4096  # kept for a reply whose length the caller does not state
LARGEST_REPLY_SHARE = 1 / 2  # many clients ask for more than a small window holds, and never use it
NEARING = 0.4  # of the window, from which a history is likely to outgrow it
RETREAT = 0.75  # of a refused request's size, that the provider is taken to accept when it gives no figures


def room_for_input(window: float, reply_tokens: int | None) -> float:
    if reply_tokens is None:
        return window - min(window * REPLY_SHARE, REPLY_LIMIT)
    return window - min(reply_tokens, window * LARGEST_REPLY_SHARE)
