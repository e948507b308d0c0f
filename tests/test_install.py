"""Both distributions, installed as users install them and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import pytest

from .support.brokers import kill_group, spawn
from .support.made import command, record
from .support.probe import ROOT, SAMPLES
from .support.waiting import accepts, free_port, program, until

# CI runs them through `make test-install`.
pytestmark = pytest.mark.full
from_each_origin = pytest.mark.parametrize("origin", ["wheel", "git"])

APP_PINS = ["celery==5.3.6", "kombu==5.3.7", "click==8.1.7", "redis==4.6.0"]
MAX_SLIM_BYTES = 25_000_000
WORKERS = ["celery@one", "celery@two"]
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*words, cwd, status=0):
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=ENV, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def uv(*words, cwd):
    return run(
        shutil.which("uv", path=Path(sys.executable).parent) or program("uv"), *words, cwd=cwd
    )


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """The working tree as wheels, each built from its source archive, and as a git repository."""
    clone = tmp_path_factory.mktemp("clone")
    wheels = tmp_path_factory.mktemp("wheels")
    for name in ("pidbox_probe", "slim"):
        shutil.copytree(ROOT / name, clone / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *words, cwd=clone)
    for folder in (clone, clone / "slim"):
        uv("build", "--python", sys.executable, "--out-dir", wheels, cwd=folder)
    return {
        ("whole", "wheel"): next(wheels.glob("pidbox_probe-*.whl")),
        ("slim", "wheel"): next(wheels.glob("pidbox_probe_slim-*.whl")),
        ("whole", "git"): f"git+{clone.as_uri()}",
        ("slim", "git"): f"git+{clone.as_uri()}#subdirectory=slim",
    }


class Environment:
    def __init__(self, folder, *requirements):
        self.folder = folder
        self.bin = folder / ".venv" / "bin"
        uv("venv", "--python", sys.executable, cwd=folder)
        uv("pip", "install", "--python", self.bin / "python", *requirements, cwd=folder)

    def probe(self, *words, status=0):
        return run(self.bin / "probe", *words, cwd=self.folder, status=status)

    def pip(self, *words):
        pip = (sys.executable, "-m", "pip", "--python", self.bin / "python")
        return run(*pip, *words, cwd=self.folder).stdout

    def size_bytes(self):
        files = (path for path in (self.folder / ".venv").rglob("*") if path.is_file())
        return sum(path.stat().st_size for path in files if path.suffix != ".pyc")


def test_the_slim_wheel_differs_only_in_what_it_needs(origins):
    def contents(name):
        with zipfile.ZipFile(origins[name, "wheel"]) as wheel:
            files = {one: wheel.read(one) for one in wheel.namelist()}
        [about] = [message_from_bytes(files[one]) for one in files if one.endswith("/METADATA")]
        needs = {one for one in about.get_all("Requires-Dist") if "extra ==" not in one}
        code = {one: data for one, data in files.items() if ".dist-info/" not in one}
        return code, about["Requires-Python"], needs

    *whole, whole_needs = contents("whole")
    *slim, slim_needs = contents("slim")
    assert slim == whole
    assert sorted(one.partition(">")[0] for one in whole_needs ^ slim_needs) == ["pandas", "plotly"]


@from_each_origin
def test_the_whole_one_exports_and_draws(origin, origins, tmp_path):
    whole = Environment(tmp_path, origins["whole", origin])
    record(tmp_path / "in.jsonl", [command(1), command(2)])
    assert whole.probe("export", "in.jsonl", "-o", "-").stdout.count("ping") == 2
    whole.probe("report", "in.jsonl", "--html", "page.html")
    assert "Plotly" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", ["whole", "slim"])
def test_with_its_extra_each_one_serves_the_page(name, origins, tmp_path, redis, request):
    installed = Environment(tmp_path, f"{origins[name, 'wheel']}[serve]")
    port = free_port()
    words = ("serve", "-b", redis.url, "--data", "data", "--http", port)
    service = spawn([installed.bin / "probe", *words], tmp_path / "log", cwd=tmp_path, env=ENV)
    request.addfinalizer(partial(kill_group, service))
    until(lambda: accepts(port), "the service")

    def get(path):
        with urlopen(f"http://127.0.0.1:{port}/{path}", timeout=60) as answer:
            return answer.read().decode()

    until(lambda: "no-workers" in get(""), "the first visit")
    assert "pidbox_tap_up 1" in get("metrics") and "Plotly" in get("assets/plotly.js")


@from_each_origin
def test_the_slim_one_fits_beside_a_pinned_app(origin, origins, tmp_path, redis, request):
    app = Environment(tmp_path, *APP_PINS)
    before = set(app.pip("freeze").splitlines())
    before_bytes = app.size_bytes()
    app.pip("install", "--no-compile", origins["slim", origin])
    assert before <= set(app.pip("freeze").splitlines())
    added_bytes = app.size_bytes() - before_bytes
    print(f"pidbox-probe-slim adds {added_bytes / 1e6:.1f} MB")
    assert added_bytes <= MAX_SLIM_BYTES

    (tmp_path / "proj.py").write_text(
        f"from celery import Celery\napp = Celery(broker={redis.url!r})"
    )
    log = tmp_path / "workers.log"
    for name in WORKERS:
        words = (
            "-A",
            "proj",
            "worker",
            "-n",
            name,
            "-P",
            "solo",
            "--without-mingle",
            "--without-gossip",
        )
        worker = spawn([app.bin / "celery", *words], log, cwd=tmp_path, env=ENV)
        request.addfinalizer(partial(kill_group, worker))
    # A worker asks for tasks only once its event loop runs, with its mailbox subscribed.
    until(lambda: sum(one["cmd"] == "brpop" for one in redis.client.client_list()) == 2, "workers")

    fleet = ("-A", "proj")
    app.probe("ping", WORKERS[0], *fleet, "-t", "30")
    app.probe("prove", *fleet, "-t", "3")
    assert (
        WORKERS[0] in json.loads(app.probe("doctor", *fleet, "-t", "3", "--json").stdout)["workers"]
    )
    app.probe("listen", *fleet, "--duration", "0.5", "-o", "live.jsonl")
    assert app.probe("report", "live.jsonl").stdout
    assert WORKERS[0] in json.loads(app.probe("report", "live.jsonl", "--json").stdout)["workers"]

    record(tmp_path / "revoked.jsonl", [command(1, "revoke", arguments={"task_id": "t1"})])
    assert "1 revoke of t1" in app.probe("history", "revoked.jsonl", "--task", "t1").stdout

    for missing, words in {
        "pandas": ("export", "live.jsonl", "-o", "calls.csv"),
        "plotly": ("report", "live.jsonl", "--html", "page.html"),
        "starlette": ("serve", "live.jsonl"),
        "scapy": ("decode", SAMPLES / "fanout.pcap"),
    }.items():
        said = app.probe(*words, status=2).stderr
        assert f"needs {missing}" in said and "pip install" in said
    load = (app.bin / "python", "-c", "from pidbox_probe import load")
    assert "pip install pandas" in run(*load, cwd=tmp_path, status=1).stderr
