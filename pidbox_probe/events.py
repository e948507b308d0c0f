"""The records that every stage speaks: frozen observations, each marked with its source.

These classes are also the schema of a recording (docs/recording.md). A field may be added
with a default; none may be renamed, removed or given another meaning.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

MAX_TIME = 2**33
MAX_COUNT = 2**53
# One source may show a message this much later than another.
COPY_LAG_S = 5.0
# What kombu joins the fields of a Redis binding with, unless its option `sep` says otherwise.
REDIS_SEPARATOR = "\x06\x16"
# kombu keeps a queue on Redis as one list for each of these, unless `priority_steps` has others.
PRIORITY_STEPS = (0, 3, 6, 9)

Time = Annotated[float, Meta(ge=0, le=MAX_TIME)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Deliveries = Literal["observed", "inferred", "unknown"]
Replies = Literal["complete", "partial", "none"]


class Source:
    """What saw an event. A recording of a later release may name others."""

    # The tap itself, a file's reader, and the commands that send.
    TAP = "tap"
    FILE = "file"
    INQUIRY = "inquiry"
    LESSON = "lesson"
    # A worker's heartbeat as it was published, and a copy of one in a capture.
    HEARTBEAT = "heartbeat"
    GOSSIP = "gossip"
    # A message in a capture as it was published, and a copy of one.
    CAPTURE = "capture"
    DELIVERY = "delivery"
    # RabbitMQ.
    TRACE = "trace"
    FANOUT = "fanout"
    REPLY_KEY = "reply key"
    PASSIVE_DECLARE = "passive declare"
    MANAGEMENT = "management API"
    # Redis.
    SUBSCRIPTION = "subscription"
    MONITOR = "monitor"
    BINDINGS = "bindings"
    CONNECTIONS = "connections"
    PUBLISH = "publish"
    SCAN = "scan"
    LIST = "Redis list"
    UNACKED = "unacked hash"
    INFO = "INFO"


# Sources that see a message as it is published, and so see every reply to it too.
AT_ORIGIN = frozenset({Source.TRACE, Source.MONITOR, Source.CAPTURE, Source.INQUIRY, Source.LESSON})


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class Event(Record, frozen=True, tag_field="kind"):
    t: Time
    source: str


class Stack(Record, frozen=True):
    """How the user runs Celery: the app that -A named, and what its settings start with."""

    app: str = ""
    settings_prefix: str = ""
    is_airflow: bool = False


class Started(Event, frozen=True, tag="started"):
    """A watch begins. `locator` is what points redis-cli or rabbitmqctl at its broker."""

    transport: str = ""
    broker: str = ""
    namespace: str | None = None
    locator: tuple[str, ...] = ()
    continued: bool = False
    stack: Stack = Stack()


class Stopped(Event, frozen=True, tag="stopped"):
    pass


class Coverage(Event, frozen=True, tag="coverage"):
    """What can be seen from now on, and what would show more."""

    commands: bool
    deliveries: Deliveries
    replies: Replies
    sources: tuple[str, ...] = ()
    advice: str = ""


class Gap(Event, frozen=True, tag="gap"):
    """Messages may be missing from `t` on. With no `until`, it lasts until the next Coverage."""

    reason: str
    until: Time | None = None


class Note(Event, frozen=True, tag="note"):
    """Something for the reader. The topic "elsewhere" points to where the workers are."""

    topic: str
    text: str


class Addressing(Record, frozen=True):
    destination: tuple[str, ...] = ()
    pattern: str | None = None
    matcher: str | None = None


class Command(Event, frozen=True, tag="command"):
    """One sighting of a command. Sightings with one `digest` and `via` are separate commands.

    `task_ids` are the tasks that a revoke names, which `arguments` may be too short to hold.
    `task_ids_cut` counts those that were left out.
    """

    digest: str
    namespace: str
    method: str
    body_bytes: Count
    to: Addressing = Addressing()
    arguments: Any = None
    ticket: str | None = None
    reply_key: str | None = None
    timeout_s: Time | None = None
    clock: Count | None = None
    content_type: str = "application/json"
    via: str = ""
    client: str | None = None
    sender: str | None = None
    routed: tuple[str, ...] | None = None
    routed_like: Time | None = None
    direct: bool = False
    accepts: tuple[str, ...] | None = None
    task_ids: tuple[str, ...] = ()
    task_ids_cut: Count = 0
    masked: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()


class Delivery(Event, frozen=True, tag="delivery"):
    """A command reached a worker. Unless `named`, `worker` is the address of its connection."""

    worker: str
    command: Command
    named: bool = True
    client: str | None = None


class RunningTask(Record, frozen=True):
    """`started_t` is by its worker's clock. `redelivered` says that a consumer had it before."""

    id: str
    name: str
    started_t: Time
    redelivered: bool = False
    is_unacked: bool = False


