"""The broker's password from a file, as systemd, Docker and Kubernetes hand out secrets."""

from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import ProbeError
from .options import FILE, Command

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings

MAX_CHARS = 65_536


def read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARS + 1)
    except OSError as error:
        raise ProbeError(f"cannot read the password file ({error.strerror}): {path}") from None
    except UnicodeError:
        raise ProbeError(f"the password file {path} is not UTF-8 text.") from None
    password = text.rstrip("\n")
    if not password or "\n" in password or len(text) > MAX_CHARS:
        raise ProbeError(f"the password file {path} must hold the password alone, on one line.")
    return password


def option(command: Command) -> Command:
    """Goes below `broker_options.broker`, and sets the password in what that passes."""

    @click.option(
        "--password-file",
        type=FILE,
        envvar="PROBE_PASSWORD_FILE",
        help="Take the broker's password from this file, which is read again at each reconnect. "
        "Or set PROBE_PASSWORD_FILE.",
    )
    @wraps(command)
    def with_password(
        broker: "BrokerSettings | None", password_file: Path | None, **rest: Any
    ) -> Any:
        if broker and password_file:
            first = read(password_file)
            # A pipe, as in <(vault read ...), can be read only once.
            given = partial(read, password_file) if password_file.is_file() else first
            broker = replace(
                broker,
                endpoints=tuple(replace(one, given_password=given) for one in broker.endpoints),
                write_endpoints=tuple(
                    replace(one, given_password=given) for one in broker.write_endpoints
                ),
            )
        return command(broker=broker, **rest)

    return with_password
