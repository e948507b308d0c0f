"""No output shows a planted secret by default, and strict masking changes no finding."""

import json
from contextlib import closing
from pathlib import Path

import pytest

import pidbox_probe
from pidbox_probe import cli
from pidbox_probe.errors import ProbeError
from pidbox_probe.events import Command, Delivery, Reply
from pidbox_probe.files.inputs import Inputs
from pidbox_probe.files.recording import Writer
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.protocol.strict import StrictEvents

from .service.scraping import Service
from .support import planted
from .support.fleet import ALPHA
from .support.made import record, reply, watch
from .support.probe import ROOT, SAMPLES, found

FROZEN = Path(__file__).parent / "frozen"
OLD = FROZEN / "planted-0.2" / "default.jsonl"
STRICT_3 = FROZEN / "format-1-strict-3.jsonl"
OLD_STRICT = FROZEN / "planted-0.2" / "strict.jsonl"
STRICT = FROZEN / "format-1-strict.jsonl"
TABLES = ("calls", "deliveries", "replies", "consumers", "history", "bill")
# A worker's own module, with a command that repeats what it is given and one that fails.
COMMANDS = """
from celery.worker.control import control_command

@control_command()
def echo(state, **given):
    return given

@control_command()
def fail(state, why):
    raise LookupError(why)
"""


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Runs `probe` in this process, which is far quicker for so many commands."""
    monkeypatch.chdir(tmp_path)

    def printed(*arguments):
        assert cli.run([*map(str, arguments)]) == 0
        return capfd.readouterr().out

    return printed


def outputs(run, path, *flags):
    """All that shows the bodies in this file, by the name of the output."""
    strict_mask = "--no-strict-mask" not in flags
    tables = pidbox_probe.load(path, strict_mask=strict_mask)
    stamped = tables.calls[tables.calls.method == "revoke_by_stamped_headers"].ticket.iloc[0]
    shown = {
        "lines": run("decode", path, "--json", "-o", "again", "--force", *flags),
        "report": run("report", path, "--json", "--html", "page", "--force", *flags),
        "call": run("report", path, "--call", stamped, *flags),
        "history": run("history", path, *flags),
        "history as JSON": run("history", path, "--json", *flags),
        "load": "".join(getattr(tables, name).to_csv() for name in TABLES),
    }
    for table in ("calls", "replies", "history"):
        shown[f"export {table}"] = run("export", path, "--table", table, "-o", "-", *flags)
    return shown | {name: Path(name).read_text() for name in ("again", "page")}


def leaking(shown):
    return [name for name, text in shown.items() if "PLANTED" in text]


def read(*paths, **options):
    pipeline = Pipeline(**options)
    batches = Inputs([*map(str, paths)]).batches()
    return [event for batch in batches for event in pipeline.feed(batch)]


def digests(events):
    messages = (event.command if type(event) is Delivery else event for event in events)
    return [one.digest for one in messages if type(one) in (Command, Reply)]


def test_an_old_recording_is_masked_as_it_is_read(run):
    shown = outputs(run, OLD)
    assert leaking(shown) == []
    assert "headers <text> flagged as revoked" in shown["history"]
    assert 'w@a refused ("KeyError(<text>)")' in " ".join(shown["history"].split())
    [finding] = found(json.loads(shown["report"]), "secret-on-the-wire")
    assert finding["evidence"]["paths"] == ["SENTRY_DSN"]


def test_every_output_shows_free_text_on_request_but_no_setting_of_the_app(run):
    shown = outputs(run, OLD, "--no-strict-mask")
    assert leaking(shown) == list(shown)
    assert not any("PLANTED-hook" in text or "PLANTED-flower" in text for text in shown.values())


def test_every_command_that_shows_a_body_has_the_flag():
    has_flag = {
        name
        for name, command in cli.probe.commands.items()
        if any("--no-strict-mask" in one.secondary_opts for one in command.params)
    }
    assert cli.probe.commands.keys() - has_flag == {"ping", "prove"}


def test_any_recording_of_a_message_gives_the_digest_that_a_tap_gives():
    live = digests(planted.story())
    for path in (OLD, OLD_STRICT, STRICT):
        assert digests(read(path)) == digests(read(path, strict_mask=False)) == live


def test_live_and_replay_are_the_same_also_for_each_rotated_part(tmp_path):
    pipeline = Pipeline()
    with closing(Writer(tmp_path / "out", rotate_bytes=1)) as pipeline.recording:
        live = [event for one in watch(planted.story()) for event in pipeline.feed([one])]
    parts = sorted(tmp_path.glob("out.*"))
    alone = [event for part in parts for event in read(part) if type(event) is Reply]
    assert alone == [event for event in live if type(event) is Reply]
    assert ["app.add", "app.mail [rate_limit=1/s]"] in [event.result for event in alone]


def test_only_a_recording_with_todays_rules_is_spared_a_second_pass():
    def is_spared(path):
        return isinstance(next(Inputs([str(path)]).batches()), StrictEvents)

    assert [is_spared(path) for path in (STRICT_3, STRICT, OLD_STRICT, OLD)] == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize("cut_bytes", [0, 1, 9])
def test_a_strict_header_does_not_vouch_for_a_file_that_was_joined_to_it(cut_bytes, tmp_path):
    first = STRICT.read_bytes()
    # Years later, since watches that overlap cannot be joined.
    later = OLD.read_bytes().replace(b'"t":18', b'"t":19')
    (path := tmp_path / "joined").write_bytes(first[: len(first) - cut_bytes] + later)
    events = read(path)
    assert digests(events) == digests(planted.story()) * 2 and "PLANTED" not in repr(events)


def test_a_reply_that_waits_at_the_end_is_recorded(run, tmp_path):
    path = record(tmp_path / "in", [reply(1, "w@a", "unseen", ["PLANTED"])], strict_mask=False)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    run("decode", path, "-q", "-o", "out")
    assert read("out")[-1].result == ["<text>"]


@pytest.mark.parametrize("old", [OLD, OLD_STRICT], ids=["default", "strict"])
def test_an_upgraded_service_goes_on_with_its_file(old, tmp_path):
    (path := tmp_path / "out").write_bytes(before := old.read_bytes())
    with closing(Writer(path, append=True)) as writer:
        writer.write([*watch(planted.story())])
    after = path.read_bytes()
    assert after.startswith(before) and b"PLANTED" not in after[len(before) :]
    assert b"strict_rules" not in after
    assert digests(read(path)) == digests(planted.story()) * 2


def test_the_part_after_an_upgrade_is_strict(tmp_path):
    (path := tmp_path / "out").write_bytes(OLD.read_bytes())
    with closing(Writer(path, append=True, rotate_bytes=1000)) as writer:
        writer.write([*watch(planted.story())])
    assert (tmp_path / "out.0001").read_bytes().startswith(OLD.read_bytes())
    assert b"strict_rules" in path.read_bytes()
    with pytest.raises(ProbeError, match="free text cannot be added"):
        Writer(path, append=True, strict_mask=False)


def samples():
    quick = [SAMPLES / "hoarding.pcap", *sorted(FROZEN.glob("[fi]*/*.jsonl"))]
    shared = (ROOT.parent / "shared" / "captures").glob("*.pcap*")
    slow = sorted({*SAMPLES.glob("*.pcap"), *shared, *FROZEN.glob("*.jsonl")} - {*quick})
    return [*quick, *(pytest.param(path, marks=pytest.mark.full) for path in slow)]


@pytest.mark.parametrize("path", samples(), ids=lambda path: path.name)
def test_both_modes_give_the_same_report_and_history(path, run):
    run("decode", path, "-q", "-o", "strict")
    for command in ("report", "history"):
        free = run(command, path, "--json", "--no-strict-mask")
        assert run(command, path, "--json") == free == run(command, "strict", "--json")


@pytest.mark.parametrize(
    ("broker", "version"),
    [
        ("redis", "newest"),
        pytest.param("vhost", "newest", marks=pytest.mark.full),
        pytest.param("redis", "5.3", marks=pytest.mark.full),
    ],
    indirect=["broker"],
)
def test_secrets_on_a_real_worker_reach_no_output(broker, version, new_fleet, probe, run):
    flags = ["--monitor"] if broker.url.startswith("redis") else []
    if not flags:
        broker.trace()
    settings = {name: value for name, value in planted.CONF.items() if name.isupper()}
    fleet = new_fleet(broker.url, version, imports=["own_commands"], **settings)
    (fleet.folder / "own_commands.py").write_text(COMMANDS)
    fleet.start(ALPHA, pool="prefork").hold(1, "PLANTED")
    fleet.wait_for(ALPHA, "started", 1)
    service = Service(probe, "listen", "-b", broker.url, "--json", "-o", ..., *flags)
    tap = service.run
    asked = {
        **dict.fromkeys(("stats", "conf", "report", "active", "registered", "active_queues")),
        "dump_conf": {"with_defaults": True},
        "revoke_by_stamped_headers": {"headers": planted.STAMPS},
        "echo": {"note": "PLANTED", "PLANTED": 1},
        "fail": {"why": "PLANTED"},
    }
    sent = {method: fleet.call(method, arguments=given) for method, given in asked.items()}
    assert all("PLANTED" in str(sent[one]) for one in ("conf", "active", *list(asked)[-3:]))
    tap.wait_for('"kind": "reply"', len(asked), where="out")
    service.wait_for_refreshes(1)
    metrics = str(service.samples())
    tap.end()
    doctor = probe("doctor", "-b", broker.url, "--json", "-o", "visit")

    shown = outputs(run, tap.recording) | {"metrics": metrics, "listen": tap.out + tap.err}
    shown |= {"recording": tap.recording.read_text(), "visit": Path("visit").read_text()}
    assert leaking(shown | {"doctor": doctor.stdout + doctor.stderr}) == []
    findings = found(json.loads(shown["report"]), "secret-on-the-wire")
    places = {one["subject"]: one["evidence"]["paths"] for one in findings}
    assert places["conf reply"] == ["SENTRY_DSN"]
    lines = [line for line in map(json.loads, tap.out.splitlines()) if line["kind"] == "reply"]
    kept = {line["method"]: line["result"] for line in lines}
    assert kept["stats"]["total"] == {"hold": 1} and "nap" in kept["registered"]
    assert (kept["active"][0]["name"], kept["active_queues"][0]["name"]) == ("hold", "celery")
    assert kept["fail"] == {"error": "LookupError(<text>)"}
    for method in ("stats", "active", "active_queues"):
        assert not any(mark in str(kept[method]) for mark in ("<text>", "<key", "<number>"))
