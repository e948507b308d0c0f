"""Workers whose clocks follow Celery's rules, for the tests that need no broker."""

import random
from dataclasses import dataclass

from kombu.clocks import LamportClock

from pidbox_probe.events import EventCounts, WorkerSeen

from ..support.made import T0, command

HEARTBEAT_BYTES = 250
TASK_EVENT_BYTES = 400


@dataclass
class Worker:
    gossips: bool = True
    tasks_a_beat: int = 0
    sends_task_events: bool = False
    task_events_in: range = range(10**9)
    clock: int = 0
    since: int = 0
    until: int = 10**9


def fleet(workers, seconds=60, commands_a_beat=0, seed=0):
    """Returns the events that a tap would make, and how many copies the workers received."""
    rng = random.Random(seed)
    clocks = [LamportClock(one.clock) for one in workers]
    processed = [0] * len(workers)
    phases = [rng.uniform(0, 1.9) for _ in workers]
    events = []
    copies = 0
    for t in range(0, seconds, 2):
        running = [n for n, one in enumerate(workers) if one.since <= t < one.until]
        for turn in range(commands_a_beat):
            events.append(command(t, "stats", ticket=f"{t}-{turn}", source="fanout"))
            for n in running:
                clocks[n].forward()
        senders = [n for n in running if workers[n].sends_task_events and workers[n].tasks_a_beat]
        senders = [n for n in senders if t in workers[n].task_events_in]
        for n in sorted(running, key=phases.__getitem__):
            processed[n] += workers[n].tasks_a_beat
            for _ in range(3 * workers[n].tasks_a_beat if n in senders else 0):
                clocks[n].forward()
            seen = WorkerSeen(
                T0 + t + phases[n],
                "heartbeat",
                f"w@{n}",
                starting=t == workers[n].since > 0,
                clock=clocks[n].forward(),
                processed=processed[n],
                body_bytes=HEARTBEAT_BYTES,
            )
            events.append(seen)
            for other in running:
                if workers[other].gossips:
                    clocks[other].adjust(seen.clock)
                    copies += 1
        count = sum(3 * workers[n].tasks_a_beat for n in senders)
        events.append(
            EventCounts(
                T0 + t + 1.95,
                "tap",
                seconds=2,
                task_events=count,
                task_bytes=count * TASK_EVENT_BYTES,
                task_senders=tuple(f"w@{n}" for n in senders),
            )
        )
    return events, copies
