//! Reclaiming the queue's dead rows on PostgreSQL.
//!
//! Each tracked write leaves one, and autovacuum comes only once a minute. By then a busy queue, which holds next to
//! nothing, would be as large as what those writes have added to the inventory, and as slow to search.

use super::Store;
use super::error::Error;
use super::sql::Dialect;

const DEAD_ROWS: i64 = 2000;
/// A larger table could take longer than anyone waits for a statement, and is left to autovacuum.
const MAX_BYTES: i64 = 128 << 20;

impl Store {
    pub fn leaves_dead_rows(&self) -> bool {
        self.writer.dialect() == Dialect::Postgres
    }

    /// Does nothing if there are few, or if the table belongs to another role.
    pub async fn vacuum_queue(&self) -> Result<(), Error> {
        let if_due = "FROM pg_class WHERE oid = 'work'::regclass AND pg_has_role(relowner, 'USAGE')
            AND pg_stat_get_dead_tuples(oid) > $1 AND pg_total_relation_size(oid) < $2";
        let due = self.reader().await?.select(&["oid"], if_due, &[DEAD_ROWS.into(), MAX_BYTES.into()]).await?;
        if !due.0.is_empty() {
            // To shorten the file it would lock the writers out.
            self.slow_reader().await?.run("VACUUM (TRUNCATE false) work", &[]).await?;
        }
        Ok(())
    }
}
