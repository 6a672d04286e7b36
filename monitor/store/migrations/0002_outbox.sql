-- One row a message: the queue while `result` is null, and afterwards the record of who was told.
CREATE TABLE outbox (
    seq            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    split_from     bigint,  -- the part of a message that a silence holds keeps the whole one's place
    place          bigint GENERATED ALWAYS AS (coalesce(split_from, seq)) STORED,
    at             float8 NOT NULL,
    first_at       float8 NOT NULL,  -- that of the oldest message merged into it
    waiting_since  float8 NOT NULL,
    held_until     float8,  -- set when silences hold all its alerts
    first_tried_at float8,
    last_tried_at  float8,
    finished_at    float8,
    size           int NOT NULL,  -- how many alerts
    tries          int NOT NULL DEFAULT 0,
    unsure_tries   int NOT NULL DEFAULT 0,  -- those that may have arrived
    set_aside      bool NOT NULL DEFAULT false,  -- it fails though the channel takes others
    fell_back      bool NOT NULL DEFAULT false,
    config         text COLLATE "C" NOT NULL,
    id             text COLLATE "C" NOT NULL,
    channel        text COLLATE "C" NOT NULL,
    state          text NOT NULL,
    result         text CHECK (result IN ('delivered', 'refused', 'merged', 'withdrawn', 'rerouted', 'abandoned')),
    error          text NOT NULL DEFAULT '',
    undelivered_to text NOT NULL,
    people         text[] NOT NULL,
    rules          text[] NOT NULL,
    alert_ids      text COLLATE "C" NOT NULL,  -- with spaces between: a storm's page would wait for an array to be built
    sends          text NOT NULL,  -- of each of alert_ids, likewise
    holds          bytea,  -- MessagePack: until when a silence holds each alert
    body           bytea NOT NULL,  -- see bodies.py
    UNIQUE (config, id)
);
-- The body comes compressed, and compressing the lists would delay a large message.
ALTER TABLE outbox
    ALTER body SET STORAGE EXTERNAL, ALTER alert_ids SET STORAGE EXTERNAL, ALTER sends SET STORAGE EXTERNAL;
CREATE INDEX outbox_queue ON outbox (config, channel, place, seq) WHERE result IS NULL;
CREATE INDEX outbox_by_time ON outbox (config, at);
CREATE INDEX outbox_copies ON outbox (config, undelivered_to, at) WHERE undelivered_to <> '';

-- One daemon at a time sends on a channel, which keeps its order and its rate.
CREATE TABLE outbox_channels (
    claimed_at    timestamptz,  -- on the database's clock, which all daemons share
    paused_at     float8 NOT NULL DEFAULT 0,
    pause         float8 NOT NULL DEFAULT 0,
    failing_since float8,
    delivered_at  float8,
    refused_at    float8,
    delivered     bigint NOT NULL DEFAULT 0,
    failed        bigint NOT NULL DEFAULT 0,
    refused       bigint NOT NULL DEFAULT 0,
    failures      int NOT NULL DEFAULT 0,  -- in a row
    config        text COLLATE "C" NOT NULL,
    channel       text COLLATE "C" NOT NULL,
    claim         text,
    claimant      text,  -- its application_name
    error         text NOT NULL DEFAULT '',
    recent_tries  float8[] NOT NULL DEFAULT '{}',  -- as many as its rate limits need, oldest first
    PRIMARY KEY (config, channel)
);

CREATE TABLE link_keys (
    config text COLLATE "C" PRIMARY KEY,
    key    bytea NOT NULL
);
