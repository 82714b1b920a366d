-- docs/architecture.md explains the tables. Keep this in step with migrations/sqlite.

-- An object's key is its type, and then the key of its row.
CREATE TABLE bodies (
    number  BIGINT PRIMARY KEY,
    type    TEXT COLLATE "C" NOT NULL,
    body    TEXT NOT NULL,
    version BIGINT NOT NULL
);

-- An object outlives its row if that is forgotten or replaced, and is then stored by its key.
CREATE FUNCTION keep_body() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO objects SELECT type || OLD.key, body, version FROM bodies WHERE number = OLD.number;
    DELETE FROM bodies WHERE number = OLD.number;
    RETURN NULL;
END
$$;
CREATE TRIGGER on_row_deleted AFTER DELETE ON resources FOR EACH ROW EXECUTE FUNCTION keep_body();
CREATE TRIGGER on_row_replaced AFTER UPDATE OF number ON resources
FOR EACH ROW WHEN (OLD.number <> NEW.number) EXECUTE FUNCTION keep_body();

-- After the triggers, so that the tables are locked in the same order as by a commit.
-- The scopes that have resources of a type, in the order of those resources' keys.
CREATE INDEX counts_by_type ON counts (type, (scope || '/providers0'));

-- A replica that is still running knows nothing of `bodies`, and without this function it can change nothing.
DROP FUNCTION take_turn;

-- The first step of every commit, inside its one statement. It takes the lock that orders all commits, draws their
-- numbers, and returns the units whose conditions no longer hold. Each query here sees every earlier commit.
-- Each condition comes with the units that rely on it, as the text of an array.
CREATE FUNCTION begin_commit(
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
            WHEN 'last number' THEN c.number <> old.number
            WHEN 'resources' THEN c.number <> coalesce((SELECT version FROM resources WHERE key = c.key), -1)
            WHEN 'work'      THEN c.number <> coalesce((SELECT version FROM work      WHERE key = c.key), -1)
            WHEN 'expiring'  THEN c.number <> coalesce((SELECT version FROM expiring  WHERE key = c.key), -1)
            WHEN 'objects'   THEN c.number <> coalesce(
                (SELECT version FROM bodies WHERE number = (SELECT number FROM resources WHERE key = c.other)),
                (SELECT version FROM objects WHERE key = c.key), -1)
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
