"""The page in a real browser, with no network."""

import json
import re

import pytest
from playwright.sync_api import sync_playwright

from pidbox_probe.events import Gap, WorkerSeen

from ..support.made import T0, busy_fleet, command, record, reply
from ..support.probe import SAMPLES
from ..support.waiting import program


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, probe):
    troubles, context = [], browser.new_context(offline=True)

    def open_it(source):
        probe("report", source, "--html", "page.html", "--force")
        page = context.new_page()
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on(
            "console", lambda message: message.type == "error" and troubles.append(message.text)
        )
        page.on(
            "request",
            lambda one: one.url.startswith(("file:", "data:", "blob:")) or troubles.append(one.url),
        )
        page.goto((probe.folder / "page.html").as_uri())
        return page

    yield open_it
    context.close()
    assert troubles == []


def drawn(page, chart):
    page.wait_for_selector(f"#{chart} text", state="attached")
    return page.locator(f"#{chart} text").all_text_contents()


def column(page, number):
    return page.locator(f"#calls tbody td:nth-child({number})").all_text_contents()


def test_the_answer_the_charts_and_the_calls(open_report):
    page = open_report(SAMPLES / "fanout.pcap")
    assert "discarded 14 of 27 deliveries" in page.inner_text("h1")
    assert {"discarded: 14", "handled: 13", "celery@alpha: 9"} <= set(drawn(page, "fanout"))
    assert {"ping", "revoke", "stats"} <= set(drawn(page, "load"))
    assert "3 of 6" in drawn(page, "matrix") and "replies" in drawn(page, "latency")

    page.get_by_role("button", name="Replies").click()
    assert column(page, 7) == ["0", "0", "1", "1", "1", "1", "2", "2", "3"]
    page.fill("#search", "STATS beta")
    assert column(page, 2) == ["stats"]
    page.click("#calls tbody tr")
    steps = sorted(text.partition(",")[0] for text in drawn(page, "sequence") if "," in text)
    assert steps == ["discarded", "handled", "handled", "publish", "reply", "reply", "timeout"]


def test_light_dark_and_print(open_report):
    page = open_report(SAMPLES / "hoarding.pcap")
    assert "prefetch-hoarding" in page.inner_text("#findings") and "reserved" in drawn(
        page, "tasks"
    )
    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != light
    page.emulate_media(media="print")
    assert page.evaluate(paper) == light and page.pdf().startswith(b"%PDF")


def test_gaps_are_no_zeros_and_inferred_figures_look_different(open_report, probe):
    events = [WorkerSeen(T0 + t, "heartbeat", "w@a") for t in range(0, 30, 2)]
    events += [command(2, source="fanout"), Gap(T0 + 10, "tap", "lost", T0 + 19.5)]
    page = open_report(
        record(probe.folder / "r", events, until=29, coverage=("inferred", "partial"))
    )
    [(_, heights)] = json.loads(page.text_content("#data"))["load"]["series"]
    assert heights == [0, 0, 1] + [0] * 7 + [None] * 10 + [0] * 10
    assert "gap" in drawn(page, "load") and "handled (inferred)" in drawn(page, "sequence")
    assert page.locator(".badge.inferred").count() == 2


def test_text_from_the_wire_stays_text(open_report, probe):
    names = ("</script><img src=x onerror=alert(1)>", '<a href="//e.invalid">%{x}</a>')
    events = [
        command(1, names[1], [names[0], "<b>"], names[0], routed=names),
        reply(1.1, names[0], names[0]),
    ]
    page = open_report(record(probe.folder / "r", events))
    assert f"{names[1]}: 1" in drawn(page, "fanout") and set(names) <= set(drawn(page, "sequence"))
    assert page.locator("body img, body a, body b").count() == 0 and column(page, 2) == [names[1]]


@pytest.mark.parametrize("calls", [3000, pytest.param(430_000, marks=pytest.mark.full)])
def test_a_large_input_gives_a_small_page_that_says_what_it_left_out(calls, open_report, probe):
    page = open_report(record(probe.folder / "r", busy_fleet(200, calls), until=calls / 20))
    assert (probe.folder / "page.html").stat().st_size < 10_000_000
    assert "188 other workers" in " ".join(drawn(page, "fanout"))
    left_out = re.findall(r"Shows [\d,]+ of [\d,]+ \w+", page.inner_text("body"))
    assert left_out == ["Shows 40 of 200 workers", f"Shows 2,000 of {calls:,} calls"]
