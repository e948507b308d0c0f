"""What `probe serve` answers, and to whom."""

import base64
import json
import os
import resource
import socket
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from pidbox_probe.web.guard import MAX_REQUESTS_AT_ONCE, host_name

from ..support.made import T0, command, record
from ..support.probe import SAMPLES, Probe
from ..support.serving import Served
from ..support.waiting import until

FLEET = SAMPLES / "fleet.pcap"
PRIVATE = ("", "download", "api/findings", "api/history", "api/bill", "assets/page.js", "nothing")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    probe = Probe(tmp_path_factory.mktemp("served"))
    yield Served(probe, FLEET, "--allowed-host", "Probe.example.com")
    probe.stop()


def test_the_lists_are_those_of_the_command_line(served, probe):
    report = probe.json("report", FLEET)
    assert served.api("findings") == report["findings"]
    assert served.api("bill") == report["bill"]
    assert served.api("history") == probe.json("history", FLEET)


def test_a_window_narrows_each_list(served, probe):
    report = probe.json("report", FLEET)
    assert served.api("history?since=12s&until=22s") == probe.json(
        "history", FLEET, "--since", "12s", "--until", "22s"
    )
    found = served.api("findings?since=1s")
    assert [list(one) for one in found] == [list(one) for one in report["findings"]]
    rates = {row["cause"]: row["messages_per_s"] for row in served.api("bill?since=0")}
    expected = {row["cause"]: row["messages_per_s"] for row in report["bill"]}
    assert rates == pytest.approx(expected, rel=0.02)
    for name in ("findings", "history", "bill"):
        assert (
            served.api(f"{name}?until=2020-01-01") == served.api(f"{name}?since=2200-01-01") == []
        )


@pytest.mark.parametrize(
    "query, said",
    {
        "api/bill?since=soon": "since: give a time",
        "api/history?since=20s&until=10s": "since is later than until",
        "api/findings?until=99999999999999": "until: give a time between",
        "api/findings?until=0001-01-01": "until: give a time between",
        "api/bill?sinse=-1h": "'sinse' is no parameter",
        "?since=1s&since=2s": "given twice",
        "?before=x": "before must be",
        f"?before={2**64}": "before must be",
        "?own=maybe": "yes or no",
        "?search=%00": "must be text",
        f"?to={'x' * 1001}": "at most 1,000",
        f"?search={'x+' * 11}": "at most 10 words",
    }.items(),
    ids=lambda text: text[:30],
)
def test_a_bad_parameter_is_named(query, said, served):
    answer = served.get(query)
    assert answer.status == 400 and said in answer.text
    assert answer.headers["Content-Type"].startswith("text/plain")


def test_what_is_asked_stays_text(served):
    asked = quote("</script><b>'\" OR 1 --%")
    answer = served.get("?" + "&".join(f"{n}={asked}" for n in ("to", "sent", "search", "call")))
    assert (
        answer.status == 200
        and "<b>" not in answer.text
        and '"rows":[],"chosen":null' in answer.text
    )
    policy = answer.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "script-src 'self';" in policy


def test_it_only_reads(served):
    for method in ("POST", "PUT", "DELETE"):
        assert {served.get(path, method).status for path in PRIVATE[:-1]} == {405}


def test_the_host_header(served):
    for path in PRIVATE:
        answer = served.get(path, Host="elsewhere.example")
        assert answer.status == 400 and "--allowed-host" in answer.text
    for host in ("localhost:1", "[::1]:9808", "probe.EXAMPLE.com:443"):
        assert served.get(Host=host).status == 200
    for path in ("metrics", "healthz"):
        assert served.get(path, Host="elsewhere.example").status == 200
    assert host_name("localhost:1@elsewhere.example") != "localhost"


@pytest.mark.parametrize("given_by", ["file", "variable"])
def test_the_password(given_by, probe):
    (probe.folder / "password").write_bytes("\ufeffpä:ss\r\n".encode())
    if given_by == "file":
        served = Served(probe, FLEET, "--http-password-file", "password")
    else:
        served = Served(probe, FLEET, env=os.environ | {"PROBE_HTTP_PASSWORD": "pä:ss"})

    def status(path, login):
        return served.get(path, Authorization=f"Basic {base64.b64encode(login.encode()).decode()}")[
            0
        ]

    assert {served.get(path).status for path in PRIVATE} == {401}
    assert [status("", login) for login in ("me:pä:ss", "me:pä", "pä:ss", "")] == [
        200,
        401,
        401,
        401,
    ]
    assert served.get(Authorization="Basic ***").status == 401
    assert served.get("metrics").status == served.get("healthz").status == 200
    assert "pä:ss" not in served.run.end().err


@pytest.mark.parametrize(
    "words, said",
    [
        ((FLEET, "--http", "0.0.0.0:0"), "needs a password"),
        ((FLEET, "-b", "redis://127.0.0.1:1"), "not both"),
        ((FLEET, "--data", "here"), "--data is for a broker"),
        ((FLEET, "--allowed-host", "https://a/"), "one name"),
        (("missing.jsonl", "--http", "0"), "No such file"),
        (("-b", "redis://127.0.0.1:1"), "give --data"),
        (
            ("-b", "redis://127.0.0.1:1", "--data", "d", "--passive", "--watch", "5"),
            "--watch is for",
        ),
        (("-b", "redis://127.0.0.1:1", "--data", FLEET), "it is a file"),
    ],
)
def test_it_refuses_to_start(words, said, probe):
    assert said in probe.refuses("serve", *words, env={"PROBE_HTTP_PASSWORD": ""})


def test_a_port_that_is_taken(served, probe):
    assert "already in use" in probe.refuses("serve", FLEET, "--http", served.port)


def test_a_list_past_the_limit_is_refused_and_not_cut(probe):
    pods = tuple(f"celery@a-pod-with-a-long-name-{n:05}" for n in range(2000))
    events = [command(t, "enable_events", routed=pods) for t in range(150)]
    served = Served(probe, record(probe.folder / "r", events, until=200))
    answer = served.get("api/history")
    assert answer.status == 400 and "over 16 MB" in answer.text
    assert len(json.loads(served.get(f"api/history?until={T0 + 9.5}").text)) == 10


def test_connections_that_send_nothing_cannot_use_up_its_files(probe):
    served = Served(probe, FLEET)
    resource.prlimit(served.run.process.pid, resource.RLIMIT_NOFILE, (512, 512))
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(socket.create_connection(("127.0.0.1", served.port), 60))
        assert served.get().status == 200
    served.run.end()


def test_clients_that_never_read_hold_little_and_keep_no_scrape_out(served):
    clients = []
    for _ in range(MAX_REQUESTS_AT_ONCE):
        clients.append(client := socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.connect(("127.0.0.1", served.port))
        client.sendall(b"GET /download HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3)
    until(lambda: served.get().status == 503, "the limit")
    assert served.get("metrics").status == served.get("healthz").status == 200
    for client in clients:
        client.close()
    until(lambda: served.get().status == 200, "the page")
