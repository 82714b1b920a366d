//! The resources that a resource names in its `properties`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ResourceId;

const MAX_COUNT: usize = 1000;
const MAX_BYTES: usize = 128 << 10;
const KEYWORD: &[u8] = b"providers";

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct References {
    pub ids: Vec<ResourceId>,
    /// Whether the resource has more than these.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// A quick look at JSON text, which spares most resources the search.
pub fn may_refer(json: &str) -> bool {
    let json = json.as_bytes();
    // Of the keyword's letters, this one is the rarest.
    let starts = memchr::memchr2_iter(b'v', b'V', json).filter_map(|at| at.checked_sub("pro".len()));
    starts.filter_map(|start| json.get(start..start + KEYWORD.len())).any(|word| word.eq_ignore_ascii_case(KEYWORD))
}

impl References {
    /// The strings in `properties` that are IDs which `counts` accepts. Past the limits, the lowest keys are kept.
    pub fn find<'a>(properties: impl IntoIterator<Item = &'a Value>, counts: impl Fn(&ResourceId) -> bool) -> Self {
        let mut found = BTreeMap::new();
        let mut open = Vec::from_iter(properties);
        while let Some(value) = open.pop() {
            match value {
                Value::Object(fields) => open.extend(fields.values()),
                Value::Array(items) => open.extend(items),
                Value::String(text) if text.starts_with('/') && may_refer(text) => {
                    let id = text.parse::<ResourceId>().ok().filter(&counts);
                    found.extend(id.map(|id| (id.key().to_owned(), id)));
                }
                _ => {}
            }
        }
        Self::fit(found)
    }

    /// These and the others.
    pub fn with(self, others: Self) -> Self {
        let all = self.ids.into_iter().chain(others.ids).map(|id| (id.key().to_owned(), id));
        let fitted = Self::fit(all.collect());
        Self { truncated: fitted.truncated || self.truncated || others.truncated, ..fitted }
    }

    fn fit(found: BTreeMap<String, ResourceId>) -> Self {
        let count = found.len();
        let mut bytes = 0;
        let fits = |id: &ResourceId| {
            bytes += id.as_str().len();
            bytes <= MAX_BYTES
        };
        let ids: Vec<_> = found.into_values().take(MAX_COUNT).take_while(fits).collect();
        Self { truncated: ids.len() < count, ids }
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && !self.truncated
    }

    pub fn bytes(&self) -> usize {
        self.ids.iter().map(|id| id.as_str().len()).sum()
    }
}
