"""Events under other names, and messages that only look like events."""

import json

import pytest
from pika import frame, spec

from pidbox_probe.brokers.app_settings import from_app
from pidbox_probe.files.capture.decoder import decode
from pidbox_probe.protocol import celeryev

from ..packets.reading import Reading
from ..support import wire


@pytest.mark.parametrize(
    ("body", "events"), [({"type": "task-sent"}, 1), ([["an argument"], {}, {}], 0)]
)
def test_a_task_with_an_events_routing_key_is_no_event(body, events):
    content = json.dumps(body).encode()
    frames = (
        frame.Method(1, spec.Basic.Publish(exchange="shop", routing_key="task.sent")),
        frame.Header(1, len(content), spec.BasicProperties(content_type="application/json")),
        frame.Body(1, content),
    )
    segment = wire.Segment(1.0, 50_000, 5672, 1, 1, 16, b"".join(one.marshal() for one in frames))
    assert Reading(decode([wire.packets([segment])])).report["events"]["task_events"] == events


def test_bindings_are_sorted_by_their_key_and_the_queue_prefix():
    bindings = [
        ("worker.#", "shopq.1"),
        ("worker.#", "alerting"),
        ("#", "shopq.2"),
        ("task.failed", "failures"),
        ("worker.#", "pidbox-probe.1.heartbeats"),
    ]
    queues = celeryev.queues(0, "bindings", bindings, "shopq")
    assert (queues.gossip, queues.monitors, queues.task_monitors) == (1, 2, 2)


def test_the_app_names_both(tmp_path, monkeypatch):
    (tmp_path / "renamed_events.py").write_text(
        "from celery import Celery\n"
        "app = Celery(broker='amqp://', set_as_current=False)\n"
        "app.conf.update(event_exchange='shop.ev', event_queue_prefix='shopq')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    broker = from_app("renamed_events", None)
    assert (broker.event_exchange, broker.event_queue_prefix) == ("shop.ev", "shopq")
