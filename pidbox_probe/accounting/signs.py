"""What single messages gave away: lateness, size, secrets, twins, changes of state."""

from collections import Counter, deque
from typing import Any

from msgspec.structs import replace

from ..bounded import Recent, has_room
from ..calls.joiner import Call
from ..calls.roster import MAX_WORKERS
from ..events import Command, Event, Mailbox, Record, Reply, WorkerSeen
from ..protocol import addressing, bodies
from ..protocol.facts import LARGE_BYTES
from ..protocol.names import OWN_PREFIX

STATE_CHANGES = frozenset(
    {
        *("shutdown", "revoke", "revoke_by_stamped_headers", "terminate", "rate_limit"),
        *("time_limit", "add_consumer", "cancel_consumer", "pool_grow", "pool_shrink"),
        *("pool_restart", "autoscale", "enable_events", "disable_events"),
    }
)
KEPT_CHANGES = 100
MAX_SUBJECTS = 200
# A timeout is worked out from the caller's clock, which may differ a little from ours.
CLOCK_SLACK_S = 0.1


class Late(Record, frozen=True):
    replies: int
    worst_s: float
    timeout_s: float


class Large(Record, frozen=True):
    replies: int
    largest_bytes: int
    worker: str
    filled_by: str | None
    items: int | None


class Change(Record, frozen=True, omit_defaults=False):
    t: float
    to: str
    sender: str | None
    arguments: Any


class Mingle(Record, frozen=True):
    rounds: int
    peak_per_minute: int
    most_by_one: tuple[str, int] | None
    heaviest_bytes: int
    revoked_ids: int | None


class Mismatch(Record, frozen=True):
    """A reply in another serializer than its command. `refused` is None if that is not known."""

    worker: str
    asked_in: str
    answered_in: str
    refused: bool | None
    ours: bool


class Signs(Record, frozen=True):
    late: dict[str, Late]
    large: dict[str, Large]
    twins: dict[str, str]
    secrets: dict[str, tuple[str, ...]]
    changes: dict[str, tuple[int, tuple[Change, ...]]]
    mingle: Mingle
    mismatches: dict[Mismatch, int]
    answered_in: dict[str, dict[str, float]]


