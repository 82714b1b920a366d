//! How the index of terms is stored. Its entries are a term, a group and the number of a row.
//!
//! On SQLite, rows that one commit creates in one group share an entry for each term that they have in common. Such a
//! *run* has the number of the last of them, and a bit in `members` for each, counted backwards. A run reaches back to
//! its highest bit, and no two overlap, so runs are in the order of their members.
//!
//! PostgreSQL may refuse any one change of a commit, and so has an entry for each row.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::sql::{Dialect, Value};
use crate::arm::message::to_json;

const LONGEST_RUN: i64 = u32::BITS as i64;

/// The runs of one commit. For a group, a stretch of places and a term, it has a bit for each place.
#[derive(Default)]
pub(super) struct NewRuns(HashMap<(i64, i64, i64), u32>);

impl NewRuns {
    /// `place` is that of the event which creates the row.
    pub fn add(&mut self, terms: &[i64], group: i64, place: i64) {
        for term in terms {
            *self.0.entry((group, place / LONGEST_RUN, *term)).or_default() |= 1 << (place % LONGEST_RUN);
        }
    }

    /// For [`INSERT_RUNS`]. Terms with the same members share a row.
    pub fn into_rows(self) -> impl Iterator<Item = [Value; 4]> {
        let mut shared = BTreeMap::<_, Vec<i64>>::new();
        for ((group, stretch, term), places) in self.0 {
            let last = stretch * LONGEST_RUN + i64::from(places.ilog2());
            let members = places.reverse_bits() >> places.leading_zeros();
            shared.entry((last, group, i64::from(members))).or_default().push(term);
        }
        shared.into_iter().map(|((last, group, members), terms)| {
            [to_json(&terms).into(), group.into(), (-last).into(), members.into()]
        })
    }
}

pub(super) const INSERT_RUNS: &str = "INSERT INTO terms SELECT value, b, {number c}, d FROM {rows}, jsonb_each(a)";

/// An expression for the number of the run that reaches over the row `c` of the group `b`, if there is one.
fn run_over(term: &str) -> String {
    format!(
        "(SELECT number FROM terms WHERE (term, grp) = ({term}, b) AND number >= c AND number < c + {LONGEST_RUN}
            AND members >> (number - c) > 0)"
    )
}

/// Its rows are the new terms of a resource as JSON, its group and its number.
pub(super) fn insert(dialect: Dialect) -> String {
    match dialect {
        // `translate` would decode every character.
        Dialect::Postgres => "INSERT INTO terms
            SELECT unnest(replace(replace(a, '[', '{'), ']', '}')::bigint[]), b, {number c} FROM {rows}"
            .into(),
        Dialect::Sqlite => format!(
            "INSERT INTO terms SELECT value, b, run, 1 << (run - c)
             FROM (SELECT value, b, c, coalesce({}, c) AS run FROM {{rows}}, jsonb_each(a) LIMIT -1 OFFSET 0)
             WHERE true ON CONFLICT DO UPDATE SET members = members | excluded.members",
            run_over("value")
        ),
    }
}

/// Its rows are entries. A trigger removes a run that has lost its last member.
pub(super) fn delete(dialect: Dialect) -> String {
    match dialect {
        // A join could be planned as a scan of all terms; a subquery for each row cannot.
        Dialect::Postgres => "DELETE FROM terms WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM terms WHERE (term, grp, number) = (a, b, c)) FROM {rows}))"
            .into(),
        Dialect::Sqlite => format!(
            "UPDATE terms SET members = members & ~gone
             FROM (SELECT a, b, run, sum(1 << (run - c)) AS gone
                   FROM (SELECT a, b, c, {} AS run FROM {{rows}} LIMIT -1 OFFSET 0) GROUP BY a, b, run)
             WHERE (term, grp, number) = (a, b, run)",
            run_over("a")
        ),
    }
}

/// A table of all entries, called `entries`. It has `term`, `grp` and `number`.
pub(super) fn entries(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Postgres => "terms AS entries",
        Dialect::Sqlite => {
            "(SELECT term, grp, number - distance AS number, number AS run, bit
              FROM terms CROSS JOIN bits ON bit <= members AND bit & members) AS entries"
        }
    }
}

/// The source of those after ($1, $2, $3) that meet a condition, in order.
pub(super) fn entries_after(dialect: Dialect, condition: &str) -> String {
    let (after, order) = match dialect {
        Dialect::Postgres => ("(term, grp, number) > ($1, $2, $3)", "number"),
        // Only the run is in the index, and the first may begin before the position.
        Dialect::Sqlite => {
            ("(term, grp, run) > ($1, $2, $3) AND (number > $3 OR grp > $2 OR term > $1)", "run, bit DESC")
        }
    };
    format!("FROM {} WHERE {after} AND {condition} ORDER BY term, grp, {order}", entries(dialect))
}
