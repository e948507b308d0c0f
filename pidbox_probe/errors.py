"""The errors that a user sees."""

from importlib.util import find_spec


class ProbeError(Exception):
    """Bad usage, unreadable input or no broker. The message names the cause and the remedy."""


class Lost(Exception):
    """An open connection to a broker failed."""


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise ProbeError(
            f"{purpose} needs {module}, which is in the '{extra}' extra of pidbox-probe. "
            f"In its checkout, run: pip install '.[{extra}]'"
        )
