"""The page in a real browser: the file of `report --html`, and `probe serve FILE`."""

import re
from itertools import count

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from pidbox_probe.events import Gap, WorkerSeen

from ..support.made import (
    T0,
    answered,
    busy_fleet,
    command,
    heartbeats,
    in_order,
    record,
    reply,
)
from ..support.marks import only_in_full
from ..support.probe import SAMPLES, Probe
from ..support.serving import Served
from ..support.stories import look
from ..support.waiting import until
from .browser import (  # noqa: F401
    CLASHES,
    PHONE,
    browser_fixture,
    cells,
    chromium_fixture,
    drag,
    fates,
    labels,
    listed,
    shows,
)

FANOUT = SAMPLES / "fanout.pcap"
THOUSANDS = tuple(f"celery@payments-worker-high-priority-7d9f8c6b5-x{n:04}" for n in range(2000))
PODS = THOUSANDS[:30]
MARKUP = ("</script><img src=x onerror=alert(1)>@a", '<a href="//e.invalid">%{x}</a>')


def a_frozen_pod(path, calls=0):
    """The last pod misses one ping, in the middle of so many other calls."""
    others = [one for n in range(calls) for one in answered(n / 20, to=PODS[:1], routed=PODS)]
    ids = [f"id-{n}" for n in range(900)]
    events = [
        *answered(0.01, routed=PODS),
        *look(1, dict.fromkeys(PODS, (0, 0)), fleet=PODS),
        *answered(75.01, routed=PODS, by=PODS[:-1]),
        *answered(76.01, "conf", PODS[:1], routed=PODS, result={"password": "made-up"}),
        command(77.01, "revoke", routed=PODS, arguments={"task_id": ids, "terminate": True}),
        *others,
    ]
    return record(path, in_order(events), until=160)


def a_frozen_pod_among_many_calls(path):
    return a_frozen_pod(path, calls=3000)


def thousands_of_workers(path):
    """Of those asked for their `stats`, five answer late and five never."""
    events = [
        *(WorkerSeen(T0 + 0.5, "heartbeat", name, starting=True) for name in THOUSANDS),
        *answered(0.8, "clock", routed=THOUSANDS),
        *answered(1, to=THOUSANDS[7:8], routed=THOUSANDS),
        command(2, "stats", ticket="mixed", routed=THOUSANDS),
        *(reply(2.01, name, "mixed") for name in THOUSANDS[:1990]),
        *(reply(4 + n, name, "mixed") for n, name in enumerate(THOUSANDS[1990:1995])),
    ]
    return record(path, events, until=30)


def a_gap_and_no_tracing(path):
    events = [
        *(one for name in ("w@a", "w@b") for one in heartbeats(name, 0, 60)),
        command(5, to=["w@a"], ticket="unseen", source="fanout"),
        Gap(T0 + 60, "tap", "lost the broker", T0 + 180),
        *(one for name in ("w@a", "w@b") for one in heartbeats(name, 180, 240)),
    ]
    return record(path, in_order(events), until=240, coverage=("inferred", "partial"))


def markup_for_names(path):
    worker, method = MARKUP
    events = [
        WorkerSeen(T0, "heartbeat", worker, starting=True),
        replace(command(1, method, [worker, "<b>@b"], worker, routed=[worker]), sender=method),
        reply(1.1, worker, worker),
        command(2, "revoke", [worker], routed=[worker], arguments={"task_id": method}),
    ]
    return record(path, events, strict_mask=False)


def several_senders(path):
    """Flower's `enable_events`, 120 pings in turn, and the same command from two senders."""
    flower = [replace(command(t, "enable_events"), sender="10.0.0.5") for t in range(1, 120, 5)]
    pings = [one for n in range(120) for one in answered(n + 0.5, to=[f"w@{'abc'[n % 3]}"])]
    limits = [
        replace(command(t, "rate_limit", arguments={"task_name": "nap"}), sender=sender)
        for t, sender in ((52.1, "10.0.0.7"), (52.2, "10.0.0.8"))
    ]
    others = [
        *answered(60.1, "stats", by=["w@a", "w@b"]),
        *answered(61.1, "report", by=["w@b"], pattern="*@b", matcher="glob"),
        command(100.1, "revoke", arguments={"task_id": "Needle-1"}),
    ]
    return record(path, in_order([*flower, *pings, *limits, *others]), until=125)


