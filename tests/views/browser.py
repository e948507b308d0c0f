"""Chromium, and ways to read the page. A test module imports the two fixtures."""

import pytest
from playwright.sync_api import expect, sync_playwright

from ..support.waiting import program

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
DESK = {"viewport": {"width": 1280, "height": 900}}
expect.set_options(timeout=60_000)

# The pairs of the timeline's labels that overlap, and the labels that run out of it.
CLASHES = """() => {
  const frame = document.querySelector("#timeline svg").getBoundingClientRect();
  const labels = [...document.querySelectorAll("#timeline text")]
    .filter((one) => one.textContent.trim())
    .map((one) => [one.textContent, one.getBoundingClientRect()]);
  const meet = (a, b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  return labels.flatMap(([text, box], i) => [
    ...labels.slice(0, i).filter(([, at]) => meet(box, at)).map(([other]) => `${text} / ${other}`),
    ...(box.left < frame.left - 1 || box.right > frame.right + 1 ? [`${text} is cut`] : []),
  ]);
}"""
_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation",
  (event) => console.error(`against the policy: ${event.violatedDirective}`))"""


@pytest.fixture(scope="module", name="chromium")
def chromium_fixture():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class Browser:
    """Each page has a profile of its own, and a file has no network.

    `troubles` are its errors, its dialogs, and its requests to anywhere else.
    """

    def __init__(self, chromium):
        self._chromium = chromium
        self._contexts = []
        self.troubles = []

    def open(self, url, **device):
        is_file = url.startswith("file:")
        own = url.partition("#")[0] if is_file else "/".join(url.split("/")[:3]) + "/"
        self._contexts.append(self._chromium.new_context(offline=is_file, **(DESK | device)))
        page = self._contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.add_init_script(_REPORT_VIOLATIONS)
        note = self.troubles.append
        page.on("pageerror", lambda error: note(error.stack))
        page.on("dialog", lambda dialog: (note(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: line.type == "error" and note(line.text))
        page.on("request", lambda one: one.url.startswith((own, "data:")) or note(one.url))
        page.goto(url)
        return page

    def expect_troubles(self, text):
        """Forgets those with this text. There must be one."""
        assert any(text in one for one in self.troubles)
        self.troubles[:] = [one for one in self.troubles if text not in one]

    def close(self):
        for context in self._contexts:
            context.close()


@pytest.fixture(name="browser")
def browser_fixture(chromium):
    browser = Browser(chromium)
    yield browser
    browser.close()
    assert browser.troubles == []


def shows(page, selector, text):
    """Waits until such an element has this text or pattern, and returns it."""
    found = page.locator(selector, has_text=text).first
    try:
        expect(found).to_be_visible()
    except AssertionError:
        raise AssertionError(f"no {selector} has {text!r}:\n{page.inner_text('body')}") from None
    return found


def labels(page):
    """The words on the timeline."""
    page.wait_for_selector("#timeline text", state="attached")
    return page.locator("#timeline text").all_text_contents()


def fates(page):
    """The rows of the diagram: each worker, and what it did."""
    rows = "rows => rows.map((row) => [...row.children].slice(0, 2).map((one) => one.textContent))"
    return dict(page.locator("#fates li").evaluate_all(rows))


def listed(page):
    """The ids of the calls in the list."""
    ids = "links => links.map((link) => decodeURIComponent(link.hash.slice('#call='.length)))"
    return page.locator("#calls a").evaluate_all(ids)


def cells(row):
    """A table's row, by the names of its columns."""
    pairs = "row => [...row.cells].map((cell) => [cell.dataset.label, cell.textContent])"
    return dict(row.evaluate(pairs))


def drag(page, start, end):
    """Across the timeline's first row, between these shares of its width."""
    row = page.locator("#timeline .nsewdrag").first
    # A live page holds the timeline still while the pointer is on it.
    row.hover(force=True)
    box = row.bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] * start, y)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, y, steps=4)
    page.mouse.up()
    page.mouse.move(0, 0)
