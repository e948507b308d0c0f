"""Makes test workers and Flower count Celery's events. It imports nothing of ours.

A fleet loads it with the setting `imports`. While the file `hush` exists, no heartbeat is sent.
"""

import os

from celery.events.dispatcher import EventDispatcher
from celery.events.receiver import EventReceiver
from celery.worker.consumer.gossip import Gossip
from celery.worker.heartbeat import Heart
from fleet_app import note

publish = EventDispatcher._publish
hear = Gossip.on_message
monitor = EventReceiver._receive
beat = Heart._send


def counted_publish(self, event, producer, routing_key, **options):
    note(routing_key.partition(".")[0] + "_events")
    return publish(self, event, producer, routing_key, **options)


def counted_hear(*args):
    note("gossip_deliveries")
    return hear(*args)


def counted_monitor(*args):
    note("monitor_deliveries")
    return monitor(*args)


def beat_unless_hushed(*args, **options):
    return None if os.path.exists("hush") else beat(*args, **options)


EventDispatcher._publish = counted_publish
Gossip.on_message = counted_hear
EventReceiver._receive = counted_monitor
Heart._send = beat_unless_hushed
