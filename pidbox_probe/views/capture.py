"""What a capture held, in sentences and as the `capture` key of the JSON report."""

from typing import Any

from msgspec import to_builtins

from ..fleet.load.traffic import PacketAccount, Traffic
from ..protocol.text import counted, percent, size

_PROTOCOLS = {
    "amqp": "AMQP",
    "redis": "Redis",
    "tls": "TLS",
    "other": "other TCP",
    "proxied": "proxied",
    "replication": "Redis replication",
}
_CONNECTION_KEYS = ("client", "server", "protocol", "total_bytes", "control_bytes", "workers")
_TCPDUMP = "sudo tcpdump -i {} -w broker.pcap 'tcp port 5672 or tcp port 6379'"


def sentences(traffic: Traffic, has_unnamed_workers: bool) -> list[str]:
    said = [_connections(traffic)]
    if traffic.packets:
        said += _packets(traffic.packets)
    if not traffic.broker_bytes:
        said.append(_no_broker_traffic(traffic))
    if "tls" in traffic.by_protocol:
        said.append("TLS traffic cannot be read. If it is the broker's, use `probe listen`.")
    for (what, code, text), times in traffic.errors.items():
        happened = "A message was returned" if what == "return" else f"A {what} was closed"
        how_often = f" ({times:,} times)" if times > 1 else ""
        said.append(f"{happened} with {code}{how_often}: {text}")
    if has_unnamed_workers:
        said.append("A connection that could not be tied to a worker is listed by its address.")
    return said


def _connections(traffic: Traffic) -> str:
    if not traffic.by_protocol:
        is_empty = traffic.packets and not traffic.packets.read
        return f"The capture holds no {'packets' if is_empty else 'TCP data'}."
    held = ", ".join(
        f"{counted(count, _PROTOCOLS.get(protocol, protocol) + ' connection')} ({size(total)})"
        for protocol, (count, total) in sorted(traffic.by_protocol.items())
    )
    if not traffic.broker_bytes:
        return f"The capture holds {held}."
    return (
        f"The capture holds {held}. Tasks and events included, it has "
        f"{counted(traffic.publishes, 'publish', 'publishes')}, "
        f"{counted(traffic.deliveries, 'delivery', 'deliveries')} and "
        f"{counted(traffic.acks, 'ack')}. {_shares(traffic)}"
    )


def _control_plane_bytes(traffic: Traffic) -> int | None:
    if traffic.worker_event_bytes is None or traffic.task_event_bytes is None:
        return None
    return traffic.control_bytes + traffic.worker_event_bytes + traffic.task_event_bytes


def _shares(traffic: Traffic) -> str:
    whole = _control_plane_bytes(traffic)
    if whole is None:
        return (
            "Control commands and replies are "
            f"{percent(traffic.control_bytes / traffic.broker_bytes)} of its bytes."
        )
    by_kind = {
        "heartbeats and gossip": traffic.worker_event_bytes,
        "task events": traffic.task_event_bytes,
        "pidbox": traffic.control_bytes,
    }
    kinds = ", ".join(
        f"{kind} {percent(count / traffic.broker_bytes)}"
        for kind, count in by_kind.items()
        if count
    )
    share = percent(whole / traffic.broker_bytes)
    return f"The control plane is {share} of its bytes{': ' if kinds else ''}{kinds}."


def _by_label(counts: dict[str, int]) -> str:
    labels = ", ".join(f"{label}: {count:,}" for label, count in counts.items())
    return f" ({labels})" if labels else ""


def _packets(packets: PacketAccount) -> list[str]:
    if not packets.read:
        return []
    fates = [f"{packets.read:,} read"]
    if packets.tunnelled:
        unwrapped = sum(packets.tunnelled.values())
        fates.append(f"{unwrapped:,} taken out of a tunnel{_by_label(packets.tunnelled)}")
    fates.append(f"{packets.copies:,} duplicates merged")
    fates.append(f"{sum(packets.skipped.values()):,} skipped{_by_label(packets.skipped)}")
    said = [f"Packets: {', '.join(fates)}."]
    if packets.translated_connections:
        said.append(
            f"{counted(packets.translated_connections, 'connection')} showed under more than one "
            "address, as before and after NAT. The copies were merged."
        )
    if packets.unreadable:
        said.append(
            f"{counted(packets.unreadable, 'skipped packet')} could have held control traffic, "
            "so the counts may be too low."
        )
    return said


def _no_broker_traffic(traffic: Traffic) -> str:
    packets = traffic.packets
    ports = [f"TCP {port} ({size(total)})" for port, total in traffic.other_tcp_ports.items()]
    for port, count in packets.udp_ports.items() if packets else ():
        ports.append(f"UDP {port} ({counted(count, 'packet')})")
    said = ["No AMQP or Redis traffic was found."]
    if ports:
        said.append(f"The busiest ports are {', '.join(ports)}.")
    skipped = packets.skipped if packets else {}
    if "WireGuard" in skipped:
        said.append("WireGuard is encrypted, so capture on its own interface, such as wg0:")
        said.append(_TCPDUMP.format("wg0"))
    elif "IPsec" in skipped:
        said.append("IPsec is encrypted, so capture inside the broker's container or pod:")
        said.append(_TCPDUMP.format("any"))
    else:
        said.append("Capture on the broker's host, with the port that is in the broker's URL:")
        said.append(_TCPDUMP.format("any"))
    return " ".join(said)


def _share(count: int | None, traffic: Traffic) -> float | None:
    if count is None or not traffic.broker_bytes:
        return None
    return round(count / traffic.broker_bytes, 6)


def as_json(traffic: Traffic) -> dict[str, Any]:
    """Its keys are a public interface: add, and never rename."""
    whole = _control_plane_bytes(traffic)
    return {
        "broker_bytes": traffic.broker_bytes,
        "control_bytes": traffic.control_bytes,
        "control_share": _share(traffic.control_bytes, traffic),
        "worker_event_bytes": traffic.worker_event_bytes,
        "task_event_bytes": traffic.task_event_bytes,
        "control_plane_bytes": whole,
        "control_plane_share": _share(whole, traffic),
        "publishes": traffic.publishes,
        "deliveries": traffic.deliveries,
        "acks": traffic.acks,
        "protocols": {
            protocol: {"connections": count, "bytes": total}
            for protocol, (count, total) in traffic.by_protocol.items()
        },
        "errors": [
            {"what": what, "code": code, "text": text, "count": count}
            for (what, code, text), count in traffic.errors.items()
        ],
        "connections": [
            {key: getattr(one, key) for key in _CONNECTION_KEYS} for one in traffic.connections
        ],
        "other_tcp_ports": traffic.other_tcp_ports,
        "packets": to_builtins(traffic.packets),
    }
