-- docs/architecture.md explains the tables. Keep this in step with migrations/sqlite.

-- Release 0.1.0 locks `head` before each write, so a replica of it that is still running can change nothing from here on.
ALTER TABLE head RENAME TO counters;
ALTER TABLE counters ADD COLUMN time BIGINT NOT NULL DEFAULT 0;
ALTER TABLE counters ADD COLUMN skew BIGINT NOT NULL DEFAULT 0;
ALTER TABLE counters ADD COLUMN starts BIGINT NOT NULL DEFAULT 0;

CREATE TABLE gaps (
    high BIGINT PRIMARY KEY,
    low  BIGINT NOT NULL
);

ALTER TABLE resources ADD COLUMN version BIGINT NOT NULL DEFAULT 0;
ALTER TABLE work ADD COLUMN version BIGINT NOT NULL DEFAULT 0;
ALTER TABLE objects ADD COLUMN version BIGINT NOT NULL DEFAULT 0;

ALTER TABLE records ADD COLUMN topic TEXT COLLATE "C" NOT NULL DEFAULT '';
DROP INDEX records_by_version;
CREATE INDEX records_by_version ON records (version, key);

INSERT INTO objects
SELECT 'system.resources/stacks' || key, body, version FROM records
WHERE key LIKE '%/providers/system.resources/stacks/%' AND key NOT LIKE '%/providers/system.authorization/%'
  AND body <> 'null';
DELETE FROM records
WHERE key LIKE '%/providers/system.resources/stacks/%' AND key NOT LIKE '%/providers/system.authorization/%';

CREATE TABLE expiring (
    key     TEXT COLLATE "C" PRIMARY KEY,
    version BIGINT NOT NULL,
    due     BIGINT NOT NULL,
    state   TEXT NOT NULL
);
CREATE INDEX expiring_by_due ON expiring (due);

INSERT INTO expiring
SELECT key, 0, due, substr(state, strpos(state, '"data":') + 7, length(state) - strpos(state, '"data":') - 7)
FROM work WHERE lane IN ('link', 'report', 'session');
DELETE FROM work WHERE lane IN ('link', 'report', 'session');

-- The first step of every commit, inside its one statement. It takes the lock that orders all commits, draws their
-- numbers, and returns the units whose conditions no longer hold. Each query here sees every earlier commit.
-- Each condition comes with the units that rely on it, as the text of an array.
CREATE FUNCTION take_turn(
    drawn BIGINT, new_time BIGINT, new_skew BIGINT, has_records BIGINT,
    units TEXT[], kinds TEXT[], keys TEXT[], others TEXT[], numbers BIGINT[],
    OUT own_version BIGINT, OUT earlier_records BIGINT, OUT refused BIGINT[]
) LANGUAGE plpgsql AS $$
DECLARE
    old counters;
BEGIN
    SELECT * INTO old FROM counters FOR UPDATE;
    own_version := old.number + 1;
    earlier_records := old.records;
    refused := ARRAY(
        SELECT unnest(c.units::bigint[]) FROM unnest(units, kinds, keys, others, numbers) AS c(units, kind, key, other, number)
        WHERE CASE c.kind
            WHEN 'resources' THEN c.number <> coalesce((SELECT version FROM resources WHERE key = c.key), -1)
            WHEN 'work'      THEN c.number <> coalesce((SELECT version FROM work      WHERE key = c.key), -1)
            WHEN 'expiring'  THEN c.number <> coalesce((SELECT version FROM expiring  WHERE key = c.key), -1)
            WHEN 'objects'   THEN c.number <> coalesce((SELECT version FROM objects   WHERE key = c.key), -1)
            WHEN 'topic' THEN c.number < old.records AND (c.number < old.horizon OR EXISTS (
                SELECT FROM records WHERE version > c.number AND topic BETWEEN c.key AND c.other))
            WHEN 'new rows' THEN EXISTS (
                SELECT FROM resources WHERE number > c.number AND key || '' LIKE c.other)
            WHEN 'work in scope' THEN EXISTS (
                SELECT FROM work WHERE key > c.key || '/' AND key < c.key || '0' AND version > c.number)
            WHEN 'work in lane' THEN EXISTS (
                SELECT FROM work WHERE lane = c.key AND version > c.number AND key || '' LIKE c.other)
            ELSE c.kind <> 'quota'
        END);
    -- Many units may share a quota, whose use is added up once.
    IF 'quota' = ANY(kinds) THEN
        refused := refused || ARRAY(
            WITH wanted AS (
                SELECT * FROM unnest(units, kinds, keys, others, numbers) AS c(units, kind, key, other, number)
                WHERE c.kind = 'quota'
            ), used AS MATERIALIZED (
                SELECT key, other, (SELECT sum(total) FROM counts
                                    WHERE scope = quota.key AND type LIKE ANY(string_to_array(quota.other, ' '))) AS total
                FROM (SELECT DISTINCT key, other FROM wanted) AS quota
            )
            SELECT unnest(wanted.units::bigint[]) FROM wanted JOIN used USING (key, other) WHERE total > number);
    END IF;
    UPDATE counters SET
        number = own_version + drawn,
        records = CASE WHEN has_records = 1 THEN own_version ELSE records END,
        time = greatest(time, new_time),
        skew = greatest(skew, new_skew);
END
$$;
