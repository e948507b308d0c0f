import pytest
from hypothesis import given
from hypothesis import strategies as st

from pidbox_probe.calls.selection import Moment, Selection
from pidbox_probe.events import EventQueues

from ..support.made import T0, tally
from .simulated import Worker, fleet

workers = st.builds(
    Worker,
    gossips=st.booleans(),
    tasks_a_beat=st.sampled_from([0, 1, 40]),
    sends_task_events=st.booleans(),
    clock=st.sampled_from([0, 500, 10**6]),
)


@given(st.lists(workers, min_size=1, max_size=6), st.sampled_from([0, 5]), st.integers(0, 9))
def test_the_clocks_tell_who_gossips(some, commands_a_beat, seed):
    events, copies = fleet(some, 30, commands_a_beat, seed)
    load = tally(events, until=30).events
    assert {name: one.gossip for name, one in load.workers.items()} == {
        f"w@{n}": one.gossips for n, one in enumerate(some)
    }
    assert (load.gossip.messages, load.gossip.basis) == (copies, "inferred")


def test_workers_that_come_and_go_hear_only_their_own_time():
    some = [
        Worker(until=20, clock=10**6),
        Worker(gossips=False),
        Worker(since=30),
        Worker(since=40),
    ]
    events, copies = fleet(some)
    load = tally(events, until=60).events
    assert [load.workers[f"w@{n}"].gossip for n in range(4)] == [True, False, True, True]
    assert load.gossip.messages == pytest.approx(copies, rel=0.05)
    assert load.gossip_queues == 2


@pytest.mark.parametrize("gossips", [True, False])
@pytest.mark.parametrize("span", [range(20), range(100, 200)])
def test_task_events_that_are_switched_do_not_change_the_verdict(gossips, span):
    busy = Worker(gossips, tasks_a_beat=40, sends_task_events=True, task_events_in=span)
    load = tally(fleet([busy] * 3, seconds=200)[0], until=200).events
    assert {one.gossip for one in load.workers.values()} == {gossips}


def test_what_passed_in_a_gap_is_not_taken_for_gossip():
    events, _ = fleet([Worker(gossips=False)] * 2, seconds=200, commands_a_beat=2)
    seen = [event for event in events if not 10 < event.t - T0 < 190]
    assert tally(seen, until=200).events.gossip.messages == 0


def test_one_heartbeat_tells_nothing():
    load = tally(fleet([Worker(), Worker()], seconds=2)[0], until=2).events
    assert (load.worker_events.messages, load.gossip.messages) == (2, None)
    assert [one.gossip for one in load.workers.values()] == [None, None]


def test_a_window_counts_its_own_events():
    events, _ = fleet([Worker(tasks_a_beat=1, sends_task_events=True), Worker()])
    load = tally(events, Selection(since=Moment(T0 + 20), until=Moment(T0 + 40))).events
    counts = (load.worker_events, load.gossip, load.task_events)
    assert [one.messages for one in counts] == [20, 40, 30]


def test_the_clocks_sort_queues_that_may_be_either():
    events, copies = fleet([Worker(tasks_a_beat=1, sends_task_events=True), Worker(gossips=False)])
    load = tally([EventQueues(T0, "trace", unplaced=3), *events], until=60).events
    counts = (load.gossip, load.worker_copies, load.task_copies)
    assert [one.messages for one in counts] == [copies, 2 * 60, 2 * 90]
