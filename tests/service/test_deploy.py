"""The files in deploy/, each held to its real tool, and their command lines run."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from ..support.probe import ROOT
from ..support.waiting import program
from .scraping import Service

DEPLOY = ROOT / "deploy"
UNITS = ["pidbox-probe@.service", "pidbox-probe-doctor@.service"]
INSTALLED = "/opt/pidbox-probe/bin/probe"


def test_the_alert_rules():
    subprocess.run([program("promtool"), "test", "rules", DEPLOY / "alerts.test.yml"], check=True)


@pytest.mark.parametrize("name", UNITS)
def test_systemd_takes_the_unit(name, tmp_path):
    text = (DEPLOY / name).read_text().replace(INSTALLED, sys.executable)
    (tmp_path / name).write_text(re.sub(r"^#(?=\w)", "", text, flags=re.MULTILINE))
    instance = tmp_path / name.replace("@", "@shop")
    done = subprocess.run(
        [program("systemd-analyze"), "verify", instance], capture_output=True, text=True
    )
    # It only warns of a setting that it does not know.
    assert done.returncode == 0 and "pidbox-probe" not in done.stderr, done.stderr


def command_lines():
    for name in UNITS:
        text = (DEPLOY / name).read_text().replace("\\\n", "")
        line = re.search(rf"^ExecStart={INSTALLED} (.*)", text, re.MULTILINE)[1]
        yield name, shlex.split(re.sub(r"\$\w+", "", line.replace("${STATE_DIRECTORY}", ".")))
    image = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    yield "Dockerfile", json.loads(re.search(r"^CMD (.*)", image, re.MULTILINE)[1])
    for words in re.findall(
        r"args: \[(.*?)\]", (DEPLOY / "kubernetes.yaml").read_text(), re.DOTALL
    ):
        arguments = [word.strip().strip('"') for word in words.split(",")]
        yield f"kubernetes.yaml, {arguments[0]}", arguments


@pytest.mark.full
@pytest.mark.parametrize("where", dict(command_lines()))
def test_a_command_line_serves_and_stops(where, new_redis, probe):
    arguments = dict(command_lines())[where]
    # The test serves on a free port of loopback instead.
    del arguments[(at := arguments.index("--metrics")) : at + 2]
    redis = new_redis("requirepass secret")
    (probe.folder / "password").write_text("secret\n")
    settings = {"CELERY_BROKER_URL": redis.url, "PROBE_PASSWORD_FILE": "password"}
    service = Service(probe, *arguments, env=os.environ | settings)
    assert service.value("pidbox_tap_up") == 1
    service.run.end(signal.SIGTERM)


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
    tap.wait_for("seeing: commands", times=2).end()
    assert "wörd" not in tap.err + tap.out + tap.recording.read_text()


@pytest.mark.parametrize(
    "content, said",
    [(None, "No such file"), (b"\n", "alone"), (b"a\nb", "one line"), (b"\xff\xfea\0", "UTF-8")],
)
def test_a_bad_password_file_is_named(content, said, redis, probe):
    if content:
        (probe.folder / "password").write_bytes(content)
    assert said in probe.refuses("doctor", "-b", redis.url, "--password-file", "password")
