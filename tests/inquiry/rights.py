"""Users with exactly the rights that docs/brokers.md lists for each command."""

OWN = r"^pidbox-probe\."
REPLIES = r"^reply\.celery\.pidbox$"
COMMANDS = r"^celery\.pidbox$"
MAILBOXES = r"@.*\.celery\.pidbox$"
RABBITMQ = {
    "ping": (f"{OWN}|{REPLIES}", rf"{OWN}|^amq\.default$", f"{OWN}|{REPLIES}"),
    "prove": (f"{OWN}|{REPLIES}", f"{OWN}|{COMMANDS}", f"{OWN}|{REPLIES}|{COMMANDS}"),
    "doctor": (
        f"{OWN}|{REPLIES}",
        rf"{OWN}|{COMMANDS}|^amq\.default$|{MAILBOXES}|^celery$",
        f"{OWN}|{REPLIES}|{COMMANDS}|^celeryev$",
    ),
}
# With these alone, the workers' separator cannot be read.
PING_UNCHECKED = (
    "resetchannels &/0.celery.pidbox ~pidbox-probe.* ~_kombu.binding.reply.celery.pidbox "
    "+ping +publish +sadd +srem +brpop +del"
)
_PING = f"{PING_UNCHECKED} %R~_kombu.binding.celery.pidbox +smembers"
REDIS = {
    "ping": _PING,
    "ping --consuming": f"{_PING} +llen +hlen %R~*",
    "prove": f"{_PING} +subscribe",
    "doctor": f"{_PING} +subscribe &/0.celeryev/* %R~* "
    "+sscan +hscan +llen +lindex +srandmember +scan +select +pubsub +client|list",
}


def least(broker, command):
    is_redis = broker.url.startswith("redis")
    return broker.user(REDIS[command]) if is_redis else broker.user(*RABBITMQ[command])
