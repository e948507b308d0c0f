"""Missing replies

See ["No nodes replied"](no-nodes-replied.md). `probe` reports a missing reply only if it could see
every reply at that time. RabbitMQ traces each node separately, so the trace must also hold an
earlier heartbeat or reply from that worker.
"""
