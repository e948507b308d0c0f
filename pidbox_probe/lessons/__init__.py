"""The demo fleet, its lessons and its playground."""

LESSONS = {
    "fanout": "A ping is addressed to one of three workers. How many receive it?",
    "replies": "How does a reply find its caller, and what does a timeout look like?",
    "liveness": "Each of N workers is pinged by name. How many deliveries is that?",
    "gossip": "N idle workers send heartbeats. How many deliveries is each round?",
    "mingle": "What does a starting worker ask the others, and what does that cost?",
    "prefetch": "One worker with one slot meets six long tasks. How many does it take?",
    "stuck": "A worker answers a ping and takes no tasks. What gives it away?",
    "revoke": "Who remembers a revoke, and why does a worker that starts later run the task?",
    "twice": "Why does a task run twice?",
}
_NAMES = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu"
WORKERS = tuple(f"celery@{name}" for name in _NAMES.split())
