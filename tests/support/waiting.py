"""Waiting for conditions, free ports, and what to do when a tool is not installed."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

TOOLS = Path(os.environ.get("PROBE_TEST_TOOLS", Path.home() / ".cache" / "pidbox-probe"))


def until(condition, what="a condition", timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return value


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


def accepts(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def missing(what, how="run scripts/install-test-tools"):
    message = f"{what} is not installed: {how}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def program(name):
    return shutil.which(name) or missing(name)
