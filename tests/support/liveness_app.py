"""Tasks and handlers of healthy workers that look stuck. It imports nothing of ours.

A fleet loads it with the setting `imports`. What waits here, waits for the fleet's gate.
"""

import os
import signal
import time

from celery import Task, bootsteps, signals
from fleet_app import app, note


def wait_for_gate():
    while not os.path.exists("gate"):
        time.sleep(0.05)


def run_batch(is_long):
    note("batch")
    if is_long:
        wait_for_gate()
    else:
        time.sleep(0.2)


class OwnBatches(Task):
    """Does what celery-batches does: it buffers messages, and then calls the pool directly.

    That library requires a Celery before 5.7, so the test extra cannot name it.
    """

    def Strategy(self, task, app, consumer):
        buffer = []

        def on_message(message, body, ack, reject, callbacks, **_):
            note("taken")
            buffer.append(message)
            if len(buffer) < self.flush_every:
                return
            batch = buffer.copy()
            buffer.clear()
            consumer.pool.apply_async(
                run_batch,
                (self.is_long,),
                accept_callback=lambda *_: [consumer.call_soon(one.ack) for one in batch],
            )

        return on_message

    def start_strategy(self, app, consumer, **_):
        return self.Strategy(self, app, consumer)


if batches := app.conf.get("fleet_batch_task"):
    if app.conf.get("fleet_has_celery_batches"):
        from celery_batches import Batches
    else:
        Batches = OwnBatches

    @app.task(name="batched", base=Batches, flush_interval=900, **batches)
    def batched(requests):
        run_batch(batches["is_long"])


@app.task(name="stubborn")
def stubborn():
    signal.signal(signal.SIGTERM, lambda *_: note("survived"))
    note("started")
    wait_for_gate()


@signals.worker_process_shutdown.connect
def end_child(**_):
    note("child_ending")
    if app.conf.get("fleet_child_ends_slowly"):
        wait_for_gate()


@signals.worker_ready.connect
def settle(sender, **_):
    # A second after its start, Celery 5.7 writes its bindings again. The next time is far off.
    sender.timer.call_after(1.5, note, ("settled",))


class Connected(bootsteps.StartStopStep):
    """Unlike the signal `worker_ready`, it runs again after each reconnect."""

    requires = ("celery.worker.consumer.control:Control",)

    def start(self, consumer):
        note("connected")


app.steps["consumer"].add(Connected)
