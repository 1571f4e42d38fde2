"""The errors that Clew raises on purpose. Each message is one line that names the cause and the fix."""


class ClewError(Exception):
    """Bad input, a bad setting, or a store that cannot be used."""


class WindowTooSmall(ClewError):
    """What must be sent does not fit in the window, however much is cut."""


class ModelUnavailable(ClewError):
    """A model cannot be loaded or reached, refuses the request, or does not answer in time."""


class ToolsUnsupported(ModelUnavailable):
    """A language model, or its server, takes no tools. It may still answer without them."""


class BadOutput(ClewError):
    """A language model gave no usable answer in the tries or the turns that it had."""


class OverBudget(ClewError):
    """Today's cap on language models is reached, so the request was not sent."""


class CandidateFailed(ClewError):
    """A candidate's own code crashed, hung, or passed its limits."""


class CannotRun(ClewError):
    """A spec names a command or a callable that is not there."""


def described(error: BaseException) -> str:
    """Return an error's message, after its type unless it is one of Clew's own."""
    return str(error) if isinstance(error, ClewError) else f"{type(error).__name__}: {error}"


def fix_for(status: int, key: str) -> str:
    """Say what to do when a model's server answers with this status. `key` is the variable that holds its key."""
    fixes = {401: f"set ${key}", 403: f"check ${key}", 404: "check the URL and the model's name"}
    return "try again later" if status == 429 else fixes.get(status, "see the server's log")
