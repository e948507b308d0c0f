"""--strict-mask, and what masking makes of real workers' replies."""

import json

import msgspec
import pytest

from pidbox_probe.events import Closed, Delivery
from pidbox_probe.protocol.strict import StrictMask
from tests.support.fleet import ALPHA
from tests.support.made import T0, command, record, reply
from tests.support.probe import SAMPLES, found

FREE_TEXT = [
    "PLANTED",
    ["PLANTED"],
    {"ok": "PLANTED"},
    {"error": "ValueError('PLANTED')"},
    {"PLANTED": {"password": "x"}},
    {"planted.smith": {"args": [1]}},
    {"PLANTED": "x" * 60_000},
    {"padding": ["x" * 100] * 100, "planted": {"token": "x"}},
    {"card": 4111111111111111},
    [{"name": "PLANTED", "routing_key": "PLANTED"}],
    [{"name": "PLANTED", "delivery_info": {"routing_key": "PLANTED"}}],
    ["PLANTED [acks_late=True]"],
    {"prefetch_count": 1, "pool": {"implementation": "PLANTED"}},
]


def strictly(*events):
    return StrictMask().apply(events)


@pytest.mark.parametrize("body", FREE_TEXT, ids=range(len(FREE_TEXT)))
def test_no_field_carries_the_text_of_a_custom_command(body):
    asked = command(0, "custom", ticket="t", arguments=body)
    events = strictly(
        asked,
        Delivery(T0, "capture", "w@a", asked),
        reply(1, "w@a", "t", body),
        reply(1, "w@a", "never asked", body),
        Closed(T0, "capture", "client", "channel", 404, "NOT_FOUND - PLANTED"),
    )
    written = msgspec.json.encode(events).decode().lower()
    assert "planted" not in written and "41111111" not in written


def test_the_structure_is_kept():
    body = {"note": "hi", "rows": [{"count": 3, "done": True}, None], "a@b.org": "x"}
    [kept] = strictly(command(0, "custom", arguments=body))
    assert kept.arguments == {
        "note": "<text>",
        "rows": [{"count": 3, "done": True}, None],
        "<key 3>": "<text>",
    }


@pytest.mark.parametrize(
    ("method", "arguments", "result"),
    [
        ("shutdown", {"msg": "PLANTED"}, {"error": "PLANTED"}),
        ("revoke", {"task_id": "a", "why": "PLANTED"}, {"error": "PLANTED"}),
        ("revoke_by_stamped_headers", {"headers": {"id": "PLANTED"}}, {"ok": "headers PLANTED"}),
        ("registered", {}, ["app.add [__doc__=PLANTED]"]),
        ("stats", {}, {"broker": {"transport_options": {"hostname": "PLANTED"}}}),
        ("conf", {}, {"include": [], "task_annotations": {"*": {"name": "PLANTED"}}}),
    ],
)
def test_free_text_in_celerys_own_commands_is_dropped(method, arguments, result):
    events = strictly(
        command(0, method, ticket="t", arguments=arguments), reply(1, "w", "t", result)
    )
    assert b"PLANTED" not in msgspec.json.encode(events)


def test_celerys_own_names_and_answers_are_kept():
    arguments = {"task_name": "app.add", "rate_limit": "10/m"}
    answer = {"ok": "new rate limit set successfully"}
    asked, answered = strictly(
        command(0, "rate_limit", ticket="t", arguments=arguments), reply(1, "w", "t", answer)
    )
    assert (asked.arguments, answered.result) == (arguments, answer)


def test_a_digest_joins_copies_and_confirms_no_guess():
    sent = command(0, "custom", arguments={"answer": "yes"})
    first, copy = strictly(sent, sent)
    assert first.digest == copy.digest
    assert first.digest not in (sent.digest, strictly(sent)[0].digest)


@pytest.mark.parametrize("name", ["hoarding", "redis"])
def test_a_strict_recording_gives_the_same_report(name, probe):
    probe("decode", SAMPLES / f"{name}.pcap", "-q", "-o", "usual")
    probe("decode", SAMPLES / f"{name}.pcap", "-q", "-o", "strict", "--strict-mask")
    assert probe.json("report", "strict") == probe.json("report", "usual")


def test_a_recording_can_be_made_strict_afterwards(probe):
    record(probe.folder / "usual", [command(1, "custom", arguments={"note": "PLANTED"})])
    probe("decode", "usual", "-q", "-o", "strict", "--strict-mask")
    assert '"note":"<text>"' in (probe.folder / "strict").read_text()
    assert "needs -o" in probe.refuses("decode", "usual", "--strict-mask")


def test_a_default_fleet_shows_no_secret_and_keeps_its_names(broker, new_fleet, probe):
    flags = ["--monitor"] if broker.url.startswith("redis") else []
    if not flags:
        broker.trace()
    fleet = new_fleet(broker.url).start(ALPHA, pool="prefork")
    fleet.hold(1)
    fleet.wait_for(ALPHA, "started", 1)
    tap = probe.listen(broker.url, "--strict-mask", *flags)
    for method in ("stats", "conf", "report", "active", "registered", "active_queues"):
        assert fleet.call(method)
    assert fleet.call("conf", arguments={"with_defaults": True})
    assert fleet.call("rate_limit", arguments={"task_name": "nap", "rate_limit": "fast"})
    report = tap.wait_for('"kind":"reply"', 8, where="recording").report()
    assert found(report, "secret-on-the-wire") == []
    events = map(json.loads, tap.recording.read_text().splitlines())
    replies = {one["ticket"]: one["result"] for one in events if one.get("kind") == "reply"}
    stats, _, _, [task], registered, [queue], _, error = replies.values()
    assert stats["total"] == {"hold": 1} and stats["pool"]["implementation"].endswith("TaskPool")
    assert (task["name"], task["args"], queue["name"]) == ("hold", "***", "celery")
    assert "nap" in registered and error == {"error": "<text>"}
