//! A lock for each name, which exists only while someone holds it or waits for it.

use std::sync::Arc;

use crate::sdk::per_key::PerKey;

type Turn = tokio::sync::Mutex<()>;

#[derive(Default)]
pub struct Turns(PerKey<String, Turn>);

impl Turns {
    pub fn of(&self, name: &str) -> Arc<Turn> {
        self.0.get_or_make(name, Turn::default)
    }
}