class Pages:
    """Makes each recording, file and server once. A source is a path, or what records one."""

    def __init__(self, folder):
        self.probe = Probe(folder)
        self._urls = {}
        self._numbers = count()

    def path(self, source):
        if not callable(source):
            return source
        path = self.probe.folder / f"{source.__name__}.jsonl"
        return path if path.exists() else source(path)

    def url(self, kind, source, *flags):
        if (key := (kind, source, flags)) not in self._urls:
            if kind == "served":
                self._urls[key] = Served(self.probe, self.path(source)).url
            else:
                page = self.probe.folder / f"{next(self._numbers)}.html"
                self.probe("report", self.path(source), *flags, "--html", page)
                self._urls[key] = page.as_uri()
        return self._urls[key]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    made = Pages(tmp_path_factory.mktemp("pages"))
    yield made
    made.probe.stop()


@pytest.fixture(params=["file", "served"])
def kind(request):
    return request.param


@pytest.fixture
def view(kind, pages, browser):
    return lambda source, address="", **device: browser.open(
        pages.url(kind, source) + address, **device
    )


# A page takes seconds to open, and these differ little between the two.
served_in_full = pytest.mark.parametrize("kind", ["file", *only_in_full("served")])


@served_in_full
def test_the_verdict_the_timeline_and_the_diagram(view):
    page = view(FANOUT)
    assert page.inner_text("h1").startswith("OK No problem was found.")
    assert "discarded 14 of 27 deliveries" in page.inner_text("#messages")
    assert {"celery@alpha", "celery@beta", "revoke"} <= set(labels(page))
    assert len(listed(page)) == 9
    page.click("#calls a:has-text('stats')")
    shows(page, "#chosen", "stats to")
    assert page.inner_text("#outcome") == "3 workers received it: 2 answered, 1 discarded."
    assert {name: fate.split(" in ")[0] for name, fate in fates(page).items()} == {
        "celery@alpha": "answered",
        "celery@beta": "answered",
        "mail@gamma.example.org": "discarded it",
    }
    assert "The caller waits" in page.inner_text("#call")
    assert page.evaluate("document.activeElement.textContent").startswith("stats")


def test_a_filtered_page_says_so_and_claims_nothing_of_the_rest(pages, browser):
    flags = ("--worker", "celery@beta", "--method", "revoke")
    page = browser.open(pages.url("file", FANOUT, *flags))
    assert re.search("celery@beta.*revoke|revoke.*celery@beta", page.inner_text("#filter"))
    assert page.inner_text("#outcome").startswith("1 matching worker received it")
    text = page.inner_text("body")
    assert "1 worker received" not in text and "celery@alpha" not in text


@served_in_full
def test_a_revoke_is_opened_from_its_finding_with_all_of_its_ids(view, pages):
    page = view(a_frozen_pod)
    finding = page.locator("[data-finding^=state-change]")
    finding.locator("summary").click()
    finding.locator("a[href^='#call']").click()
    shows(page, "#chosen", "revoke to all")
    ids, arguments = page.locator("#call details[open] pre").all_inner_texts()
    assert ids.split() == [f"id-{n}" for n in range(900)] and "terminate: true" in arguments
    assert not re.search("waits|did not answer", page.inner_text("#call"))
    id = page.url.rpartition("call=")[2]
    call = pages.probe.json("report", pages.path(a_frozen_pod), "--call", id)
    assert call["command"]["method"] == "revoke"


@served_in_full
def test_a_finding_leads_to_its_evidence_among_thousands_of_calls(view):
    page = view(a_frozen_pod_among_many_calls)
    assert ": ERROR: A worker does not answer" in page.title()
    assert "probe ping celery@payments" in page.inner_text("header")
    page.click("text=See the evidence")
    shows(page, ".target", "A worker does not answer").locator("a[href^='#call']").first.click()
    shows(page, "#chosen", "ping to all")
    page.reload()
    assert next(iter(fates(page).items())) == (PODS[-1], "did not answer")
    page.click("[data-finding^=silent-worker] a[href^='#worker']")
    expect(shows(page, "tr.target", PODS[-1])).to_be_in_viewport()


