//! Boxing the futures that every request has.

use std::pin::Pin;

/// `Box::pin` builds a future on the stack and copies all of it, though a new one has only its arguments set. When the
/// room is there first, the compiler writes just those, and the rest of its kilobytes stay out of the cache.
pub fn pin_in_place<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    let room = Box::new_uninit();
    Box::into_pin(Box::write(room, make()))
}
