import pytest
from msgspec.structs import replace

from pidbox_probe.events import Mailbox, WorkerSeen

from ...support.made import FLEET, T0, answered, command, findings, reply

ID = "duplicate-node-name"


def beats(*pids, starting=False):
    events = [WorkerSeen(T0 + t, "heartbeat", "w@a", pid=pid) for t, pid in enumerate(pids)]
    return [*events[:-1], replace(events[-1], starting=starting), command(9)]


@pytest.mark.parametrize(
    ("events", "how"),
    [
        ([*answered(1, by=["w@a", "w@b", "w@a"])], "answered twice"),
        (beats(7, 8, 7), "pid 7 and pid 8"),
        ([Mailbox(T0 + 1, "passive declare", "w@a", True, 2), command(2)], "2 consumers"),
    ],
)
def test_what_shows_two_processes(events, how):
    [finding] = findings(ID, events)
    assert finding.subject == "w@a" and how in finding.summary


def test_a_restart_or_a_ticket_used_again_shows_none():
    assert findings(ID, beats(7, 8, 8)) == []
    assert findings(ID, beats(7, 8, 7, starting=True)) == []
    again = [command(t, ticket="t", arguments={"n": t}) for t in (1, 2)]
    replies = [reply(t + 0.1, name, "t") for t in (1, 2) for name in FLEET]
    assert findings(ID, [*again, *replies]) == []
