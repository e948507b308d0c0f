"""What a report says of packets that it could not read, and of a capture with no broker."""

import pytest

from ..support import wire
from ..support.probe import ROOT
from .reading import read, read_files
from .test_copies import clean, sample

TCP = wire.ip(wire.Segment(0, 40_000, 8080, 1, 1, 16, b"GET / HTTP/1.1\r\n\r\n"))
WIREGUARD = wire.in_udp(51_820, b"\4\0\0\0" + bytes(60))
ESP = wire.in_ip(50, bytes(60))
ETHERNET = bytes(12)


@pytest.mark.parametrize(
    ("reason", "link_type", "packet", "could_hold_control"),
    [
        ("UDP", 101, wire.in_udp(53, bytes(30)), False),
        ("not TCP", 101, wire.in_ip(1, bytes(8)), False),
        ("not IP", 1, ETHERNET + b"\x08\x06" + bytes(28), False),
        ("WireGuard", 101, WIREGUARD, True),
        ("IPsec", 101, ESP, True),
        ("IPsec", 101, wire.in_udp(4500, bytes(60)), True),
        ("IP fragment", 101, wire.in_ip(17, bytes(60), fragment=0x2000), True),
        ("IP fragment", 101, wire.in_ip(44, b"\6" + bytes(60), version=6), True),
        ("cut within the headers", 101, wire.TUNNELS["vxlan"](TCP)[:68], True),
        ("damaged IP header", 101, bytes(60), True),
        ("unknown IP protocol", 101, wire.in_ip(137, TCP), True),
        ("unknown EtherType", 1, ETHERNET + b"\x88\x47" + bytes(4) + TCP, True),
        ("unknown link type", 105, TCP, True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_skipped_packet_is_counted(reason, link_type, packet, could_hold_control):
    packets = wire.packets(sample("fanout"))
    reading = read([*packets, (packets[-1][0], link_type, packet)], batch=100)
    account = reading.report["capture"]["packets"]
    assert account["read"] == len(packets) + 1
    assert (account["skipped"], account["unreadable"]) == ({reason: 1}, could_hold_control)
    assert reading.totals == clean("fanout").totals
    assert reading.report["coverage"]["replies"] == (
        "partial" if could_hold_control else "complete"
    )
    assert f"1 skipped ({reason}: 1)" in str(reading.report["notes"])
    assert ("may be too low" in str(reading.report["notes"])) == could_hold_control


@pytest.mark.parametrize(
    ("packets", "expected"),
    [
        ([TCP], ["TCP 8080 (18 B)", "tcpdump -i any"]),
        ([WIREGUARD] * 3, ["WireGuard: 3", "UDP 51820 (3 packets)", "tcpdump -i wg0"]),
        ([ESP], ["IPsec: 1", "inside the broker's container", "tcpdump -i any"]),
        ([], ["holds no packets", "tcpdump -i any"]),
    ],
    ids=["wrong port", "wireguard", "ipsec", "empty"],
)
def test_a_capture_with_no_broker_says_what_it_holds(packets, expected, probe):
    header = wire.pcap([wire.raw(1.0, b"")])[:24]
    data = wire.pcap([wire.raw(1.8e9, packet) for packet in packets]) if packets else header
    (probe.folder / "c.pcap").write_bytes(data)
    for command in ("report", "decode"):
        said = " ".join(probe(command, "c.pcap").stdout.split())
        assert [text for text in expected if text not in said] == []
        assert "every reply is visible" not in said
    coverage = read_files(probe.folder, again=data).report["coverage"]
    assert (coverage["deliveries"], coverage["replies"]) == ("unknown", "none")


@pytest.mark.parametrize(("port", "replies"), [(5671, "partial"), (443, "complete")])
def test_tls_beside_plain_traffic_could_be_the_brokers(port, replies):
    tls = wire.Segment(sample("fanout")[-1].t, 40_000, port, 1, 1, 16, b"\x17\3\3\0\1x")
    assert read(wire.packets([*sample("fanout"), tls])).report["coverage"]["replies"] == replies


def test_the_frozen_account_opens(probe):
    report = probe.json("report", ROOT / "tests/frozen/format-1-packets.jsonl")
    assert report["capture"]["packets"] == {
        "read": 120,
        "copies": 40,
        "translated_connections": 1,
        "tunnelled": {"VXLAN": 20},
        "skipped": {"WireGuard": 7, "UDP": 3},
        "unreadable": 7,
        "udp_ports": {"51820": 7, "53": 3},
    }
    assert report["capture"]["broker_bytes"] == 9000
