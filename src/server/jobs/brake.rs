//! A provider at a wrong address answers 404 for everything. That must not empty the inventory.

use crate::arm::ApiError;

const BRAKE_ROWS: usize = 10;

/// Refuses to believe so many 404s that a wrong address is the likelier cause.
pub fn brake(namespace: &str, missing: usize, rows: usize) -> Result<(), ApiError> {
    if missing <= BRAKE_ROWS || missing * 5 <= rows {
        return Ok(());
    }
    let cause = format!("answers 404 for {missing} of {rows} resources");
    Err(disbelief("TooManyRemovals", namespace, &cause))
}

pub fn disbelief(code: &str, namespace: &str, cause: &str) -> ApiError {
    let message = format!(
        "The provider {namespace} {cause}, so their rows were kept. Check its address; \
         if they are really gone, run `ucp provider sync {namespace} --force`."
    );
    ApiError::conflict(code, message)
}
