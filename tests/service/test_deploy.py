"""The files in deploy/, each held to its real tool, and their command lines run."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from urllib.request import urlopen

import pytest

from ..support.probe import ROOT
from ..support.waiting import program, until

DEPLOY = ROOT / "deploy"
UNIT = DEPLOY / "pidbox-probe@.service"
INSTALLED = "/opt/pidbox-probe/bin/probe"


def test_the_alert_rules():
    subprocess.run([program("promtool"), "test", "rules", DEPLOY / "alerts.test.yml"], check=True)


def test_systemd_takes_the_unit(tmp_path):
    text = UNIT.read_text().replace(INSTALLED, sys.executable)
    (tmp_path / UNIT.name).write_text(re.sub(r"^#(?=\w)", "", text, flags=re.MULTILINE))
    instance = tmp_path / UNIT.name.replace("@", "@shop")
    done = subprocess.run(
        [program("systemd-analyze"), "verify", instance], capture_output=True, text=True
    )
    # It only warns of a setting that it does not know.
    assert done.returncode == 0 and "pidbox-probe" not in done.stderr, done.stderr


def command_lines():
    line = re.search(rf"^ExecStart={INSTALLED} (.*)", UNIT.read_text(), re.MULTILINE)[1]
    yield "systemd", shlex.split(line.replace("$OPTIONS", ""))
    image = (DEPLOY / "Dockerfile").read_text()
    yield "Docker", json.loads(re.search(r"^CMD (.*)", image, re.MULTILINE)[1])
    words = re.search(r"args: \[(.*?)\]", (DEPLOY / "kubernetes.yaml").read_text())[1]
    yield "Kubernetes", [word.strip().strip('"') for word in words.split(",")]


@pytest.mark.full
@pytest.mark.parametrize("where", dict(command_lines()))
def test_a_command_line_serves_and_stops(where, new_redis, probe):
    arguments = dict(command_lines())[where]
    # The test has a folder of its own, and a free port of loopback.
    for flag, value in (("--data", "data"), ("--http", "0")):
        arguments[arguments.index(flag) + 1] = value
    redis = new_redis("requirepass secret")
    (probe.folder / "password").write_text("secret\n")
    settings = {"CELERY_BROKER_URL": redis.url, "PROBE_PASSWORD_FILE": "password"}
    run = probe.start(*arguments, env=os.environ | settings).wait_for("serving http")
    url = re.search(r"http://\S+/", run.err)[0] + "healthz"
    until(lambda: json.load(urlopen(url, timeout=30))["sees_broker"], "the broker")
    run.end(signal.SIGTERM)


def test_a_password_file_as_windows_saves_it_is_read_again_after_a_change(new_redis, probe):
    password = "p@ss/wörd #1 "
    redis = new_redis()
    redis.client.config_set("requirepass", password)
    file = probe.folder / "password"
    file.write_bytes(f"\ufeff{password}\r\n".encode())
    tap = probe.listen(redis.url, "--password-file", file)
    file.write_text("second")
    redis.config.write_text(redis.config.read_text() + "\nrequirepass second")
    redis.restart()
    tap.wait_for("Every command is visible", times=2).end()
    assert "wörd" not in tap.err + tap.out + tap.recording.read_text()


@pytest.mark.parametrize(
    "content, said",
    [(None, "No such file"), (b"\n", "alone"), (b"a\nb", "one line"), (b"\xff\xfea\0", "UTF-8")],
)
def test_a_bad_password_file_is_named(content, said, redis, probe):
    if content:
        (probe.folder / "password").write_bytes(content)
    assert said in probe.refuses("doctor", "-b", redis.url, "--password-file", "password")
