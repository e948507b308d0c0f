"""Takes the README's pictures of a real fleet. Usage: python -m scripts.pictures"""

import io
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from pidbox_probe.protocol.text import shell
from tests.support.brokers import RabbitMQ
from tests.support.fleet import Fleet
from tests.support.probe import PROBE, Probe
from tests.support.serving import Served
from tests.support.waiting import program, until

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
WORKERS = [f"celery@pod-{n}" for n in range(1, 6)]
COLUMNS, ROWS = 100, 24
WIDTH = 1200


def watch(folder: Path) -> str:
    """Sends liveness pings and a few other calls. Returns the live screen, with its colours."""

    def tmux(*words: str) -> str:
        command = [program("tmux"), "-u", "-S", str(folder / "tmux"), *words]
        return subprocess.check_output(command, text=True, cwd=folder)

    with ExitStack() as stack:
        stack.callback((rabbitmq := RabbitMQ("4", folder)).stop)
        (vhost := rabbitmq.vhost("shop")).trace()
        stack.callback((fleet := Fleet(vhost.url, folder)).stop)
        fleet.start(*WORKERS)
        listen = shell(*PROBE, "listen", "-b", vhost.url, "--top", "-o", "control.jsonl")
        tmux("new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS), f"{listen}; cat")
        stack.callback(tmux, "kill-server")
        until(lambda: "Latest calls" in tmux("capture-pane", "-p"))
        start = time.monotonic()
        for n, worker in enumerate(WORKERS * 30):
            time.sleep(max(start + n * 0.4 - time.monotonic(), 0))
            fleet.call("ping", worker)
            for method in ("stats", "active_queues") if n % 25 == 10 else ():
                fleet.call(method)
        screen = tmux("capture-pane", "-p", "-e", "-N")
        tmux("send-keys", "C-c")
        until(lambda: "Next:" in tmux("capture-pane", "-p"))
    return screen


def picture_the_service(page: Page, folder: Path) -> None:
    """A fleet in which one worker keeps crashing, and tasks pile up."""
    with ExitStack() as stack:
        stack.callback((rabbitmq := RabbitMQ("4", folder)).stop)
        (vhost := rabbitmq.vhost("shop")).trace()
        stack.callback((fleet := Fleet(vhost.url, folder)).stop)
        *steady, crasher = WORKERS[:4]
        fleet.start(*steady, pool="threads", concurrency=2)
        stack.callback((probe := Probe(folder)).stop)
        management = rabbitmq.management.replace("//", "//guest:guest@")
        served = Served(probe, "-b", vhost.url, "--management-url", management, "--watch", 10)
        for run in range(3):
            fleet.start(crasher, pool="threads", concurrency=2)
            fleet.nap(40, 8)
            for worker in steady:
                served.wait_for_visits()
                fleet.call("ping", worker, timeout=5)
            if run == 1:
                fleet.cast("revoke", task_id=str(uuid.uuid4()))
            if run < 2:
                fleet.workers[crasher].kill()
                served.wait_for_visits(2)
        page.set_default_timeout(120_000)
        page.goto(served.url)
        page.wait_for_selector("#now [data-finding^=restart-loop]")
        page.wait_for_selector("#outcome:has-text('1 answered')")
        call = page.locator("#call").bounding_box()
        assert call
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": call["y"] + call["height"] + 12}
        page.screenshot(path=PICTURES / "serve.png", full_page=True, clip=clip)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        console = Console(file=io.StringIO(), record=True, width=COLUMNS)
        console.print(Text.from_ansi(watch(folder).rstrip("\n")))
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, reduced_motion="reduce")
        page.set_content(console.export_html(theme=MONOKAI))
        page.add_style_tag(content="pre { width: fit-content; padding: 1em; font-size: 17px }")
        page.locator("pre").screenshot(path=PICTURES / "top.png")
        (folder / "serve").mkdir()
        picture_the_service(page, folder / "serve")


if __name__ == "__main__":
    main()
