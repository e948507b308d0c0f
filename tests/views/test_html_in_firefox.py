"""Playwright drives only a Firefox of its own making, so this one is driven through Selenium."""

import pytest
from selenium import webdriver

from ..support.waiting import TOOLS, missing, until
from .test_html import CLASHES, PODS, with_a_frozen_pod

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


@pytest.mark.parametrize("width", [450, 1200])
def test_the_verdict_the_charts_the_links_and_the_search(width, firefox, probe):
    def text(selector):
        return firefox.find_element("css selector", selector).text

    probe("report", with_a_frozen_pod(probe), "--html", "page.html")
    firefox.set_window_size(width, 900)
    firefox.get((probe.folder / "page.html").as_uri())
    until(lambda: firefox.find_elements("css selector", "#tasks text"), "the charts")
    assert "A worker does not answer" in text("h1")
    assert firefox.execute_script(f"return ({CLASHES})()") == []
    firefox.find_element("css selector", "article.warning a[href^='#call']").click()
    firefox.refresh()
    assert text("#chosen").startswith(f"conf to {PODS[0]}")
    firefox.find_element("id", "search").send_keys("id-899")
    assert text("#matches") == "1 found"
