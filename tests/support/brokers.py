"""Private RabbitMQ and Redis servers on free loopback ports."""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import quote

import amqp
import redis

from .waiting import TOOLS, accepts, free_port, missing, program, until

RABBITMQ = {"3": Path("/usr/lib/rabbitmq/bin"), "4": TOOLS / "rabbitmq-4" / "bin"}
# For the tests that need no particular version: the newest that is installed.
RABBITMQ["any"] = next(
    (folder for folder in (RABBITMQ["4"], RABBITMQ["3"]) if (folder / "rabbitmq-server").exists()),
    Path(shutil.which("rabbitmq-server") or RABBITMQ["4"] / "none").resolve().parent,
)
# On a small machine, Erlang's busy waiting starves the workers and makes rabbitmqctl crawl.
NO_BUSY_WAIT = "+sbwt none +sbwtdcpu none +sbwtdio none"
# py-amqp hangs up on a broker that takes no data for a second, as a busy one does under a flood.
amqp.transport.DEFAULT_SOCKET_SETTINGS["TCP_USER_TIMEOUT"] = 60_000


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def spawn(command, log, **options):
    with open(log, "ab") as output:
        return subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )


class RabbitMQ:
    def __init__(self, major, folder, certificates=None, erlang_flags="", settings=()):
        self.bin = RABBITMQ[major]
        self.folder = folder
        if not (self.bin / "rabbitmq-server").exists():
            missing("RabbitMQ" if major == "any" else f"RabbitMQ {major}")
        self.port, self.tls_port, self.http_port, epmd_port = (free_port() for _ in range(4))
        self.management = f"http://127.0.0.1:{self.http_port}"
        settings = [
            f"listeners.tcp.1 = 127.0.0.1:{self.port}",
            "management.tcp.ip = 127.0.0.1",
            f"management.tcp.port = {self.http_port}",
            "collect_statistics_interval = 500",
            "distribution.listener.interface = 127.0.0.1",
            *settings,
        ]
        if certificates:
            settings += [
                f"listeners.ssl.1 = 127.0.0.1:{self.tls_port}",
                f"ssl_options.cacertfile = {certificates}/ca.pem",
                f"ssl_options.certfile = {certificates}/server.pem",
                f"ssl_options.keyfile = {certificates}/server.key",
                "ssl_options.verify = verify_peer",
                "ssl_options.fail_if_no_peer_cert = true",
            ]
        (folder / "rabbitmq.conf").write_text("\n".join(settings) + "\n")
        (folder / "plugins").write_text("[rabbitmq_management,rabbitmq_event_exchange].")
        self.env = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_CRASH_DUMP": str(folder / "crash.dump"),
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": f"probe{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            "RABBITMQ_PID_FILE": str(folder / "pid"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{NO_BUSY_WAIT} {erlang_flags}",
            "RABBITMQ_CTL_ERL_ARGS": NO_BUSY_WAIT,
        }
        self.epmd = spawn(["epmd"], folder / "epmd.out", env=self.env)
        until(lambda: accepts(epmd_port), "epmd")
        self.start()

    def start(self):
        self.process = spawn([self.bin / "rabbitmq-server"], self.folder / "out", env=self.env)

        def up():
            assert self.process.poll() is None, (self.folder / "out").read_text()
            return accepts(self.port) and accepts(self.http_port)

        try:
            until(up, "RabbitMQ", timeout=120)
        except BaseException:
            self.stop()
            raise

    def restart(self):
        os.kill(self.pid, signal.SIGTERM)
        self.process.wait(60)
        self.start()

    def stop(self):
        kill_group(self.process)
        kill_group(self.epmd)

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    def ctl(self, *arguments):
        command = [self.bin / "rabbitmqctl", "-q", *arguments]
        return subprocess.run(command, env=self.env, check=True, capture_output=True).stdout

    def api(self, path, body=None, method=None):
        request = urllib.request.Request(
            f"{self.management}/api/{path}",
            data=None if body is None else json.dumps(body).encode(),
            method=method or ("GET" if body is None else "PUT"),
            headers={
                "Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
                "Content-Type": "application/json",
            },
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.loads(response.read() or "null")

    def vhost(self, name=None):
        return Vhost(self, name or f"v{uuid.uuid4().hex[:8]}")


class Vhost:
    """One test's own part of a RabbitMQ."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.path = quote(name, safe="")
        self.port = server.port
        self.url = f"amqp://guest:guest@127.0.0.1:{server.port}/{name}"
        server.api(f"vhosts/{self.path}", {})
        self.permit("guest", ".*", ".*", ".*")

    def permit(self, user, configure, write, read):
        rights = {"configure": configure, "write": write, "read": read}
        self.server.api(f"permissions/{self.path}/{user}", rights)

    def user(self, configure=".*", write=".*", read=".*", password="pw"):
        name = f"u{uuid.uuid4().hex[:8]}"
        self.server.api(f"users/{name}", {"password": password, "tags": ""})
        self.permit(name, configure, write, read)
        return self.url.replace("guest:guest", f"{name}:{quote(password, safe='')}")

    def trace(self, on=True):
        self.server.api(f"vhosts/{self.path}", {"tracing": on})

    def names(self, kind):
        return {item["name"] for item in self.server.api(f"{kind}/{self.path}?disable_stats=true")}

    @contextlib.contextmanager
    def channel(self):
        with amqp.Connection(f"127.0.0.1:{self.port}", virtual_host=self.name) as connection:
            yield connection.channel()

    def ready(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).message_count

    def remove(self):
        self.server.api(f"vhosts/{self.path}", method="DELETE")


class Redis:
    def __init__(self, folder, *settings, sentinel=False):
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.config = folder / f"redis-{self.port}.conf"
        self.flags = ["--sentinel"] if sentinel else []
        common = [f"port {self.port}", "bind 127.0.0.1", f"dir {folder}"]
        self.config.write_text("\n".join([*common, *([] if sentinel else ['save ""']), *settings]))
        self.client = redis.Redis("127.0.0.1", self.port)
        self.start()

    def start(self):
        command = [program("redis-server"), self.config, *self.flags]
        self.process = spawn(command, self.folder / "redis.out")
        until(lambda: accepts(self.port), "Redis")

    def stop(self):
        kill_group(self.process)

    def restart(self):
        self.stop()
        self.start()

    def user(self, rules, password="pw"):
        name = f"u{uuid.uuid4().hex[:8]}"
        self.client.execute_command("ACL", "SETUSER", name, "on", f">{password}", *rules.split())
        return self.url.replace("//", f"//{name}:{password}@")

    def ready(self, queue):
        return self.client.llen(queue)


def make_certificates(folder):
    """A private CA, and a server and a client certificate that it signed."""

    def issue(name, subject, *more):
        command = [
            program("openssl"),
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-days",
            "2",
        ]
        command += ["-subj", f"/CN={subject}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*command, *more], cwd=folder, check=True, capture_output=True)

    issue("ca", "test-ca", "-addext", "keyUsage=critical,keyCertSign")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("server", "localhost", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("client", "client", *signed)
    return folder


def everything_on(broker):
    """The names of its keys, or of its queues and exchanges."""
    if broker.url.startswith("redis"):
        return set(broker.client.keys())
    return broker.names("queues") | broker.names("exchanges")
