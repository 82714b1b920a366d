//! Reading the work queue.

use super::Error;
use super::connection::Connection;
use super::job::{Job, JobState};
use super::resources::KeyRange;
use super::sql::gather;
use crate::arm::time::Millis;
use crate::server::model::tracking::Pending;

impl Connection {
    /// Each lane that has work, and when the first is due.
    pub async fn lanes(&mut self) -> Result<Vec<(String, Millis)>, Error> {
        // Hops from lane to lane through the index, however much work each has.
        let hop = "WITH RECURSIVE lanes (name) AS (
            SELECT (SELECT lane FROM work ORDER BY lane LIMIT 1) UNION ALL
            SELECT (SELECT lane FROM work WHERE lane > name ORDER BY lane LIMIT 1) FROM lanes WHERE name IS NOT NULL)";
        let first_due = "(SELECT due FROM work WHERE lane = name ORDER BY lane, due LIMIT 1)";
        let rows = self
            .run(format!("{hop} SELECT {}", gather(&["name", first_due], "FROM lanes WHERE name IS NOT NULL")), &[])
            .await?;
        rows.iter().map(|mut fields| Ok((fields.text()?.to_owned(), fields.int()?))).collect()
    }

    /// The keys of work that is due, oldest first.
    pub async fn due(&mut self, lane: &str, now: Millis, limit: usize) -> Result<Vec<String>, Error> {
        let source = "FROM work WHERE lane = $1 AND due <= $2 ORDER BY lane, due LIMIT $3";
        let rows = self.select(&["key"], source, &[lane.into(), now.into(), limit.into()]).await?;
        rows.iter().map(|mut fields| fields.text().map(str::to_owned)).collect()
    }

    /// The next page of resources that have operations. Moves `range` past them; an empty page is the last.
    pub async fn pending(&mut self, range: &mut KeyRange, limit: usize) -> Result<Vec<Pending>, Error> {
        Ok(self.work(range, limit).await?.into_iter().map(|(_, pending)| pending).collect())
    }

    /// The next page of jobs, with their names. `range` is one of names, and is moved past them.
    pub async fn jobs<T: JobState>(
        &mut self,
        range: &mut KeyRange,
        limit: usize,
    ) -> Result<Vec<(String, Job<T>)>, Error> {
        let mut keys = KeyRange { after: T::key(&range.after), before: T::key(&range.before) };
        let name = |key: &str| key[T::LANE.len() + 1..].to_owned();
        let jobs = self.work(&mut keys, limit).await?;
        range.after = name(&keys.after);
        Ok(jobs.into_iter().map(|(key, job)| (name(&key), job)).collect())
    }

    pub async fn job<T: JobState>(&mut self, name: &str) -> Result<Option<Job<T>>, Error> {
        let rows = self.select(&["state"], "FROM work WHERE key = $1", &[T::key(name).into()]).await?;
        rows.iter().next().map(|mut fields| fields.json()).transpose()
    }

    async fn work<T: serde::de::DeserializeOwned>(
        &mut self,
        range: &mut KeyRange,
        limit: usize,
    ) -> Result<Vec<(String, T)>, Error> {
        let source = "FROM work WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3";
        let arguments = [range.after.as_str().into(), range.before.as_str().into(), limit.into()];
        let rows = self.select(&["key", "state"], source, &arguments).await?;
        let found: Vec<(String, T)> =
            rows.iter().map(|mut f| Ok((f.text()?.to_owned(), f.json()?))).collect::<Result<_, Error>>()?;
        if let Some((last, _)) = found.last() {
            range.after.clone_from(last);
        }
        Ok(found)
    }
}
