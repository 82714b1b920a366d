//! The functions that a rule may call: CEL's own, and those that Kubernetes adds.

use std::sync::{Arc, LazyLock};

use cel::{DeclarationError, Env, extensions};

use super::{costs, lists, named_formats, patterns, quantities, urls};

type Extension = fn(&mut Env) -> Result<(), DeclarationError>;

const EXTENSIONS: [Extension; 14] = [
    extensions::bindings,
    extensions::encoders,
    extensions::lists,
    extensions::math,
    extensions::network,
    extensions::sets,
    extensions::strings,
    extensions::two_var_comprehensions,
    costs::declare,
    lists::declare,
    named_formats::declare,
    patterns::declare,
    quantities::declare,
    urls::declare,
];

#[expect(clippy::expect_used, reason = "only a function that is declared twice fails, and every test would")]
pub static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut library = Env::stdlib();
    for extension in EXTENSIONS {
        extension(&mut library).expect("no function is declared twice");
    }
    Arc::new(library)
});
