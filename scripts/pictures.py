"""Takes the README's pictures of a real fleet. Usage: python -m scripts.pictures"""

import io
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from pidbox_probe.protocol.text import shell
from tests.support.brokers import RabbitMQ
from tests.support.fleet import Fleet
from tests.support.probe import PROBE
from tests.support.waiting import program, until

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
WORKERS = [f"celery@pod-{n}" for n in range(1, 6)]
COLUMNS, ROWS = 100, 24


def watch(folder: Path) -> str:
    """Records liveness pings and a few other calls. Returns the live screen, with its colours."""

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


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        console = Console(file=io.StringIO(), record=True, width=COLUMNS)
        console.print(Text.from_ansi(watch(folder).rstrip("\n")))
        report = [*PROBE, "report", "control.jsonl", "--html", "report.html"]
        subprocess.run(report, cwd=folder, check=True, capture_output=True)
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 1250}, offline=True)
        page.goto((folder / "report.html").as_uri())
        page.wait_for_selector("#fanout text")
        page.screenshot(path=PICTURES / "report.png")
        page.set_content(console.export_html(theme=MONOKAI))
        page.add_style_tag(content="pre { width: fit-content; padding: 1em; font-size: 17px }")
        page.locator("pre").screenshot(path=PICTURES / "top.png")


if __name__ == "__main__":
    main()
