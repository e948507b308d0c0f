"""The page in a real browser, with no network."""

import json
import re

import pytest
from playwright.sync_api import sync_playwright

from pidbox_probe.events import Gap, WorkerSeen

from ..support.made import T0, answered, busy_fleet, command, in_order, record, reply
from ..support.marks import only_in_full
from ..support.probe import SAMPLES, shared
from ..support.stories import look
from ..support.waiting import program


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, probe):
    troubles, contexts = [], []

    def open_it(source, address="", **device):
        contexts.append(context := browser.new_context(offline=True, **device))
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
        page.goto((probe.folder / "page.html").as_uri() + address)
        return page

    yield open_it
    for context in contexts:
        context.close()
    assert troubles == []


def drawn(page, chart):
    page.wait_for_selector(f"#{chart} text", state="attached")
    return page.locator(f"#{chart} text").all_text_contents()


def steps(page):
    return page.locator("#sequence li > span:nth-child(2)").all_text_contents()


def column(page, number):
    return page.locator(f"#calls tbody td:nth-child({number})").all_text_contents()


def test_the_answer_the_charts_and_the_calls(open_report):
    page = open_report(SAMPLES / "fanout.pcap")
    assert page.inner_text("h1").startswith("OK No problem was found.")
    assert "discarded 14 of 27 deliveries" in page.inner_text("#seen")
    assert {"discarded: 14", "handled: 13", "celery@alpha: 9"} <= set(drawn(page, "fanout"))
    assert {"ping", "revoke", "stats"} <= set(drawn(page, "load"))
    assert "3 of 6" in drawn(page, "matrix") and "replies" in drawn(page, "latency")

    page.get_by_role("button", name="Replies").click()
    assert column(page, 7) == ["0", "0", "1", "1", "1", "1", "2", "2", "3"]
    page.fill("#search", "STATS beta")
    assert column(page, 2) == ["stats"]
    page.click("#calls tbody tr")
    page.wait_for_selector("#chosen :text('stats to')")
    assert sorted(steps(page)) == [
        "delivered to celery@alpha",
        "delivered to celery@beta",
        "delivered to mail@gamma.example.org, which discards it",
        "published by 127.0.0.1",
        "reply from celery@alpha",
        "reply from celery@beta",
    ]


@pytest.mark.full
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
    assert "gap" in drawn(page, "load") and "delivered to w@a (inferred)" in steps(page)
    assert page.locator(".badge.inferred").count() == 2


def test_text_from_the_wire_stays_text(open_report, probe):
    names = ("</script><img src=x onerror=alert(1)>", '<a href="//e.invalid">%{x}</a>')
    events = [
        command(1, names[1], [names[0], "<b>"], names[0], routed=names),
        reply(1.1, names[0], names[0]),
    ]
    page = open_report(record(probe.folder / "r", events))
    assert f"{names[1]}: 1" in drawn(page, "fanout") and f"reply from {names[0]}" in steps(page)
    assert page.locator("body img, body a:not([href^='#']), body b").count() == 0 and column(
        page, 2
    ) == [names[1]]


@pytest.mark.parametrize("calls", [3000, *only_in_full(430_000)])
def test_a_large_input_gives_a_small_page_that_says_what_it_left_out(calls, open_report, probe):
    page = open_report(record(probe.folder / "r", busy_fleet(200, calls), until=calls / 20))
    assert (probe.folder / "page.html").stat().st_size < 10_000_000
    assert "188 other workers" in " ".join(drawn(page, "fanout"))
    left_out = re.findall(r"Shows [\d,]+ of [\d,]+ \w+", page.inner_text("body"))
    assert left_out == [
        "Shows 40 of 200 workers",
        f"Shows {left_out[1].split()[1]} of {calls:,} calls",
    ]
    assert 2000 <= int(left_out[1].split()[1].replace(",", "")) < 2050


PODS = tuple(f"celery@payments-worker-high-priority-7d9f8c6b5-x{n:04}" for n in range(30))


def with_a_frozen_pod(probe, calls=0):
    """The last pod misses one ping, in the middle of so many other calls."""
    others = [one for n in range(calls) for one in answered(n / 20, to=PODS[:1], routed=PODS)]
    events = [
        *answered(0.01, routed=PODS),
        *look(1, dict.fromkeys(PODS, (0, 0)), fleet=PODS),
        *answered(75.01, routed=PODS, by=PODS[:-1]),
        *answered(76.01, "conf", PODS[:1], routed=PODS, result={"password": "made-up"}),
        command(
            77.01, "revoke", routed=PODS, arguments={"task_id": [f"id-{n}" for n in range(900)]}
        ),
        *others,
    ]
    return record(probe.folder / "pods.jsonl", in_order(events), until=160)


