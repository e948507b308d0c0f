"""Real fleets behind the kernel's NAT and VXLAN, against what their workers counted.

workers 10.1.0.2 -- 10.1.0.1 node 10.2.0.1 -- 10.2.0.2 container, with the broker
"""

import contextlib
from types import SimpleNamespace

import pytest

from ..support.brokers import RabbitMQ, Redis, kill_group, spawn
from ..support.capture import Capture
from ..support.hosts import Host
from ..support.probe import alarms, counts
from ..support.waiting import accepts, program, until

pytestmark = pytest.mark.full

PUBLISHED = 31_000
FILTER = f"tcp port {PUBLISHED} or tcp port 7000 or udp port 8472"


@pytest.fixture(params=["redis", "rabbitmq"])
def net(request, tmp_path):
    """The broker is at port 7000 of the container, and `url` names the node's published port."""
    with contextlib.ExitStack() as stack:
        workers, node, container = (
            stack.enter_context(contextlib.closing(Host())) for _ in range(3)
        )
        node.connect(workers, "outside", "10.1.0")
        node.connect(container, "inside", "10.2.0")
        node.turn_on("ip_forward")
        container.run("ip route add default via 10.2.0.1")
        with container.entered():
            if request.param == "redis":
                server = Redis(tmp_path, "protected-mode no")
                stack.callback(server.stop)
                url = server.url
            else:
                server = RabbitMQ("any", tmp_path)
                stack.callback(server.stop)
                url = server.vhost().user()
        # Test brokers listen on loopback only.
        container.turn_on("conf/all/route_localnet")
        container.nat("prerouting", f"tcp dport 7000 dnat to 127.0.0.1:{server.port}")
        url = url.replace(f"127.0.0.1:{server.port}", f"10.1.0.1:{PUBLISHED}")
        yield SimpleNamespace(workers=workers, node=node, container=container, url=url)


def publish(net, host="10.2.0.2"):
    net.node.nat("prerouting", f"tcp dport {PUBLISHED} dnat to {host}:7000")
    net.node.nat("postrouting", "tcp dport 7000 masquerade random")


def check(report, fleet):
    assert counts(report) == fleet.truth()
    assert (report["totals"]["commands"], report["totals"]["gaps"]) == (9, 0)
    assert report["coverage"]["replies"] == "complete" and not alarms(report)


def test_destination_and_source_nat(net, new_fleet, probe):
    publish(net)
    folder = probe.folder
    with (
        net.node.entered(),
        Capture(1, folder / "all.pcap", "any", also=FILTER),
        Capture(2, folder / "before.pcap", "any", also=f"tcp port {PUBLISHED}"),
    ):
        with net.workers.entered():
            fleet = new_fleet(net.url).start()
        live = probe.start("decode", "-i", "any", "--filter", FILTER, "-o", ...)
        live.wait_for("listening")
        with Capture(3, folder / "after.pcap", "any", also="tcp port 7000"), net.workers.entered():
            fleet.story()
    report = probe.json("report", "all.pcap")
    check(report, fleet)
    assert list(report["senders"]) == ["10.1.0.2"]
    assert "as before and after NAT" in str(report["notes"])
    check(probe.json("report", "before.pcap", "after.pcap"), fleet)
    check(
        live.wait_for(" copy ", times=27, where="out").wait_for(" reply ", 11, "out").report(),
        fleet,
    )


def test_vxlan_behind_nat(net, new_fleet, probe):
    for number, host in enumerate((net.node, net.container), 1):
        host.run(
            f"ip link add vx type vxlan id 7 remote 10.2.0.{3 - number} dstport 8472 dev inside",
            f"ip addr add 10.3.0.{number}/24 dev vx",
            "ip link set vx up",
        )
    publish(net, "10.3.0.2")
    with (
        net.node.entered(),
        Capture(1, probe.folder / "all.pcap", "any", also=FILTER),
        Capture(2, probe.folder / "wrapped.pcap", "any", also="udp port 8472"),
        net.workers.entered(),
    ):
        fleet = new_fleet(net.url).start()
        fleet.story()
    for name in ("all.pcap", "wrapped.pcap"):
        report = probe.json("report", name)
        check(report, fleet)
        assert report["capture"]["packets"]["tunnelled"]["VXLAN"] > 100


def test_a_redirect_to_a_sidecar(net, new_fleet, probe, request):
    """As in a service mesh, the sidecar dials the address that the workers dialled."""
    publish(net)
    net.workers.run("ip addr add 10.1.0.3/24 dev outside")
    net.workers.nat("output", f"ip saddr 10.1.0.2 tcp dport {PUBLISHED} redirect to 15001")
    ends = ("TCP-LISTEN:15001,fork", f"TCP:10.1.0.1:{PUBLISHED},bind=10.1.0.3")
    both_ports = f"tcp port {PUBLISHED} or tcp port 15001"
    with net.workers.entered():
        sidecar = spawn([program("socat"), *ends], probe.folder / "socat.log")
        request.addfinalizer(lambda: kill_group(sidecar))
        until(lambda: accepts(15_001), "socat")
        with Capture(1, probe.folder / "all.pcap", "any", also=both_ports):
            fleet = new_fleet(net.url).start()
            with (
                Capture(2, probe.folder / "midstream.pcap", "any", also=both_ports),
                Capture(3, probe.folder / "half.pcap", "any", also=f"tcp port {PUBLISHED}"),
            ):
                fleet.story()
    check(probe.json("report", "all.pcap"), fleet)
    check(probe.json("report", "midstream.pcap"), fleet)
    assert "redirected to a sidecar" in str(probe.json("report", "half.pcap")["notes"])
