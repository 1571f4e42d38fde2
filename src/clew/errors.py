"""The errors that Clew raises on purpose. Each message is one line that names the cause and the mend."""


class ClewError(Exception):
    """Bad input, a bad setting, or a store that cannot be used."""


class WindowTooSmall(ClewError):
    """What must be sent does not fit in the window, however much is cut."""


class ModelUnavailable(ClewError):
    """An encoder or a reranker cannot be loaded or used."""
