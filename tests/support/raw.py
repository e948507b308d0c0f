"""Publishes on the control exchange without Celery, for floods and bad bodies."""

import base64
import contextlib
import json
import time
import uuid

import amqp

JSON = "application/json"
PICKLE = "application/x-python-serialize"


def body(method="ping", *destination, reply=False, **arguments):
    fields = {"method": method, "arguments": arguments, "destination": list(destination) or None}
    if reply:
        fields["ticket"] = str(uuid.uuid4())
        fields["reply_to"] = {"exchange": "reply.celery.pidbox", "routing_key": str(uuid.uuid4())}
    return json.dumps(fields).encode()


def declare(vhost):
    """The exchanges, as Celery declares them."""
    with vhost.channel() as channel:
        for name, kind in (("celery.pidbox", "fanout"), ("reply.celery.pidbox", "direct")):
            channel.exchange_declare(name, kind, auto_delete=False)


@contextlib.contextmanager
def publisher(broker):
    """Yields `send(body, content_type, **headers)`. All is at the broker when the block ends."""

    def headers_with(more):
        return {"clock": 1, "expires": time.time() + 1, **more}

    if broker.url.startswith("redis"):

        def send(data, content_type=JSON, **headers):
            envelope = {
                "body": base64.b64encode(data).decode(),
                "content-type": content_type,
                "content-encoding": "utf-8",
                "headers": headers_with(headers),
                "properties": {
                    "body_encoding": "base64",
                    "delivery_tag": str(uuid.uuid4()),
                    "delivery_info": {},
                },
            }
            broker.client.publish("/0.celery.pidbox", json.dumps(envelope))

        yield send
        return
    with broker.channel() as channel:

        def send(data, content_type=JSON, **headers):
            message = amqp.Message(
                data, content_type=content_type, application_headers=headers_with(headers)
            )
            channel.basic_publish(message, "celery.pidbox")

        yield send
        channel.basic_qos(0, 1, False)
