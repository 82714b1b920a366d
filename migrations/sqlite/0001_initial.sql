-- docs/architecture.md explains the tables. Keep this in step with migrations/postgres.

CREATE TABLE head (
    number  INTEGER NOT NULL,
    records INTEGER NOT NULL,
    horizon INTEGER NOT NULL
) STRICT;
INSERT INTO head VALUES (0, 0, 0);

CREATE TABLE records (
    key     TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    body    TEXT NOT NULL
) STRICT;
CREATE INDEX records_by_version ON records (version);

CREATE TABLE resources (
    number INTEGER PRIMARY KEY,
    key    TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    item   TEXT NOT NULL
) STRICT;

CREATE TABLE terms (
    term   INTEGER NOT NULL,
    grp    INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (term, grp, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    number  INTEGER PRIMARY KEY,
    time    INTEGER NOT NULL,
    grp     INTEGER NOT NULL,
    subject INTEGER NOT NULL,
    born    INTEGER NOT NULL,
    cause   TEXT NOT NULL,
    item    TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_group ON events (grp, number);
CREATE INDEX events_by_subject ON events (subject, number) WHERE born <> number;

CREATE TABLE work (
    key   TEXT PRIMARY KEY,
    lane  TEXT NOT NULL,
    due   INTEGER NOT NULL,
    state TEXT NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX work_by_due ON work (lane, due);

CREATE TABLE objects (
    key  TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
