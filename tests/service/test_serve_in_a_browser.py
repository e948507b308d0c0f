"""A page that is left open on a real `probe serve`. Nothing here reloads it."""

import re

import pytest
from playwright.sync_api import expect

from ..support.brokers import RabbitMQ
from ..support.fleet import ALPHA, BETA
from ..support.marks import on_redis_and_in_full_on_rabbitmq
from ..support.serving import Served
from ..support.waiting import until
from ..views.browser import (  # noqa: F401
    browser_fixture,
    cells,
    chromium_fixture,
    drag,
    fates,
    labels,
    listed,
    shows,
)

CRASHER = "celery@crasher"
TASK_ID = "5d1c0a52-7e0b-4c7e-9a55-0123456789ab"
GAPS = "Gaps, in which messages may be missing"
# Keeps each verdict that the page shows, however briefly.
KEEP_VERDICTS = """() => {
  window.verdicts = [];
  const keep = () => verdicts.push(document.querySelector("h1").textContent);
  new MutationObserver(keep).observe(document.querySelector("header"), { childList: true });
}"""


def serve(probe, url, *flags):
    return Served(probe, "-b", url, "--watch", 2, *flags)


def alert(page, id):
    return page.locator(f"#now [data-finding^='{id}']")


def gap_count(page):
    return page.evaluate("data.timeline.gaps.length")


@on_redis_and_in_full_on_rabbitmq
def test_a_night_of_troubles(broker, new_fleet, probe, browser):
    if hasattr(broker, "trace"):
        broker.trace()
    fleet = new_fleet(broker.url).start(ALPHA, BETA)
    with fleet.client() as app, app.connection() as connection:
        app.amqp.queues["orphans"](connection).declare()
    served = serve(probe, broker.url, "-Q", "orphans")
    page = browser.open(served.url)
    page.evaluate("window.isTheFirstLoad = true")
    shows(page, "h1", re.compile("^OK"))
    assert cells(shows(page, "#now tr", ALPHA))["State"] == "answering"

    # An addressed ping.
    fleet.call("ping", ALPHA)
    shows(page, "#chosen", f"ping to {ALPHA}")
    shows(page, "#outcome", re.compile("2 workers received it.* 1 discarded"))
    assert fates(page)[BETA] == "discarded it"

    # A crash loop.
    starts = "SELECT count(*) FROM workers WHERE name = ?"
    for run in (1, 2, 3):
        worker = fleet.start(CRASHER).workers[CRASHER]
        until(lambda run=run: served.sql(starts, CRASHER)[0][0] >= run, "its start")
        if run < 3:
            served.wait_for_visits()
            worker.kill()
    expect(alert(page, "restart-loop")).to_contain_text(CRASHER)
    shows(page, "#timeline text", "restart-loop")
    assert CRASHER in labels(page) and not page.inner_text("h1").startswith("OK")

    # A backlog.
    fleet.nap(25, queue="orphans")
    shows(page, "#now tr:has([data-label=Ready]:text-is('25'))", "orphans")
    expect(alert(page, "unconsumed-queue")).to_contain_text("orphans")
    shows(page, "#timeline text", "Backlog in all queues")

    # A revoke.
    fleet.cast("revoke", task_id=TASK_ID)
    shows(page, "[data-table=History] tr", "revoke").locator("a").click()
    # The page follows the newest call, so it may show the revoke before the click has loaded.
    expect(page).to_have_url(re.compile("call="))
    shows(page, "#call pre", TASK_ID)
    assert "waits" not in page.inner_text("#call")
    page.go_back()
    page.mouse.move(0, 0)

    # The service's own death.
    assert gap_count(page) == 0
    served.kill()
    shows(page, "#stale", "This page is stale")
    assert page.title().startswith("Stale")
    served.start()
    expect(page.locator("#stale")).to_be_hidden()
    shows(page, "#timeline text", GAPS)
    for id in ("restart-loop", "unconsumed-queue"):
        expect(alert(page, id)).to_be_visible()
    assert page.locator("[data-table=History] tr", has_text=TASK_ID[:8]).count() == 1
    assert not page.title().startswith("Stale") and page.evaluate("window.isTheFirstLoad")
    browser.expect_troubles("Failed to load resource: net::ERR_")


