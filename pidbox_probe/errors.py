"""The errors that a user sees."""

from importlib.util import find_spec


class ProbeError(Exception):
    """Bad usage, unreadable input or no broker. The message names the cause and the remedy."""


class CannotRecord(ProbeError):
    """A recording takes no more lines, as on a full disk. Its writer must not be used again."""

    def __init__(self, message: str, cause: str | None) -> None:
        super().__init__(message)
        self.cause = cause


class Lost(Exception):
    """An open connection to a broker failed."""


def require(module: str, extra: str | None, purpose: str, package: str | None = None) -> None:
    """Says what to install if `module` is missing.

    `package` is its name for pip, where that differs. `extra` is ours that holds it, if any.
    """
    if find_spec(module) is not None:
        return
    package = package or module
    advice = f"{purpose} needs {package}. Run: pip install {package}"
    if extra:
        advice += f" (or, in a checkout of pidbox-probe: pip install '.[{extra}]')"
    raise ProbeError(advice)
