"""Hosts of a test's own: network namespaces with no name, which go when their last process does."""

import contextlib
import ctypes
import os
import subprocess

from .waiting import missing, program

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _this_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _enter(namespace):
    if _libc.setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


class Host:
    def __init__(self):
        home = _this_namespace()
        try:
            if _libc.unshare(_CLONE_NEWNET):
                missing("the right to make network namespaces", "run the tests as root")
            self._namespace = _this_namespace()
            _enter(home)
        finally:
            os.close(home)
        self.run("ip link set lo up")

    @contextlib.contextmanager
    def entered(self):
        """The sockets that this thread opens, and the processes that it starts, are the host's."""
        before = _this_namespace()
        _enter(self._namespace)
        try:
            yield
        finally:
            _enter(before)
            os.close(before)

    def run(self, *commands):
        with self.entered():
            for name, *arguments in map(str.split, commands):
                subprocess.run([program(name), *arguments], check=True)

    def turn_on(self, setting):
        with self.entered(), open(f"/proc/sys/net/ipv4/{setting}", "w") as file:
            file.write("1")

    def nat(self, hook, rule):
        self.run(
            "nft add table ip nat",
            f"nft add chain ip nat {hook} {{ type nat hook {hook} priority 0 ; }}",
            f"nft add rule ip nat {hook} {rule}",
        )

    def connect(self, other, name, subnet):
        """A cable, on which this host is SUBNET.1 and the other SUBNET.2."""
        there = f"/proc/{os.getpid()}/fd/{other._namespace}"
        self.run(f"ip link add {name} type veth peer name {name} netns {there}")
        for number, host in enumerate((self, other), 1):
            host.run(f"ip addr add {subnet}.{number}/24 dev {name}", f"ip link set {name} up")

    def close(self):
        os.close(self._namespace)
