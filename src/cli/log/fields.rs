//! The fields of a line of text. Every write has an audit line, and the library's styled fields take a twentieth of it.

use std::fmt::{self, Debug, Write};

use tracing::field::{Field, Visit};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::Writer;

pub struct Fields;

struct Line<'a> {
    writer: Writer<'a>,
    separator: &'static str,
    outcome: fmt::Result,
}

/// Escapes what would end the line or steer a terminal.
struct Printable<'a>(Writer<'a>);

impl<'a> FormatFields<'a> for Fields {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'a>, fields: R) -> fmt::Result {
        let mut line = Line { writer, separator: "", outcome: Ok(()) };
        fields.record(&mut line);
        line.outcome
    }
}

impl Line<'_> {
    fn add(&mut self, field: &Field, write_value: impl FnOnce(&mut Writer) -> fmt::Result) {
        let separator = std::mem::replace(&mut self.separator, " ");
        let label: &[_] = if field.name() == "message" { &[separator] } else { &[separator, field.name(), "="] };
        self.outcome = self
            .outcome
            .and_then(|()| label.iter().try_for_each(|part| self.writer.write_str(part)))
            .and_then(|()| write_value(&mut self.writer));
    }
}

impl Visit for Line<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        let is_plain = value.bytes().fold(true, |all, byte| all & matches!(byte, b'#'..=b'[' | b']'..=b'~'));
        if !is_plain {
            return self.record_debug(field, &value);
        }
        self.add(field, |writer| ["\"", value, "\""].into_iter().try_for_each(|part| writer.write_str(part)));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field, |writer| write!(Printable(writer.by_ref()), "{value:?}"));
    }
}

impl Write for Printable<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if !text.contains(char::is_control) {
            return self.0.write_str(text);
        }
        text.chars().try_for_each(|c| {
            if c.is_control() { write!(self.0, "{}", c.escape_debug()) } else { self.0.write_char(c) }
        })
    }
}
