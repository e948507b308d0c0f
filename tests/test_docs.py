"""The docs' examples, run against the product. In an example's output, `...` is any text."""

import doctest
import re
import shlex

import click
import pytest

from pidbox_probe import cli, load
from pidbox_probe.events import KINDS
from scripts import reference

from .support.probe import ROOT, SAMPLES

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
LOCAL = "amqp://localhost//"


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def is_live(block):
    return LOCAL in block or " -A " in block


def check(block, probe, url=LOCAL):
    line, _, expected = block.partition("\n")
    _, program, *arguments = shlex.split(line.replace(LOCAL, url))
    assert program == "probe"
    out = probe(*arguments).stdout
    assert doctest.OutputChecker().check_output(expected, out, doctest.ELLIPSIS), f"{line}\n{out}"


@pytest.mark.parametrize(
    "block", [b for b in blocks("console") if not is_live(b)], ids=lambda b: b.partition("\n")[0]
)
def test_an_example_on_files(block, probe):
    (probe.folder / "captures").symlink_to(SAMPLES)
    check(block, probe)


def test_the_examples_on_a_fleet(vhost, new_fleet, probe):
    new_fleet(vhost.url).start()
    (probe.folder / "proj.py").write_text(
        f"from celery import Celery\ncelery = Celery(broker={vhost.url!r})"
    )
    examples = list(filter(is_live, blocks("console")))
    assert examples
    for block in examples:
        check(block, probe, vhost.url)


@pytest.mark.parametrize("block", blocks("pycon"))
def test_a_python_example(block, monkeypatch):
    monkeypatch.chdir(ROOT)
    example = doctest.DocTestParser().get_doctest(block, {}, "docs", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, block.count(">>>"))


def test_every_other_command_line_has_flags_that_exist():
    names = "|".join(cli.probe.commands)
    inline = re.compile(rf"`probe ((?:{names}) [^`]+)`")
    lines = [line for page in PAGES for line in inline.findall(page.read_text())]
    lines += re.findall(rf"\bprobe ((?:{names}) .+)", "".join(blocks("sh")))
    assert len(lines) > 20
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        command = cli.probe.commands[name]
        command.make_parser(click.Context(command, reference.TOP)).parse_args(arguments)


@pytest.mark.parametrize("path", reference.PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    assert path.read_text() == reference.PAGES[path](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_every_kind_of_event_and_every_column_is_listed():
    assert [k for k in KINDS if f"`{k}`" not in (ROOT / "docs/recording.md").read_text()] == []
    tables, page = load(SAMPLES / "hoarding.pcap"), (ROOT / "docs/integrations.md").read_text()
    for name in ("calls", "deliveries", "replies", "consumers"):
        assert ", ".join(f"`{column}`" for column in getattr(tables, name)) + " |" in page
