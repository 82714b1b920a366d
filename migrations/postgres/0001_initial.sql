-- docs/architecture.md explains the tables. Keep this in step with migrations/sqlite.

CREATE TABLE head (
    number  BIGINT NOT NULL,
    records BIGINT NOT NULL,
    horizon BIGINT NOT NULL
);
INSERT INTO head VALUES (0, 0, 0);

CREATE TABLE records (
    key     TEXT COLLATE "C" PRIMARY KEY,
    version BIGINT NOT NULL,
    body    TEXT NOT NULL
);
CREATE INDEX records_by_version ON records (version);

CREATE TABLE resources (
    number BIGINT PRIMARY KEY,
    key    TEXT COLLATE "C" NOT NULL UNIQUE,
    source TEXT NOT NULL,
    item   TEXT NOT NULL
);

CREATE TABLE terms (
    term   BIGINT NOT NULL,
    grp    BIGINT NOT NULL,
    number BIGINT NOT NULL,
    PRIMARY KEY (term, grp, number)
);

CREATE TABLE events (
    number  BIGINT PRIMARY KEY,
    time    BIGINT NOT NULL,
    grp     BIGINT NOT NULL,
    subject BIGINT NOT NULL,
    born    BIGINT NOT NULL,
    cause   TEXT NOT NULL,
    item    TEXT NOT NULL
);
CREATE INDEX events_by_group ON events (grp, number);
CREATE INDEX events_by_subject ON events (subject, number) WHERE born <> number;

CREATE TABLE work (
    key   TEXT COLLATE "C" PRIMARY KEY,
    lane  TEXT COLLATE "C" NOT NULL,
    due   BIGINT NOT NULL,
    state TEXT NOT NULL
);
CREATE INDEX work_by_due ON work (lane, due);

CREATE TABLE objects (
    key  TEXT COLLATE "C" PRIMARY KEY,
    body TEXT NOT NULL
);
