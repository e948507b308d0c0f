"""Plain pika consumers, in one process, that time themselves.

Usage: consumers.py URL PREFETCH QUICK_S SLOW_S. Each handles QUICK messages quickly and the rest
slowly, and at the end the deliver-to-ack times of all are printed.
"""

import json
import sys
import time
from collections import deque

import pika
from pika.adapters.select_connection import IOLoop

# Most are slow, so that the median dwarfs the time in the socket, which only a capture sees.
CONSUMERS, QUICK, SLOW = 10, 150, 190


class Consumer:
    def __init__(self, connection, prefetch, paces, times):
        self.loop, self.paces, self.times = connection.ioloop, paces, times
        self.waiting, self.done = deque(), 0

        def on_channel(channel):
            self.channel = channel
            channel.basic_qos(prefetch_count=prefetch)
            channel.basic_consume("work", self.on_message)

        connection.channel(on_open_callback=on_channel)

    def on_message(self, _channel, method, *_):
        self.waiting.append((time.time(), method.delivery_tag))
        if len(self.waiting) == 1:
            self.begin()

    def begin(self):
        self.loop.call_later(self.paces[self.done >= QUICK], self.finish)

    def finish(self):
        since, tag = self.waiting.popleft()
        self.channel.basic_ack(tag)
        self.times.append(time.time() - since)
        self.done += 1
        if len(self.times) == CONSUMERS * (QUICK + SLOW):
            self.loop.call_later(0.1, self.loop.stop)
        elif self.waiting:
            self.begin()


def main(url, prefetch, *paces):
    loop, times, paces = IOLoop(), [], [*map(float, paces)]
    for _ in range(CONSUMERS):
        pika.SelectConnection(
            pika.URLParameters(url),
            lambda connection: Consumer(connection, int(prefetch), paces, times),
            custom_ioloop=loop,
        )
    loop.start()
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