class Tasks(Record, frozen=True):
    """What a list of tasks held, less their arguments. `running` may have only some of them."""

    by_name: dict[str, Count] = {}
    by_queue: dict[str, Count] = {}
    unacked: Count = 0
    oldest_start: Time | None = None
    newest_start: Time | None = None
    running: tuple[RunningTask, ...] = ()


class Activity(Record, frozen=True):
    """What `stats` shows of a worker's progress, since it started.

    A prefork pool has `handed` so many tasks to its children, which have `started` so many.
    `cpu_s` is of the main process. `polling_interval_s` is kombu's transport option.
    `task_names` are those of the started tasks, unless they are too many.
    """

    started: Count
    handed: Count | None = None
    children_starting: Count = 0
    cpu_s: Time | None = None
    polling_interval_s: Time | None = None
    task_names: tuple[str, ...] | None = None
    uptime_s: Time | None = None
    max_tasks_per_child: Count | None = None


class Facts(Record, frozen=True):
    """Figures taken from a whole reply, before it is cut to size.

    `rate_limited` counts registered tasks, and `rate_limited_names` has the first of them.
    `standby_queues` serve one consumer at a time. `queue_types` are those that the app declares.
    `batched` are the tasks of celery-batches.
    """

    items: Count | None = None
    tasks: Tasks | None = None
    largest: str | None = None
    pid: Count | None = None
    pool: str | None = None
    concurrency: Count | None = None
    prefetch_count: Count | None = None
    unacked_key: str | None = None
    queues: dict[str, str] | None = None
    acks_late: tuple[str, ...] | None = None
    acks_early: tuple[str, ...] | None = None
    activity: Activity | None = None
    rate_limited: Count | None = None
    rate_limited_names: tuple[str, ...] = ()
    exchanges: tuple[str, ...] = ()
    standby_queues: tuple[str, ...] = ()
    has_quorum_queue: bool = False
    queue_types: dict[str, str] = {}
    batched: tuple[str, ...] = ()
    visibility_timeout_s: Time | None = None
    priority_steps: tuple[Count, ...] | None = None


class Reply(Event, frozen=True, tag="reply"):
    digest: str
    namespace: str
    worker: str
    body_bytes: Count
    ticket: str | None = None
    result: Any = None
    facts: Facts | None = None
    clock: Count | None = None
    content_type: str = "application/json"
    via: str = ""
    client: str | None = None
    masked: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()


class Undecoded(Event, frozen=True, tag="undecoded"):
    """A control message whose body could not be read."""

    digest: str
    namespace: str
    role: Literal["command", "reply"]
    reason: str
    body_bytes: Count
    ticket: str | None = None
    via: str = ""


