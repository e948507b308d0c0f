"""tcpdump for one port on loopback, and for what `also` matches in a test's own namespace."""

import os
import signal
import socket
import subprocess

from .waiting import missing, program, until


class Capture:
    def __init__(self, port, path, interface="lo", also=None):
        self.path = path
        self._port = port
        log = path.with_suffix(".log")
        only = f"(host 127.0.0.1 and port {port})" + (f" or ({also})" if also else "")
        command = [program("tcpdump"), "-U", "-B", "65536", "-i", interface, "-w", "-"]
        with path.open("wb") as out, log.open("wb") as err:
            self._process = subprocess.Popen([*command, only], stdout=out, stderr=err)
        until(lambda: "listening" in log.read_text() or self._process.poll() is not None, "tcpdump")
        if self._process.poll() is not None:
            missing("the right to capture", "run the tests as root")

    def __enter__(self):
        return self.path

    def __exit__(self, *_):
        # tcpdump hands packets over in blocks, so a datagram marks the end of what we want.
        mark = os.urandom(16)
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.sendto(mark, ("127.0.0.1", self._port))

        def has_arrived():
            with self.path.open("rb") as file:
                file.seek(max(self.path.stat().st_size - 2**22, 0))
                return mark in file.read()

        try:
            until(has_arrived, "tcpdump to catch up")
        finally:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
