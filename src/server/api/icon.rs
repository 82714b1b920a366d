//! Icons are SVG that a browser may open, so anything that could run or load is refused.

use crate::arm::ApiError;

const MAX_BYTES: usize = 32 << 10;
const FORBIDDEN: [&str; 10] = [
    "script",
    "style",
    "foreignobject",
    "animate",
    "animatecolor",
    "animatemotion",
    "animatetransform",
    "set",
    "discard",
    "handler",
];

pub fn check(svg: &str) -> Result<(), ApiError> {
    fault(svg).map_or(Ok(()), |fault| {
        Err(ApiError::bad_request(format!("The icon is refused: {fault}.")).about("properties.icon"))
    })
}

fn fault(svg: &str) -> Option<String> {
    // The parser recurses, so nesting is bounded by the number of elements.
    if svg.len() > MAX_BYTES || svg.matches('<').count() - svg.matches("</").count() > 500 {
        return Some("it has more than 32 KiB or 500 elements".into());
    }
    let options = roxmltree::ParsingOptions { allow_dtd: !svg.contains("<!ENTITY"), ..Default::default() };
    let document = match roxmltree::Document::parse_with_options(svg, options) {
        Ok(document) if document.root_element().has_tag_name("svg") => document,
        Ok(_) => return Some("its root is not an svg element".into()),
        Err(error) => return Some(format!("it is not well-formed XML: {error}")),
    };
    document.descendants().find_map(|node| {
        if node.is_pi() || FORBIDDEN.contains(&node.tag_name().name().to_lowercase().as_str()) {
            return Some(format!("it has a '{}' element", node.pi().map_or(node.tag_name().name(), |pi| pi.target)));
        }
        node.attributes().find_map(|attribute| {
            let (name, value) = (attribute.name().to_lowercase(), attribute.value().trim().to_lowercase());
            let loads = (name == "href" && !value.starts_with('#') && !value.starts_with("data:"))
                || value.contains('\\')
                || value
                    .split("url(")
                    .skip(1)
                    .any(|target| !target.trim_start_matches([' ', '"', '\'']).starts_with('#'));
            (loads || name == "style" || name.starts_with("on"))
                .then(|| format!("its '{name}' attribute could run or load something"))
        })
    })
}