@pytest.fixture(params=["redis", pytest.param("rabbitmq", marks=pytest.mark.full)])
def own_broker(request, tmp_path_factory):
    """A server that may be stopped, and its URL."""
    if request.param == "redis":
        server = request.getfixturevalue("redis")
        return server, server.url
    server = RabbitMQ("any", tmp_path_factory.mktemp("rabbitmq"))
    request.addfinalizer(server.stop)
    return server, server.vhost().url


def test_a_broker_restart_is_never_ok_and_leaves_a_gap(own_broker, new_fleet, probe, browser):
    server, url = own_broker
    fleet = new_fleet(url).start(ALPHA)
    page = browser.open(serve(probe, url).url)
    shows(page, "h1", re.compile("^OK"))
    assert gap_count(page) == 0

    if isinstance(server, RabbitMQ):
        server.ctl("stop")
        server.process.wait(60)
    else:
        server.stop()
    shows(page, "h1", re.compile("^(WARNING|ERROR).*stale"))
    expect(page.locator("body")).to_have_class("stale")
    page.evaluate(KEEP_VERDICTS)
    for _ in range(2):
        page.wait_for_event("response")
    verdicts = [*page.evaluate("verdicts"), page.inner_text("h1")]
    assert all("stale" in one and not one.startswith("OK") for one in verdicts), verdicts

    server.start()
    expect(page.locator("body")).not_to_have_class("stale")
    shows(page, "#timeline text", GAPS)
    fleet.cast("revoke", task_id=TASK_ID)
    shows(page, "[data-table=History] tr", "revoke")


@pytest.mark.full
def test_a_stretch_has_an_address_and_can_be_downloaded(redis, new_fleet, probe, browser):
    fleet = new_fleet(redis.url).start(ALPHA)
    served = serve(probe, redis.url)
    page = browser.open(served.url)
    served.wait_for_visits()
    fleet.cast("revoke", task_id=TASK_ID)
    served.wait_for_visits(3)
    fleet.cast("rate_limit", task_name="nap", rate_limit="1/s")
    shows(page, "#timeline text", "rate_limit")
    [later, revoke] = listed(page)

    # Up to halfway between the two.
    page.hover("#timeline")
    since, until_, times = page.evaluate(
        "[...byId('timeline').layout.xaxis.range.map(secondsOf), data.calls.rows.map(({t}) => t)]"
    )
    drag(page, 0.01, (sum(times) / 2 - since) / (until_ - since))
    page.wait_for_url(re.compile(r"\?since=.*&until="))

    def is_narrowed(one):
        assert listed(one) == [revoke] and TASK_ID in one.inner_text("#call")
        assert "revoke" in labels(one) and "rate_limit" not in labels(one)
        assert "rate_limit" not in one.inner_text("[data-table=History]")

    is_narrowed(page)
    again = browser.open(page.url)
    is_narrowed(again)
    assert again.inner_text("#time h2") == page.inner_text("#time h2")
    assert "to now" not in page.inner_text("#time h2")

    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(path := probe.folder / download.value.suggested_filename)
    is_narrowed(browser.open(path.as_uri()))

    page.go_back()
    shows(page, "#time h2", "to now")
    assert page.url == served.url and listed(page) == [later, revoke]
    fleet.call("ping", ALPHA)
    page.mouse.move(0, 0)
    shows(page, "#chosen", f"ping to {ALPHA}")

    page.fill("[name=since]", "some day")
    page.press("[name=since]", "Enter")
    shows(page, "#notice", "That view could not be loaded: since:")
    browser.expect_troubles("status of 400")
