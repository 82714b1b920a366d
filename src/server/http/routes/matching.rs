//! Finding the routes whose templates fit a path.

use std::sync::LazyLock;

use super::{OwnRoute, ROUTES};
use crate::arm::spelled;

/// A path is tried against all of them, so each is split only once.
static TEMPLATES: LazyLock<Vec<Template>> = LazyLock::new(|| ROUTES.iter().map(Template::of).collect());

struct Template {
    route: &'static OwnRoute,
    /// Whether any scope may stand before the segments.
    follows_scope: bool,
    segments: Vec<&'static str>,
}

impl Template {
    fn of(route: &'static OwnRoute) -> Self {
        let after_scope = route.template.strip_prefix("{scope}");
        let segments = segments_of(after_scope.unwrap_or(&route.template));
        Self { route, follows_scope: after_scope.is_some(), segments }
    }

    fn fits(&self, key: &str, path: &[&str]) -> bool {
        let Some(start) = path.len().checked_sub(self.segments.len()) else { return false };
        let has_right_start = if self.follows_scope { key.starts_with("/planes/") } else { start == 0 };
        let agrees = |(wanted, given): (&&str, &&str)| wanted.starts_with('{') || wanted.eq_ignore_ascii_case(given);
        has_right_start && self.segments.iter().zip(&path[start..]).all(agrees)
    }
}

fn segments_of(path: &str) -> Vec<&str> {
    path.split('/').skip(1).collect()
}

/// In the order of the table, whatever their methods.
pub fn routes_for(key: &str) -> Vec<&'static OwnRoute> {
    let path = segments_of(spelled(key));
    TEMPLATES.iter().filter(|template| template.fits(key, &path)).map(|template| template.route).collect()
}
