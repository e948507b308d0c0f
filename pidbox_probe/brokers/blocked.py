"""The failure of a publish to a broker that has an alarm."""

from ..errors import Lost


class Blocked(Lost):
    """Unlike a lost connection, it can be used again when the alarm has ended."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"it has an alarm, {reason}, and takes no messages")
        self.reason = reason