class WorkerSeen(Event, frozen=True, tag="worker_seen"):
    """A heartbeat. `starting` marks a worker's first, and `signed` the auth serializer.

    `sent_t` is by the worker's own clock, and `utc_offset_h` is its time zone, in hours west.
    `clock` is the worker's logical clock, and `processed` counts the tasks that it has started.
    """

    worker: str
    period_s: Time = 2.0
    starting: bool = False
    version: str | None = None
    pid: Count | None = None
    active: Count | None = None
    signed: bool = False
    processed: Count | None = None
    sent_t: Time | None = None
    utc_offset_h: Annotated[int, Meta(ge=-24, le=24)] | None = None
    clock: Count | None = None
    body_bytes: Count | None = None


class WorkerGone(Event, frozen=True, tag="worker_gone"):
    worker: str
    pid: Count | None = None


class Traced(Event, frozen=True, tag="traced"):
    """Whose heartbeats were in a sample of RabbitMQ's trace, and whose were sent and not in it.

    A cluster traces node by node, so the replies of the `untraced` workers are not in the trace.
    """

    traced: tuple[str, ...] = ()
    untraced: tuple[str, ...] = ()


class EventCounts(Event, frozen=True, tag="event_counts"):
    """Sums of Celery's events over the `seconds` before `t`. Heartbeats are `WorkerSeen` instead.

    If `sampled`, the task events are scaled up from a part of that time. `task_senders` are some
    of the workers that sent them. `other_worker_events` are no heartbeats, or could not be read.

    Only a capture shows the copies. Those of worker events went to workers (`gossip_copies`), to
    monitors, or to consumers that may be either (`unplaced_copies`). `gossipers` are the workers
    whose gossip queue has just been seen.
    """

    seconds: Time
    task_events: Count | None = None
    task_bytes: Count = 0
    sampled: bool = False
    task_senders: tuple[str, ...] = ()
    other_worker_events: Count = 0
    gossip_copies: Count = 0
    monitor_copies: Count = 0
    unplaced_copies: Count = 0
    task_copies: Count = 0
    copy_bytes: Count = 0
    gossipers: tuple[str, ...] = ()


class EventQueues(Event, frozen=True, tag="event_queues"):
    """How many queues get Celery's events from now on, ours aside.

    Worker events go to `gossip` queues, to `monitors`, and to `unplaced` ones that may be either.
    Task events go to `task_monitors`. Redis's bindings also list the queues of killed processes.
    """

    gossip: Count = 0
    monitors: Count = 0
    unplaced: Count = 0
    task_monitors: Count = 0


class Mailbox(Event, frozen=True, tag="mailbox"):
    """Whether a worker has a mailbox queue in the watched namespace."""

    worker: str
    exists: bool
    consumers: Count | None = None


class Bindings(Event, frozen=True, tag="bindings"):
    """The workers that Redis lists, and how many of them a publish reached, if that is known."""

    key: str
    workers: tuple[str, ...]
    subscribers: Count | None = None
    separator: str = REDIS_SEPARATOR


# On Redis a live caller may wait long with an empty list, but not this many at once. From so many
# on, the empty lists count as leaked too.
IDLE_REPLY_BINDINGS = 10


class LeakedReplies(Event, frozen=True, tag="leaked_replies"):
    """Reply queues that no client reads. On Redis, `key` is the set that lists them."""

    count: Count
    messages: Count
    names: tuple[str, ...] = ()
    key: str | None = None
    separator: str = REDIS_SEPARATOR


class UnackedTask(Record, frozen=True):
    """A task that a worker took from Redis at `taken_t`, by that worker's clock."""

    id: str
    name: str
    taken_t: Time | None = None
    eta_t: Time | None = None
    retries: Count = 0
    redelivered: bool = False