@served_in_full
def test_the_hoarding_finding_links_to_the_counts(view):
    page = view(SAMPLES / "hoarding.pcap")
    finding = page.locator("[data-finding^=prefetch-hoarding]")
    name = finding.get_attribute("data-finding").partition("/")[2]
    finding.locator("a[href^='#worker']", has_text=name).click()
    row = cells(shows(page, "tr.target", name))
    assert int(row["Active"]) > 0 and int(row["Reserved"]) > 0
    assert "`" not in page.inner_text("body")


@served_in_full
def test_an_unknown_call_gets_a_notice_and_a_link_works_twice(view):
    page = view(a_frozen_pod, "#call=deadbeef")
    expect(shows(page, "#notice", "The call deadbeef is not")).to_be_in_viewport()
    assert fates(page) == {}
    link = page.locator("[data-table=History] a").first
    for _ in range(2):
        link.click()
        expect(shows(page, "#chosen", "revoke to all")).to_be_in_viewport()
        expect(page.locator("#notice")).to_be_hidden()
        page.evaluate("scrollTo(0, 0)")
        expect(page.locator("#chosen")).not_to_be_in_viewport()


@served_in_full
def test_the_documented_addresses(view):
    page = view(a_frozen_pod, "#search=REVOKE%20id-899")
    shows(page, "#matches", re.compile("^1 "))
    assert page.input_value("#search") == "REVOKE id-899"
    start = re.split("[?#]", page.url)[0]
    for address, selector, text in (
        ("#call=conf-76", "#chosen", "conf to"),
        (f"#worker={PODS[25]}", "tr.target", PODS[25]),
        (f"#finding=silent-worker/{PODS[-1]}", ".target[open]", "A worker does not answer"),
        ("#worker=w@nobody", "#notice", "The worker w@nobody is not in this view"),
    ):
        page.goto(start + address)
        expect(shows(page, selector, text)).to_be_in_viewport()


def next_list(page, act):
    before = listed(page)
    act()
    return until(lambda: (now := listed(page)) != before and [now], "another list")[0]


def test_all_calls_can_be_paged_through(view):
    page = view(several_senders)
    found = [listed(page)]
    while page.is_visible("#older"):
        page.evaluate("byId('calls').scrollTop = 500")
        found.append(next_list(page, lambda: page.click("#older")))
        assert page.evaluate("byId('calls').scrollTop") == 0
    assert list(map(len, found)) == [50, 50, 49]
    ids = [id for ids in found for id in ids]
    assert [id for id in ids if id.startswith("ping")] == [
        f"ping-{n + 0.5}-1" for n in reversed(range(120))
    ]
    assert next_list(page, page.go_back) == found[1]
    assert next_list(page, lambda: page.click("#newest")) == found[0]


# Each with the methods of the calls that it finds. No two in a row find the same.
SEARCHES = [
    ({"to": "W@B"}, {"ping": 40, "report": 1}),
    ({"answered": "w@a"}, {"ping": 40, "stats": 1}),
    ({"to": "all", "answered": "w@b"}, {"stats": 1}),
    ({"sent": "flower"}, {"enable_events": 24}),
    ({"sent": "10.0.0.8"}, {"rate_limit": 1}),
    ({"search": "needle"}, {"revoke": 1}),
    ({"search": "nap rate"}, {"rate_limit": 2}),
    ({"search": "task_ids"}, {}),
]


@served_in_full
def test_the_filters(view):
    page = view(several_senders)
    for asked, counts in SEARCHES:
        for name in ("to", "answered", "sent", "search"):
            page.fill(f"#filters [name={name}]", asked.get(name, ""))
        wanted = sorted(method for method, number in counts.items() for _ in range(number))
        methods = page.locator("#calls .method").all_text_contents
        until(lambda w=wanted, m=methods: sorted(m()) == w, f"the calls of {asked}")
    assert page.inner_text("#call") == "No call matches."


def test_a_filter_is_kept_when_the_next_is_typed_before_the_answer(pages, browser):
    page = browser.open(pages.url("served", several_senders))
    unanswered = []
    page.route(re.compile(r"\?to=all$"), lambda route: unanswered.append(route))
    with page.expect_request(re.compile(r"\?to=all$")):
        page.fill("[name=to]", "all")
    page.fill("[name=answered]", "w@b")
    page.wait_for_url(re.compile("answered="))
    assert listed(page) == ["stats-60.1-0"] and page.input_value("[name=to]") == "all"
    unanswered[0].continue_()


