-- src/server/store/terms.rs explains runs. PostgreSQL has none, and so no such step.

ALTER TABLE terms ADD COLUMN members INTEGER NOT NULL DEFAULT 1;

CREATE TRIGGER on_run_emptied AFTER UPDATE ON terms WHEN NEW.members = 0 BEGIN
    DELETE FROM terms WHERE (term, grp, number) = (NEW.term, NEW.grp, NEW.number);
END;

-- How far before a run's number the member of each bit lies.
CREATE TABLE bits (
    bit      INTEGER PRIMARY KEY,
    distance INTEGER NOT NULL
) STRICT;
WITH RECURSIVE distances (distance) AS (VALUES (0) UNION ALL SELECT distance + 1 FROM distances WHERE distance < 31)
INSERT INTO bits SELECT 1 << distance, distance FROM distances;
