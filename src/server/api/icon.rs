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
        let name = node.attributes().find(is_active)?.name().to_lowercase();
        Some(format!("its '{name}' attribute could run or load something"))
    })
}

fn is_active(attribute: &roxmltree::Attribute) -> bool {
    let name = attribute.name().to_lowercase();
    let value = attribute.value().trim().to_lowercase();
    let runs = name == "style" || name.starts_with("on");
    let links_out = name == "href" && !value.starts_with('#') && !value.starts_with("data:");
    let has_escape = value.contains('\\');
    let is_local = |target: &str| target.trim_start_matches([' ', '"', '\'']).starts_with('#');
    let loads_url = !value.split("url(").skip(1).all(is_local);
    runs || links_out || has_escape || loads_url
}
