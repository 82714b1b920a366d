//! What must hold for any input of a parser. Each public module is the check of one target.

pub mod assignments;
pub mod bodies;
pub mod filters;
pub mod ids;
pub mod replies;
pub mod rules;
pub mod selectors;
pub mod templates;
pub mod terraform;
pub mod wildcards;

use library::{arm, schema, sdk};

/// The parsers are compiled from their files, so that the library need not export them.
#[path = "../../src"]
#[allow(unused)]
mod library {
    pub mod arm;

    pub mod schema {
        pub mod assignment;
        pub mod budget;
        pub mod cel;
        pub mod costs;
        pub mod fields;
        pub mod formats;
        pub mod marks;
        pub mod shape;
        mod subschemas;

        pub use subschemas::each_subschema;
    }

    pub mod sdk {
        pub mod selector;

        /// Any digest shortens an ETag, and this one needs no C library.
        pub mod crypto {
            pub fn sha256_hex(text: &str) -> String {
                use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
                format!("{:064x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(text))
            }
        }
    }

    pub mod stack {
        pub mod template;

        /// A template only passes these on, and the real module would bring in the reader of YAML.
        pub mod spelling {
            #[derive(Clone)]
            pub struct Spelling {
                pub pointer: String,
                pub typed: String,
            }

            impl Spelling {
                pub fn placed_at(&self, _holder: &str) -> Self {
                    self.clone()
                }
            }
        }
    }

    pub mod terraform {
        pub mod outline;
        pub mod syntax;
    }
}

/// A listed resource that has `text` as its name, and as the value of the tag `k`.
fn item(text: &str) -> arm::Item {
    serde_json::from_value(serde_json::json!({
        "id": "/subscriptions/s/resourceGroups/g/providers/A.B/c/d", "name": text, "type": "A.B/c", "tags": {"k": text},
        "provisioningState": "Failed", "createdTime": "2025-01-01T00:00:00Z", "changedTime": "2025-01-01T00:00:00Z",
    }))
    .unwrap()
}
