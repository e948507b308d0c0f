"""Stands in for RabbitMQ 4.2.6, where a passive declare needs the configure permission.

This proxy clears the passive flag, so that an older broker makes the same check and sends its own
refusal. It suits only a user who may configure none of the queues that are looked at.
"""

import contextlib
import socket
import struct

from .proxy import Proxy

METHOD_FRAME = 1
QUEUE_DECLARE = struct.pack("!HH", 50, 10)


class StrictDeclares(Proxy):
    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            if source.getsockname()[1] != self.port:
                super()._copy(source, sink)
                return
            with source.makefile("rb") as stream:
                sink.sendall(stream.read(len(b"AMQP\0\0\x09\x01")))
                while len(header := stream.read(7)) == 7:
                    kind, _, size = struct.unpack("!BHI", header)
                    rest = bytearray(stream.read(size + 1))
                    if kind == METHOD_FRAME and rest.startswith(QUEUE_DECLARE):
                        name = rest[7 : 7 + rest[6]]
                        if not name.startswith(b"pidbox-probe."):
                            rest[7 + len(name)] &= ~1
                    sink.sendall(header + rest)
            sink.shutdown(socket.SHUT_WR)
