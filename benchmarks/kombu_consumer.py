"""The peer of `probe listen`: a kombu consumer that only decodes.

Usage: URL COUNT [EXCHANGE KEY]
"""

import sys

import kombu

exchange, key = sys.argv[3:] or ("celery.pidbox", "")
queue = kombu.Queue("peer", kombu.Exchange(exchange, no_declare=True), key, exclusive=True)
left = int(sys.argv[2])


def on_message(_body, _message):
    global left
    left -= 1


with (
    kombu.Connection(sys.argv[1]) as connection,
    connection.Consumer([queue], no_ack=True, callbacks=[on_message]),
):
    print("listening", file=sys.stderr, flush=True)
    while left:
        connection.drain_events()
