import random
from types import SimpleNamespace

import pytest

from pidbox_probe.brokers import task_sampler
from pidbox_probe.brokers.task_sampler import TaskSampler, Unavailable
from pidbox_probe.protocol.messages import Message

STEP_S = 0.05


class Sampler(TaskSampler):
    def __init__(self):
        super().__init__("tap", window_s=0.2, allowed_per_s=200)
        self.is_bound = False
        self.is_refused = False
        self.waiting = 0
        self.carried = 0

    def start(self):
        if self.is_refused:
            raise Unavailable
        self.is_bound = True

    def take(self):
        count = self.waiting
        self.waiting = 0
        self.carried += count
        if count:
            self.on_example(Message(b"x" * 300, None, {"hostname": "w@a"}))
        return count

    def stop(self):
        self.is_bound = False
        return self.take()


@pytest.fixture
def watch(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    fake = SimpleNamespace(monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr(task_sampler, "time", fake)
    monkeypatch.setattr(task_sampler, "random", random.Random(1))

    def run(per_s_at, is_refused=False):
        sampler = Sampler()
        sampler.is_refused = is_refused
        counts = sampler.news()
        for _ in range(round(60 / STEP_S)):
            if sampler.is_bound:
                sampler.waiting += round(per_s_at(clock.now) * STEP_S)
            clock.now = round(clock.now + STEP_S, 3)
            counts += sampler.news()
        return sampler, counts + sampler.finish()

    return run


def test_few_events_and_a_burst_are_counted_whole(watch):
    _, counts = watch(lambda t: 1500 if 30 <= t < 31 else 20)
    assert sum(one.task_events for one in counts) == 59 * 20 + 1500
    assert sum(one.task_bytes for one in counts) == 300 * (59 * 20 + 1500)
    assert not any(one.sampled for one in counts)
    assert counts[0].task_senders == ("w@a",) and len(counts) <= 61


def test_a_flood_is_sampled_and_says_so(watch):
    sampler, counts = watch(lambda t: 4000 + 40 * t)
    assert sum(one.task_events for one in counts) == pytest.approx(312_000, rel=0.02)
    assert sum(one.seconds for one in counts) == pytest.approx(60, abs=0.1)
    assert any(one.sampled for one in counts)
    assert sampler.carried < 312_000 / 10


def test_a_refusal_counts_nothing_rather_than_zero(watch):
    assert watch(lambda t: 20, is_refused=True)[1] == []