@served_in_full
def test_the_history_keeps_senders_apart_and_folds_flower(view):
    rows = view(several_senders).locator("[data-table=History] tbody tr").all()
    assert [(cells(row)["What"], cells(row)["From"]) for row in rows] == [
        ("revoke", "not known"),
        ("rate_limit", "10.0.0.8"),
        ("rate_limit", "10.0.0.7"),
        ("enable_events", "10.0.0.5, likely Flower"),
    ]


@pytest.mark.full
def test_the_history_does_not_take_the_workers_for_the_sender(view):
    row = cells(shows(view(FANOUT), "[data-table=History] tr", "revoke"))
    assert "127.0.0.1" in row["From"] and "celery@" not in row["From"]


def history_of(page):
    return page.locator("[data-table=History] td[data-label=What]:visible").all_inner_texts()


@served_in_full
def test_a_stretch_keeps_a_folded_row_that_began_before_it(view):
    page = view(several_senders, "#since=2027-01-15T08:01:30Z&until=2027-01-15T08:01:50Z")
    until(lambda: "rate_limit" not in history_of(page), "the page to be narrowed")
    assert history_of(page) == ["revoke", "enable_events"]


@served_in_full
def test_dragging_narrows_the_page_and_its_address(view, browser):
    page = view(several_senders)
    whole = listed(page)
    narrowed = next_list(page, lambda: drag(page, 0.36, 0.46))
    assert "since=2027-01-15T08:00:4" in page.url and "until=2027-01-15T08:00:5" in page.url
    assert "ping-50.5-1" in narrowed and len(narrowed) < 25
    for one in (page, browser.open(page.url)):
        assert listed(one) == narrowed
        assert "rate_limit" in history_of(one) and "revoke" not in history_of(one)
    assert next_list(page, page.go_back) == whole
    shows(page, "[data-table=History] td", "revoke")


@served_in_full
def test_gaps_are_no_zeros_and_what_is_inferred_looks_different(view):
    page = view(a_gap_and_no_tracing)
    assert "gap" in labels(page) and "lost the broker" in page.inner_text("#seen")
    [(start, end)] = page.evaluate("byId('timeline').layout.shapes.map(({x0, x1}) => [x0, x1])")
    assert (start[11:19], end[11:19]) == ("08:01:00", "08:03:00")
    traces = page.evaluate("byId('timeline').data.filter((one) => one.hovertemplate)")
    points = [x for one in traces for x, y in zip(one["x"], one["y"], strict=True) if y is not None]
    assert points and not [x for x in points if start < x < end]

    assert "2 workers received it (inferred)" in page.inner_text("#outcome")
    assert fates(page) == {"w@a": "got it; no reply was visible", "w@b": "discarded it"}
    assert page.locator("#call .error").count() == 0
    expect(page.locator(".fan.wide path").first).not_to_have_css("stroke-dasharray", "none")


def test_text_from_the_wire_stays_text(view):
    worker, method = MARKUP
    page = view(markup_for_names)
    assert any("%{x}" in label or "<a href" in label for label in labels(page))
    page.click("#calls li:last-child a")
    shows(page, "#chosen", method)
    assert fates(page)[worker].startswith("answered") and "<b>@b" in fates(page)
    assert page.inner_text(".caller span") == method
    page.locator("#timeline .scatterlayer .point").last.hover(force=True)
    page.wait_for_selector("#timeline .hovertext", state="attached")
    page.click("[data-table=History] a")
    shows(page, "#call pre", method)
    assert page.locator("body img, body b, body a[*|href*='invalid']:not([href^='#'])").count() == 0
    assert page.locator("#timeline a").count() == 0


@served_in_full
def test_two_thousand_workers(view):
    page = view(thousands_of_workers, "#call=mixed")
    outcome = "2,000 workers received it: 1,990 answered, 5 answered late, 5 did not answer."
    shows(page, "#outcome", outcome)
    rows = page.locator("#fates .fate").all_text_contents()
    assert len(rows) <= 8 and rows[0] == "did not answer"
    assert fates(page)[THOUSANDS[1994]] == "answered late, after 6.0 s"
    squares = [page.locator(f"#squares .{tone}").count() for tone in ("error", "warning", "ok")]
    assert squares == [5, 5, 1990]
    page.click("summary:text('All 2,000 workers')")
    assert len(page.inner_text("#call pre").splitlines()) == 2000
    assert "started" in labels(page) and page.evaluate(CLASHES) == []
    assert page.locator("#timeline").bounding_box()["height"] < 900

    page.click("#calls a:has-text('ping')")
    shows(page, "#outcome", "1 answered, 1,999 discarded")
    assert next(iter(fates(page))) == THOUSANDS[7]