class QueueDepth(Event, frozen=True, tag="queue_depth"):
    """`has_tasks` says whether the queue is Celery's.

    `oldest` is the tag of the next message, `next_task` the name of its task, and `redelivered`
    says that a consumer had it before. `scheduled` counts the unacked tasks that wait for an ETA,
    and `unacked_tasks` has the names of the others, unless they are too many. `unacked_sample` has
    the oldest of those, and the scheduled ones that will be held longest. `priority_steps` are
    those of its lists on Redis that have messages.
    """

    queue: str
    ready: Count | None = None
    unacked: Count | None = None
    consumers: Count | None = None
    oldest: str | None = None
    has_tasks: bool | None = None
    redelivered: bool = False
    next_task: str | None = None
    scheduled: Count | None = None
    unacked_tasks: tuple[str, ...] | None = None
    unacked_sample: tuple[UnackedTask, ...] | None = None
    priority_steps: tuple[Count, ...] | None = None


class Consuming(Event, frozen=True, tag="consuming"):
    """The queues on which the broker lists a consumer that is, or may be, this worker's.

    RabbitMQ closes its channel when it has held a message for `ack_timeout_s`.
    """

    worker: str
    queues: tuple[str, ...] = ()
    unacked: Count | None = None
    ack_timeout_s: Time | None = None


class Pollers(Event, frozen=True, tag="pollers"):
    """How many of Redis's connections wait in BRPOP, and how many subscribe by pattern.

    `connections` has the age and the idle time, in seconds, of each whose last command was BRPOP.
    """

    count: Count
    subscribers: Count
    connections: tuple[tuple[Count, Count], ...] | None = None


class Limits(Event, frozen=True, tag="limits"):
    """How near Redis is to its limits. A limit of 0 is none. The rest count from its start."""

    used_bytes: Count = 0
    max_bytes: Count = 0
    eviction_policy: str = ""
    clients: Count = 0
    max_clients: Count = 0
    evicted_keys: Count = 0
    refused_writes: Count = 0
    refused_clients: Count = 0


class Usage(Record, frozen=True):
    """What a broker counts of its own work. `bytes` are on the wire, in and out."""

    commands: Count | None = None
    bytes: Count | None = None
    new_connections: Count | None = None
    new_queues: Count | None = None


class BrokerCounts(Event, frozen=True, tag="broker_counts"):
    """How the broker's counters rose in the `seconds` before `t`, and how much of that is `own`.

    `connections` stood at `t`. Of Redis's commands, `pops` are BRPOP, and `handshakes` those with
    which a client opens a connection.
    """

    seconds: Time
    total: Usage
    own: Usage = Usage()
    connections: Count | None = None
    own_connections: Count = 0
    pops: Count | None = None
    handshakes: Count | None = None


class Refusal:
    """What a broker refuses, or would. A recording of a later release may name others."""

    # Redis.
    MEMORY = "memory"
    CONNECTIONS = "connections"
    REPLICA = "replica"
    FAILED_SAVE = "failed save"
    TOO_FEW_REPLICAS = "too few replicas"
    WRITES = "writes"
    # RabbitMQ.
    TRANSIENT_QUEUES = "transient queues"
    QUEUE_DOWN = "queue down"
    QUEUE_FULL = "queue full"


class Looked(Event, frozen=True, tag="looked"):
    """Ends one of `doctor`'s looks at the workers and queues. A second shows what has moved.

    `unchecked` says, by the id of a finding, what kept it from being checked in full. `refusals`
    has what showed each `Refusal`. Unless it `has_asked`, the broker was not fit for the workers'
    replies. `stuck_after_s` is the user's flag, and `visibility_timeout_s` is of the user's app.
    """

    is_second: bool = False
    unchecked: dict[str, str] = {}
    refusals: dict[str, str] = {}
    has_asked: bool = True
    stuck_after_s: Time | None = None
    visibility_timeout_s: Time | None = None


class Visited(Event, frozen=True, tag="visited"):
    """Ends one of `doctor`'s visits, which began with its ping to all workers."""


class Backlog(Record, frozen=True):
    """Events that wait for one reader: messages in its queue, or bytes for its connection."""

    waiting: Count
    consumers: Count | None = None


