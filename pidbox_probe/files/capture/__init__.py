"""A capture to TCP streams, to AMQP or RESP, to events. Bytes in, events out."""