@pytest.mark.parametrize("calls", [3000, *only_in_full(430_000)])
def test_a_large_input_gives_a_small_file_that_says_what_it_left_out(calls, probe, browser):
    source = record(probe.folder / "r", busy_fleet(200, calls), until=calls / 20)
    probe("report", source, "--html", path := probe.folder / "page.html")
    assert path.stat().st_size < 10_000_000
    page = browser.open(path.as_uri())
    kept = re.match(f"This file has ([\\d,]+) of {calls:,} calls", page.inner_text("#calls-note"))
    assert 2000 <= int(kept[1].replace(",", "")) < 2600
    assert f"of {kept[1]} found" in page.inner_text("#matches")


# What sticks out at the right, or can only be reached by a swipe.
OUT_OF_SIGHT = """() => [...document.querySelectorAll("td, #call *, nav *, header *, input")]
  .filter((one) => one.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
  .map((one) => one.textContent)"""
BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const broken = [];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.parentElement.closest("script, svg")) continue;
    for (const word of node.data.matchAll(/\\w{2,20}/g)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""
CUT_HINTS = """() => [...document.querySelectorAll("input[placeholder]")].filter((input) => {
  input.value = input.placeholder;
  const isCut = input.scrollWidth > input.clientWidth;
  input.value = "";
  return isCut;
}).map((input) => input.placeholder)"""
PAPER = {"viewport": {"width": 718, "height": 1000}}


@pytest.mark.parametrize(
    ("kind", "where"),
    [
        ("file", "paper"),
        ("served", "phone"),
        pytest.param("file", "phone", marks=pytest.mark.full),
        pytest.param("served", "paper", marks=pytest.mark.full),
        pytest.param("served", "desk", marks=pytest.mark.full),
    ],
)
def test_long_names_neither_overprint_nor_get_lost(where, view):
    device = {"phone": PHONE, "paper": PAPER, "desk": {}}[where]
    page = view(a_frozen_pod, "#call=ping-75", **device)
    shows(page, "#fates", PODS[-1])
    if where == "paper":
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.evaluate("document.querySelectorAll('details').forEach((one) => { one.open = true; })")
    ends = sorted(label[-5:] for label in labels(page) if re.search(r"x\d{4}$", label))
    assert ends == [name[-5:] for name in PODS]
    for check in (CLASHES, OUT_OF_SIGHT, BROKEN_WORDS, CUT_HINTS):
        assert page.evaluate(check) == []
    # Plotly takes a swipe only through these.
    assert (page.locator("#timeline .nsewdrag").count() == 0) == (where == "phone")


def contrast(page, selector, part=None):
    """Of its text against the page, as WCAG measures it."""

    def luminance(colour):
        shares = [int(one) / 255 for one in re.findall(r"\d+", colour)[:3]]
        linear = [n / 12.92 if n < 0.04045 else ((n + 0.055) / 1.055) ** 2.4 for n in shares]
        return sum(n * weight for n, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    ink = """(one, part) => getComputedStyle(one, part)[one.ownerSVGElement ? "fill" : "color"]"""
    text = page.locator(selector).first.evaluate(ink, part)
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    darker, lighter = sorted(map(luminance, (text, paper)))
    return (lighter + 0.05) / (darker + 0.05)


@served_in_full
def test_light_dark_and_print(view):
    page = view(FANOUT)

    def is_readable():
        texts = ("h1", ".note", "#timeline text", "#fates .discarded .fate", "#fates .ok .fate")
        found = [contrast(page, one) for one in texts]
        return min(*found, contrast(page, "#search", "::placeholder")) >= 4.5

    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    assert is_readable()
    page.emulate_media(color_scheme="dark")
    until(is_readable, "the timeline to turn dark")
    assert page.evaluate(paper) != light
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(paper) == light and is_readable() and page.pdf().startswith(b"%PDF")
