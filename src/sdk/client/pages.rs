//! Lists that are read page by page.

use http::Method;
use serde::de::DeserializeOwned;

use super::connection::Client;
use super::outcome::Error;
use crate::arm::Page;

/// A list that is read page by page.
pub struct Pages<T> {
    client: Client,
    next: Option<String>,
    cursor: Option<String>,
    item: std::marker::PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Pages<T> {
    /// The next page, which may be empty; nothing after the last. After an error, it may be called again.
    pub async fn next(&mut self) -> Result<Option<Vec<T>>, Error> {
        let Some(target) = &self.next else { return Ok(None) };
        let page: Page<T> = self.client.call(Method::GET, target, None).await?;
        self.next = page.next_link.filter(|link| !link.is_empty());
        self.cursor = self.cursor.take().or(page.cursor);
        Ok(Some(page.value))
    }

    /// The first page's cursor, from which the change feed has everything that the pages may lack.
    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    /// All that is left.
    pub async fn all(&mut self) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        while let Some(page) = self.next().await? {
            all.extend(page);
        }
        Ok(all)
    }
}

impl Client {
    /// The pages of any list.
    pub fn pages<T: DeserializeOwned>(&self, target: String) -> Pages<T> {
        Pages { client: self.clone(), next: Some(target), cursor: None, item: std::marker::PhantomData }
    }
}