class EventBacklogs(Event, frozen=True, tag="event_backlogs"):
    """Every reader of Celery's events that is behind, by its queue or its address."""

    unit: Literal["messages", "bytes"]
    readers: dict[str, Backlog] = {}


class Alarm(Event, frozen=True, tag="alarm"):
    """RabbitMQ blocks publishers, for this `reason`. With none, it takes messages."""

    reason: str | None = None


class Held(Event, frozen=True, tag="held"):
    """How many messages the broker has given a worker and not had acked."""

    worker: str
    unacked: Count


class Consumer(Event, frozen=True, tag="consumer"):
    """An AMQP consumer began, or changed its qos. With no `queue` it began before the capture."""

    consumer: str
    client: str
    queue: str | None = None
    prefetch_count: Count | None = None
    no_ack: bool | None = None
    worker: str | None = None


class Handed(Event, frozen=True, tag="handed"):
    """A message went to a consumer. `full` says that it filled the prefetch window."""

    consumer: str
    unacked: Count | None = None
    full: bool = False
    redelivered: bool = False


class Ack(Event, frozen=True, tag="ack"):
    """A message left its consumer, ahead of `overtook` older ones.

    `full` says that the window was full when it came, or when it left.
    """

    consumer: str
    held_s: Time
    outcome: Literal["ack", "nack", "reject", "dropped"] = "ack"
    unacked: Count | None = None
    full: bool = False
    overtook: Count = 0


class Closed(Event, frozen=True, tag="closed"):
    """A channel or connection was closed, or a message returned, with an error code."""

    client: str
    what: Literal["channel", "connection", "return"]
    code: Count
    text: str
    consumers: tuple[str, ...] = ()


class Connection(Event, frozen=True, tag="connection"):
    """The TCP payload of one connection, and how much of it was pidbox messages and events."""

    client: str
    server: str
    protocol: str
    total_bytes: Count
    control_bytes: Count = 0
    publishes: Count = 0
    deliveries: Count = 0
    acks: Count = 0
    workers: tuple[str, ...] = ()
    worker_event_bytes: Count | None = None
    task_event_bytes: Count | None = None
    # Of Redis: its commands, and the BRPOPs among them.
    commands: Count | None = None
    pops: Count | None = None
    # Whether the capture holds its start.
    is_new: bool | None = None


class Packets(Event, frozen=True, tag="packets"):
    """What became of a capture's packets. Every count is of packets, unless its name says not.

    `skipped` is by reason, and `unreadable` counts those of them that could have held broker
    traffic. `tunnelled` is by kind of tunnel. `udp_ports` has the busiest among the skipped.
    """

    read: Count
    copies: Count = 0
    translated_connections: Count = 0
    tunnelled: dict[str, Count] = {}
    skipped: dict[str, Count] = {}
    unreadable: Count = 0
    udp_ports: dict[str, Count] = {}


class Replied(Event, frozen=True, tag="replied"):
    """A worker's latest reply in this source, from the connection `client`. Only in `Restated`."""

    worker: str
    client: str | None = None


class Routed(Event, frozen=True, tag="routed"):
    """The mailboxes that the latest traced command went to. Only in `Restated`."""

    workers: tuple[str, ...]


Lasting = (
    Started
    | Coverage
    | Gap
    | Note
    | Alarm
    | Bindings
    | EventQueues
    | EventBacklogs
    | LeakedReplies
    | Limits
    | Consumer
    | Traced
    | WorkerSeen
    | Mailbox
    | Replied
    | Routed
)


class Restated(Event, frozen=True, tag="restated"):
    """The earlier events that still hold at `t`, oldest first, so that reading can begin here."""

    events: tuple[Lasting, ...] = ()
    # How often the writer's time has gone back. Where two lines differ in this, their times do not
    # bound those of the events between them.
    steps_back: int = 0


KINDS: dict[str, type[Event]] = {
    str(kind.__struct_config__.tag): kind for kind in Event.__subclasses__()
}
