//! Writing the log to standard error. On one core, the audit lines of one commit share one system call.

use std::io::Write;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

static UNWRITTEN: Mutex<Vec<u8>> = Mutex::new(Vec::new());

pub struct Lines;

pub struct Line {
    /// The runtime whose ready tasks may add lines before this one is written.
    shared_on: Option<Handle>,
}

/// Writes what is unwritten when it is dropped, so also if its task never runs.
struct Flush;

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { shared_on: None }
    }

    fn make_writer_for(&self, line: &Metadata) -> Line {
        // Only there do tasks run in order, so that a request which yields finds its line written.
        let runtime = Handle::try_current().ok().filter(|it| it.runtime_flavor() == RuntimeFlavor::CurrentThread);
        Line { shared_on: runtime.filter(|_| line.target() == "audit") }
    }
}

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let mut unwritten = UNWRITTEN.lock();
        let is_first = unwritten.is_empty();
        unwritten.extend_from_slice(line);
        let Some(runtime) = &self.shared_on else {
            write_out(&mut unwritten);
            return Ok(line.len());
        };
        drop(unwritten);
        if is_first {
            let flush = Flush;
            runtime.spawn(async move { drop(flush) });
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        write_out(&mut UNWRITTEN.lock());
    }
}

fn write_out(unwritten: &mut Vec<u8>) {
    let _ = std::io::stderr().write_all(unwritten);
    unwritten.clear();
}
