-- Times are seconds since the epoch. A `record` is the whole struct, as msgpack; the columns beside it are for queries.

CREATE TABLE configs (
    name      text PRIMARY KEY,
    epoch     bigint NOT NULL DEFAULT 0,  -- the only lease whose holder may commit
    tick      bigint NOT NULL DEFAULT 0,  -- how many ticks are committed
    ticked_at float8
);

-- Apart from `configs`, so that an open commit never holds up a renewal or a takeover.
CREATE TABLE leases (
    config  text PRIMARY KEY,
    epoch   bigint NOT NULL DEFAULT 0,
    beat    bigint NOT NULL DEFAULT 0,
    holder  text NOT NULL DEFAULT '',  -- the application_name of its connections
    address text NOT NULL DEFAULT ''
);

-- A tick is committed here in a few large rows, and folded into the tables below soon after.
CREATE TABLE journal (
    config text NOT NULL,
    id     bigint GENERATED ALWAYS AS IDENTITY,
    kind   text NOT NULL,
    size   int NOT NULL,  -- how many records
    body   bytea NOT NULL,  -- MessagePack, under Zstandard
    PRIMARY KEY (config, id)
);
ALTER TABLE journal ALTER body SET STORAGE EXTERNAL;  -- it comes compressed

CREATE TABLE sources (
    config text NOT NULL,
    name   text NOT NULL,
    record bytea NOT NULL,  -- how far it has been read
    PRIMARY KEY (config, name)
);

CREATE TABLE memory (
    config text NOT NULL,
    key    text COLLATE "C" NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (config, key)
);

CREATE TABLE nodes (
    config         text NOT NULL,
    name           text COLLATE "C" NOT NULL,
    source         text NOT NULL,
    workspace      text NOT NULL,
    workflow       text NOT NULL,
    owner          text NOT NULL,
    resource_group text NOT NULL,
    removed        bool NOT NULL DEFAULT false,  -- kept, since its past instances are
    record         bytea NOT NULL,
    PRIMARY KEY (config, name)
);

CREATE TABLE edges (
    config text NOT NULL,
    source text NOT NULL,
    chunks bytea[] NOT NULL,  -- each is a list of edges
    PRIMARY KEY (config, source)
);
ALTER TABLE edges ALTER chunks SET STORAGE EXTERNAL;

CREATE TABLE instances (
    scheduled_at  float8 NOT NULL,
    changed_at    float8 NOT NULL,
    watched_until float8 NOT NULL,
    queued_at     float8,  -- these three are the latest attempt's
    started_at    float8,
    ended_at      float8,
    part          int NOT NULL,
    tries         int NOT NULL,
    type          smallint NOT NULL,
    status        smallint NOT NULL,
    config        text COLLATE "C" NOT NULL,
    node          text COLLATE "C" NOT NULL,
    run           text COLLATE "C" NOT NULL,
    attempt_id    text,  -- set in a plain row: one whose columns hold all that its record does
    record        bytea NOT NULL,
    PRIMARY KEY (config, node, scheduled_at, run, type, part)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_analyze_scale_factor = 0.02);
CREATE INDEX instances_by_time ON instances (config, scheduled_at);
CREATE INDEX instances_by_watch ON instances (config, watched_until);
CREATE INDEX instances_not_plain ON instances (config, watched_until) WHERE attempt_id IS NULL;
CREATE INDEX instances_unfinished ON instances (config, scheduled_at) WHERE status < 10;

-- A past day's instances in one row, for the console. It can always be made again.
CREATE TABLE days (
    config text COLLATE "C" NOT NULL,
    since  float8 NOT NULL,
    until  float8 NOT NULL,
    packed bytea[],
    PRIMARY KEY (config, since, until)
);
ALTER TABLE days ALTER packed SET STORAGE EXTERNAL;

CREATE TABLE alerts (
    opened_at       float8 NOT NULL,
    ended_at        float8,
    acknowledged_at float8,
    scheduled_at    float8,  -- with `node`: of its instance, if it has one
    sends           int NOT NULL,
    closed          bool NOT NULL,
    config          text COLLATE "C" NOT NULL,
    id              text COLLATE "C" NOT NULL,
    rule            text COLLATE "C" NOT NULL,
    kind            text COLLATE "C" NOT NULL,
    subject         text COLLATE "C" NOT NULL,
    node            text COLLATE "C",
    record          bytea NOT NULL,
    PRIMARY KEY (config, id)
);
CREATE INDEX alerts_by_time ON alerts (config, opened_at);
CREATE INDEX alerts_by_subject ON alerts (config, subject, opened_at);
CREATE INDEX alerts_by_end ON alerts (config, ended_at) WHERE closed;
CREATE INDEX alerts_not_closed ON alerts (config, opened_at) WHERE NOT closed;

CREATE TABLE alert_events (
    id       bigint GENERATED ALWAYS AS IDENTITY,
    at       float8 NOT NULL,
    config   text COLLATE "C" NOT NULL,
    alert_id text COLLATE "C" NOT NULL,
    what     text NOT NULL,
    detail   text NOT NULL,
    PRIMARY KEY (config, alert_id, id)
);

CREATE TABLE samples (
    at             float8 NOT NULL,
    used           float8 NOT NULL,
    capacity       float8 NOT NULL,
    config         text COLLATE "C" NOT NULL,
    resource_group text COLLATE "C" NOT NULL,
    PRIMARY KEY (config, resource_group, at)
);
CREATE INDEX samples_by_time ON samples (config, at);

CREATE TABLE automation_runs (
    config         text NOT NULL,
    id             text NOT NULL,
    at             float8 NOT NULL,
    automation     text NOT NULL,
    resource_group text NOT NULL,
    mode           text NOT NULL,
    told           bool NOT NULL,  -- its notice is committed
    record         bytea NOT NULL,
    PRIMARY KEY (config, id)
);
CREATE INDEX automation_runs_by_time ON automation_runs (config, at);

-- A row is committed, as `unknown`, before the call that terminates its target; no target gets a second row.
CREATE TABLE automation_results (
    config   text NOT NULL,
    run_id   text NOT NULL,
    position int NOT NULL,  -- in the run's targets, from 0
    result   text NOT NULL,
    reason   text NOT NULL,
    PRIMARY KEY (config, run_id, position),
    FOREIGN KEY (config, run_id) REFERENCES automation_runs ON DELETE CASCADE
);
