//! The functions that a rule may call: CEL's own, and those that Kubernetes adds.

use std::sync::{Arc, LazyLock};

use cel::common::value::CowVal;
use cel::{DeclarationError, Env, ExecutionError, extensions};

use super::{costs, lists, named_formats, patterns, quantities, urls};

pub type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
pub type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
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

/// Makes a type of ours a value that functions can take and return.
macro_rules! opaque {
    ($type:ty, $name:literal) => {
        impl cel::common::value::StaticVal for $type {}

        impl cel::common::value::Val for $type {
            fn get_type(&self) -> &cel::common::types::Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static cel::common::types::Type {
                use cel::common::types::{Kind, Type};
                static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                &TYPE
            }

            fn equals(&self, other: &dyn cel::common::value::Val) -> bool {
                other.downcast_ref::<Self>() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn cel::common::value::Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn std::any::Any> {
                Some(self)
            }
        }
    };
}
pub(super) use opaque;
