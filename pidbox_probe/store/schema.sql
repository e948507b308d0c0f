-- Times are seconds since 1970, in UTC. NULL is a figure that is not known.
-- A row with a `step` covers so many seconds from its `start`. Each step holds all of the time.

CREATE TABLE about (masking INTEGER NOT NULL);

CREATE TABLE progress (
    id INTEGER PRIMARY KEY,
    entry_part INTEGER NOT NULL, entry_offset INTEGER NOT NULL,
    done_part INTEGER NOT NULL, done_offset INTEGER NOT NULL, done_time REAL NOT NULL,
    end_part INTEGER, end_offset INTEGER, end_time REAL
);

CREATE TABLE spans (start REAL PRIMARY KEY, end REAL NOT NULL);

CREATE TABLE gaps (
    start REAL PRIMARY KEY, end REAL NOT NULL, reason TEXT NOT NULL, is_total INTEGER NOT NULL
);

CREATE TABLE notes (
    minute INTEGER, text TEXT, PRIMARY KEY (minute, text)
) WITHOUT ROWID;

CREATE TABLE workers (
    name TEXT, first_seen REAL, pid INTEGER, start REAL NOT NULL, end REAL,
    start_was_seen INTEGER NOT NULL, ending TEXT,
    PRIMARY KEY (name, first_seen)
) WITHOUT ROWID;

CREATE TABLE episodes (
    key TEXT, start REAL, end REAL NOT NULL, id TEXT NOT NULL, subject TEXT NOT NULL,
    severity INTEGER NOT NULL, finding TEXT NOT NULL,
    UNIQUE (key, start)
);
CREATE INDEX episodes_by_end ON episodes (end, start, key, severity);

CREATE TABLE alerts (key TEXT PRIMARY KEY, start REAL NOT NULL, finding TEXT NOT NULL);

CREATE TABLE worker_sets (id INTEGER PRIMARY KEY, last_used REAL NOT NULL, names TEXT NOT NULL);

CREATE TABLE history (
    time REAL, what TEXT, subject TEXT, repeat_key TEXT,
    reached INTEGER, addressed INTEGER, confirmed INTEGER, change TEXT NOT NULL,
    UNIQUE (time, what, subject)
);
CREATE INDEX history_of_others ON history (time, what, subject) WHERE repeat_key IS NULL;
CREATE INDEX history_of_repeats ON history (repeat_key, time) WHERE repeat_key IS NOT NULL;

CREATE TABLE calls (
    microsecond_key INTEGER PRIMARY KEY, id TEXT NOT NULL, method TEXT NOT NULL,
    addressed_to TEXT NOT NULL, sender TEXT, likely_sender TEXT,
    is_own INTEGER NOT NULL, is_unusual INTEGER NOT NULL,
    reached INTEGER, addressed INTEGER, answered INTEGER, details TEXT NOT NULL
);
CREATE INDEX calls_by_id ON calls (substr(id, 1, 8));
CREATE INDEX unusual_calls ON calls (microsecond_key) WHERE is_unusual;

CREATE TABLE totals (
    step INTEGER, start INTEGER,
    commands INTEGER NOT NULL, commands_unknown INTEGER NOT NULL, deliveries INTEGER NOT NULL,
    discarded INTEGER NOT NULL, replies INTEGER NOT NULL, undecoded INTEGER NOT NULL,
    is_inferred INTEGER NOT NULL, may_lack_replies INTEGER NOT NULL, visits INTEGER NOT NULL,
    PRIMARY KEY (step, start)
) WITHOUT ROWID;

CREATE TABLE load (
    step INTEGER, start INTEGER, cause TEXT,
    messages REAL NOT NULL, bytes REAL, saveable REAL NOT NULL,
    connections REAL NOT NULL, reply_queues REAL NOT NULL,
    is_inferred INTEGER NOT NULL, advice INTEGER,
    PRIMARY KEY (step, start, cause)
) WITHOUT ROWID;

CREATE TABLE advice (
    id INTEGER PRIMARY KEY, who TEXT NOT NULL, grows TEXT NOT NULL, change TEXT NOT NULL,
    remedy TEXT NOT NULL, gives_up TEXT NOT NULL
);

CREATE TABLE levels (
    step INTEGER, start INTEGER,
    workers INTEGER, busy_slots INTEGER, slots INTEGER, ready INTEGER, unacked INTEGER,
    PRIMARY KEY (step, start)
) WITHOUT ROWID;

CREATE TABLE queues (
    step INTEGER, start INTEGER, queue TEXT, ready INTEGER, unacked INTEGER,
    state TEXT, state_rank INTEGER NOT NULL, reason TEXT,
    PRIMARY KEY (step, start, queue)
) WITHOUT ROWID;
