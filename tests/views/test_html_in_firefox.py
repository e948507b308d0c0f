"""Playwright drives only a Firefox of its own making, so this one is driven through Selenium."""

import pytest
from selenium import webdriver

from ..support.serving import Served
from ..support.waiting import TOOLS, missing, until
from .browser import CLASHES
from .test_html import PODS, a_frozen_pod

pytestmark = pytest.mark.full


@pytest.fixture
def firefox():
    folder = TOOLS / "firefox" / "bin"
    if not (folder / "geckodriver").exists():
        missing("Firefox", "run make test-full")
    options = webdriver.FirefoxOptions()
    options.binary_location = str(folder / "FirefoxApp" / "firefox")
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(str(folder / "geckodriver"))) as one:
        yield one


@pytest.mark.parametrize(("kind", "width"), [("file", 450), ("file", 1200), ("served", 1200)])
def test_the_verdict_the_timeline_the_links_and_the_search(kind, width, firefox, probe):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def text(selector):
        return firefox.execute_script(f"return document.querySelector('{selector}')?.innerText")

    source = a_frozen_pod(probe.folder / "pods.jsonl")
    probe("report", source, "--html", path := probe.folder / "page.html")
    firefox.set_window_size(width, 900)
    firefox.get(path.as_uri() if kind == "file" else Served(probe, source).url)
    until(lambda: firefox.find_elements("css selector", "#timeline text"), "the timeline")
    assert "A worker does not answer" in text("h1")
    assert firefox.execute_script(f"return ({CLASHES})()") == []
    find("#calls a[href^='#call=conf']").click()
    until(lambda: "call=conf" in firefox.current_url, "the call's address")
    firefox.refresh()
    assert text("#chosen").startswith(f"conf to {PODS[0]}")
    find("#search").send_keys("id-899")
    until(lambda: text("#chosen").startswith("revoke") and text("#matches")[:2] == "1 ", "a match")
