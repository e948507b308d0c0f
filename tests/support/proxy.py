"""A loopback TCP proxy that can cut its connections, or silently drop what they carry."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._muted = set()
        self.refusing = False
        # The first 64 kB or so that passed, in either direction.
        self.carried = bytearray()
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, broker):
        return broker.url.replace(f":{broker.port}/", f":{self.port}/")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refusing:
                    client.close()
                    continue
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source not in self._muted:
                    sink.sendall(data)
                if len(self.carried) < 65536:
                    self.carried += data
            if source not in self._muted:
                sink.shutdown(socket.SHUT_WR)

    def mute(self):
        self._muted.update(self._sockets)

    def cut(self):
        for one in self._sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def stop(self):
        self._sockets.append(self._listener)
        self.cut()
