//! Writing arrays, integers and text in [SQLite's binary JSON](https://sqlite.org/jsonb.html).
//!
//! A serializer for serde must move each element once its size is known, which costs four times as much.

const INTEGER: u8 = 3;
const RAW_TEXT: u8 = 10;
const ARRAY: u8 = 11;
/// In the upper half of an element's first byte: its size follows in one byte, or in four.
const SHORT: u8 = 0xc0;
const LONG: u8 = 0xe0;
/// The longest integer, its header, and that of a row.
const BYTES_PER_CELL: usize = 20 + 2 + 5;

pub struct Jsonb(Vec<u8>);

impl Jsonb {
    pub fn with_room_for(cells: usize, text_bytes: usize) -> Self {
        Self(Vec::with_capacity((cells + 1) * BYTES_PER_CELL + text_bytes))
    }

    pub fn int(&mut self, value: i64) {
        self.scalar(INTEGER, itoa::Buffer::new().format(value));
    }

    pub fn text(&mut self, text: &str) {
        self.scalar(RAW_TEXT, text);
    }

    pub fn array(&mut self, write_items: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        let blank = long_header(ARRAY, 0);
        self.0.extend(blank);
        let items = self.0.len();
        write_items(self);
        let header = long_header(ARRAY, self.0.len() - items);
        self.0[start..items].copy_from_slice(&header);
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }

    fn scalar(&mut self, kind: u8, text: &str) {
        match u8::try_from(text.len()) {
            Ok(size) => self.0.extend([SHORT | kind, size]),
            Err(_) => self.0.extend(long_header(kind, text.len())),
        }
        self.0.extend_from_slice(text.as_bytes());
    }
}

/// SQLite refuses a value long before its size would overflow.
fn long_header(kind: u8, size: usize) -> [u8; 5] {
    let [a, b, c, d] = u32::try_from(size).unwrap_or(u32::MAX).to_be_bytes();
    [LONG | kind, a, b, c, d]
}