class SignReader:
    def __init__(self) -> None:
        self._late: dict[str, Late] = {}
        self._large: dict[str, Large] = {}
        self._twins: dict[str, str] = {}
        self._pids: dict[str, list[int]] = {}
        self._repliers: Recent[str, set[str]] = Recent(50)
        self._secrets: dict[str, dict[str, None]] = {}
        self._change_counts: Counter[str] = Counter()
        self._changes: dict[str, deque[Command]] = {}
        self._hellos: deque[tuple[float, str]] = deque()
        self._hello_senders: Counter[str] = Counter()
        self._hello_bytes: Recent[str, int] = Recent(50)
        self._mingle = Mingle(0, 0, None, 0, None)
        self._mismatches: Counter[Mismatch] = Counter()
        self._answered_in: dict[str, dict[str, float]] = {}

    def on_command(self, command: Command) -> None:
        method = command.method
        if method in STATE_CHANGES:
            self._change_counts[method] += 1
            self._changes.setdefault(method, deque(maxlen=KEPT_CHANGES)).append(command)
        elif method == "hello":
            self._on_hello(command)
        if command.secrets:
            self._on_secrets(f"{method} command", command.secrets)
        if command.ticket in self._repliers:
            # The ticket is in use again, so a second reply to it shows no twin.
            del self._repliers[command.ticket or ""]

    def on_reply(self, call: Call, reply: Reply) -> None:
        command, worker = call.command, reply.worker
        method = command.method if command else "(unseen command)"
        if reply.secrets:
            self._on_secrets(f"{method} reply", reply.secrets)
        answered_in = self._answered_in.get(worker)
        if answered_in is None:
            if len(self._answered_in) >= MAX_WORKERS:
                return
            answered_in = self._answered_in[worker] = {}
        if reply.facts and reply.facts.pid:
            self._on_pid(worker, reply.facts.pid)
        if method == "hello":
            self._on_hello_reply(reply)
        elif reply.body_bytes >= LARGE_BYTES and has_room(self._large, method, MAX_SUBJECTS):
            self._on_large(method, reply)
        if command is None:
            return
        if len(answered_in) < 5:
            answered_in[command.content_type] = reply.t
        if call.answers[-1].late and reply.t > (call.deadline or 0) + CLOCK_SLACK_S:
            old = self._late.get(worker) or Late(0, 0, 0)
            worst = max((old.worst_s, old.timeout_s), (reply.t - command.t, command.timeout_s or 0))
            self._late[worker] = Late(old.replies + 1, *worst)
        if reply.content_type != command.content_type:
            self._on_other_serializer(command, reply)
        if len(call.answers) > 1 and reply.ticket:
            self._on_further_reply(call, reply.ticket, worker)

    def on_event(self, event: Event) -> None:
        if isinstance(event, WorkerSeen) and event.pid:
            if event.starting:
                # In a container, a restarted worker may well get an earlier pid again.
                self._pids.pop(event.worker, None)
            self._on_pid(event.worker, event.pid)
        elif isinstance(event, Mailbox) and (event.consumers or 0) > 1:
            self._on_twin(event.worker, f"its mailbox has {event.consumers} consumers")

    def _on_further_reply(self, call: Call, ticket: str, worker: str) -> None:
        seen = self._repliers.get(ticket) or self._repliers.put(
            ticket, {answer.worker for answer in call.answers[:-1]}
        )
        if worker in seen:
            self._on_twin(worker, "one command was answered twice under this name")
        seen.add(worker)

    def _on_pid(self, worker: str, pid: int) -> None:
        if not has_room(self._pids, worker, MAX_WORKERS):
            return
        pids = self._pids.setdefault(worker, [pid])
        if pid != pids[-1]:
            # A restart changes the pid once. Only twins bring an old one back.
            if pid in pids:
                self._on_twin(
                    worker, f"pids {min(pid, pids[-1])} and {max(pid, pids[-1])} take turns"
                )
            pids[:] = [*pids[-3:], pid]

    def _on_twin(self, worker: str, how: str) -> None:
        if len(self._twins) < MAX_SUBJECTS:
            self._twins.setdefault(worker, how)

    def _on_secrets(self, where: str, paths: tuple[str, ...]) -> None:
        if has_room(self._secrets, where, MAX_SUBJECTS):
            known = self._secrets.setdefault(where, {})
            known.update(dict.fromkeys(paths[: max(0, 20 - len(known))]))

    def _on_large(self, method: str, reply: Reply) -> None:
        old, facts = self._large.get(method), reply.facts
        replies = old.replies + 1 if old else 1
        if old and old.largest_bytes >= reply.body_bytes:
            self._large[method] = replace(old, replies=replies)
        else:
            filled_by, items = (facts.largest, facts.items) if facts else (None, None)
            self._large[method] = Large(replies, reply.body_bytes, reply.worker, filled_by, items)

    def _on_other_serializer(self, command: Command, reply: Reply) -> None:
        refused = None if command.accepts is None else reply.content_type not in command.accepts
        # Celery accepts JSON unless it is told not to.
        if refused or (refused is None and reply.content_type != bodies.JSON):
            ours = (command.reply_key or "").startswith(OWN_PREFIX)
            mismatch = Mismatch(
                reply.worker, command.content_type, reply.content_type, refused, ours
            )
            if has_room(self._mismatches, mismatch, MAX_WORKERS):
                self._mismatches[mismatch] += 1

    def _on_hello(self, command: Command) -> None:
        recent, senders, sender = self._hellos, self._hello_senders, command.sender or "?"
        recent.append((command.t, sender))
        senders[sender] += 1
        while recent[0][0] < command.t - 60 or len(recent) > MAX_WORKERS:
            _, gone = recent.popleft()
            senders[gone] -= 1
            if not senders[gone]:
                del senders[gone]
        old = self._mingle
        is_most = old.most_by_one is None or senders[sender] > old.most_by_one[1]
        self._mingle = replace(
            old,
            rounds=old.rounds + 1,
            peak_per_minute=max(old.peak_per_minute, len(recent)),
            most_by_one=(sender, senders[sender]) if is_most else old.most_by_one,
        )

    def _on_hello_reply(self, reply: Reply) -> None:
        ticket = reply.ticket or ""
        total = self._hello_bytes.put(ticket, self._hello_bytes.get(ticket, 0) + reply.body_bytes)
        if total > self._mingle.heaviest_bytes:
            ids = reply.facts.items if reply.facts else None
            self._mingle = replace(self._mingle, heaviest_bytes=total, revoked_ids=ids)

    def snapshot(self) -> Signs:
        changes = {
            method: (
                self._change_counts[method],
                tuple(Change(c.t, addressing.describe(c.to), c.sender, c.arguments) for c in trail),
            )
            for method, trail in self._changes.items()
        }
        return Signs(
            dict(self._late),
            dict(self._large),
            dict(self._twins),
            {where: tuple(paths) for where, paths in self._secrets.items()},
            changes,
            self._mingle,
            dict(self._mismatches),
            {worker: dict(types) for worker, types in self._answered_in.items()},
        )
