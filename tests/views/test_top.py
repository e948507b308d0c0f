import io
import os
import signal
import subprocess
import uuid

import pytest
from rich.console import Console

from pidbox_probe.protocol.text import shell
from pidbox_probe.views.top import screen

from ..support import raw
from ..support.made import T0, busy_fleet, command, run
from ..support.probe import PROBE
from ..support.waiting import program, until


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
def test_five_hundred_workers_fit(size):
    hostile = command(49.9, "[red]\x1b[2J" + "x" * 200, ["y" * 200], routed=("z" * 200,))
    snapshot, findings, _ = run([*busy_fleet(500, 990), hostile], until=50)
    console = Console(file=io.StringIO(), width=size[0], height=size[1])
    console.print(screen(snapshot, findings, ["call " + "x" * 300] * 50, T0 + 50, *size))
    text = console.file.getvalue()
    lines = text.splitlines()
    assert len(lines) <= size[1] and max(map(len, lines)) <= size[0] and "\x1b" not in text
    assert ("[red]" in text) == (size[1] > 24)
    for part in (
        "WARNING: ",
        "First step",
        "Deliveries observed",
        "▇▇▇▇",
        " others",
        "Latest calls",
    ):
        assert part in text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_in_a_terminal_it_keeps_up_and_restores_the_screen(number, redis, request, tmp_path):
    def tmux(*words, server=f"probe-{uuid.uuid4().hex}"):  # noqa: B008
        return subprocess.check_output([program("tmux"), "-L", server, *words], text=True)

    listen = shell(
        "sh", "-c", 'echo $$ > pid; exec "$@"', "sh", *PROBE, "listen", "-b", redis.url, "--top"
    )
    tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", str(tmp_path), f"{listen}; cat")
    request.addfinalizer(lambda: tmux("kill-server"))
    until(lambda: "Latest calls" in tmux("capture-pane", "-p"), "the screen")
    assert tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "1 0\n"
    with raw.publisher(redis) as publish:
        for _ in range(5000):
            publish(raw.body("flood"))
    until(lambda: "5,000" in tmux("capture-pane", "-p"), "the count")
    os.kill(int((tmp_path / "pid").read_text()), number)
    until(lambda: "Next:" in tmux("capture-pane", "-p"), "the summary")
    assert tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"