def test_a_finding_leads_to_its_evidence_among_thousands_of_calls(open_report, probe):
    page = open_report(with_a_frozen_pod(probe, calls=3000))
    assert page.title().startswith("pods.jsonl: ERROR: A worker does not answer")
    assert "probe ping celery@payments" in page.inner_text("header")
    page.click("article:has-text('secret-on-the-wire') a[href^='#call']")
    page.wait_for_selector("#chosen :text('conf to')")
    page.click("article:has-text('silent-worker') a[href^='#call']")
    page.wait_for_selector("#chosen :text('ping to all')")
    page.reload()
    assert steps(page)[-2:] == ["the caller's timeout runs out", f"no reply from {PODS[-1]}"]
    assert "6 more workers are not drawn" in page.inner_text("#left-out")
    page.click("article:has-text('silent-worker') a[href^='#worker']")
    assert PODS[-1] in page.wait_for_selector("tr.target").inner_text()


@pytest.mark.full
def test_a_cast_has_an_address_and_is_found_by_its_last_task_id(open_report, probe):
    source = with_a_frozen_pod(probe)
    page = open_report(source)
    page.fill("#search", "id-899")
    assert column(page, 2) == ["revoke"]
    page.click("#calls tbody tr")
    page.wait_for_selector("#chosen :text('revoke to')")
    address = page.url[page.url.index("#") :]
    assert not any(
        "timeout" in step or "reply" in step for step in steps(open_report(source, address))
    )
    assert probe.json("report", source, "--call", address[6:])["command"]["method"] == "revoke"


def test_the_search_covers_those_that_only_received(open_report):
    page = open_report(shared("flower.pcap"))
    page.fill("#search", "celery@alpha")
    assert page.inner_text("#matches") == "8 found"


def test_a_reply_that_could_not_be_seen_is_not_drawn_as_missing(open_report, probe):
    events = [WorkerSeen(T0 + 1, "heartbeat", "w@a"), command(2, ticket="t", source="fanout")]
    page = open_report(record(probe.folder / "r", events, coverage=("inferred", "partial")))
    assert steps(page)[-1] == "no reply was seen from w@a; there may have been one"
    assert page.locator("#sequence .bad").count() == 0 and column(page, 7) == ["?"]


# The pairs of labels that overlap, and the labels that run out of their chart.
CLASHES = """() => [...document.querySelectorAll(".chart")].flatMap((chart) => {
  const frame = chart.querySelector("svg").getBoundingClientRect();
  const labels = [...chart.querySelectorAll("text")].filter((one) => one.textContent.trim())
    .map((one) => [one.textContent, one.getBoundingClientRect()]);
  const meet = (a, b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  return labels.flatMap(([text, box], i) => [
    ...labels.slice(0, i).filter(([, at]) => meet(box, at)).map(([other]) => `${text} / ${other}`),
    ...(box.left < frame.left - 1 || box.right > frame.right + 1 ? [`${text} is cut`] : []),
  ]);
})"""


@pytest.mark.parametrize("where", ["phone", *only_in_full("desk", "paper")])
def test_long_names_neither_overprint_nor_get_lost(where, open_report, probe):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    page = open_report(with_a_frozen_pod(probe), **(phone if where == "phone" else {}))
    if where == "paper":
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert any(PODS[-1][-8:] in label for label in drawn(page, "fanout"))
    assert page.evaluate(CLASHES) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("#sequence", has_text=PODS[-1]).is_visible()
    # Plotly takes a swipe only through these.
    assert (page.locator(".chart .nsewdrag").count() == 0) == (where == "phone")


@pytest.mark.full
def test_the_peak_the_axes_and_the_prose(open_report, probe):
    page = open_report(with_a_frozen_pod(probe))
    assert "The busiest second was 2027-01-15 08:00:01 UTC, with 4 commands" in page.inner_text(
        "body"
    )
    assert [label for label in drawn(page, "tasks") if label.isdigit()] == ["0", "1", "2"]
    page = open_report(SAMPLES / "no-reply.pcap")
    assert (
        "`" not in page.inner_text("body") and page.inner_text("header code") == "celery worker -n"
    )
