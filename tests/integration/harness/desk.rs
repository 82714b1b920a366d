//! A user's own machine: a local server with nothing set up, and a shell beside the examples.

use std::path::Path;
use std::process::Command;

use super::{Mock, Process, free_port, run};

const UCP: &str = env!("CARGO_BIN_EXE_ucp");
const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

pub struct Desk {
    pub server: Process,
    /// The proxy for every host but loopback, so that a client which looks elsewhere is caught and gets nowhere.
    outside: Mock,
}

impl Desk {
    pub async fn new(flags: &[&str]) -> Self {
        let mut command = Command::new(UCP);
        command.args(["serve", "--listen", &format!("127.0.0.1:{}", free_port())]).args(flags);
        let server = Process::start(command);
        server.prints("Try: ").await;
        let home = server.home.path();
        std::os::unix::fs::symlink(format!("{SOURCE}/examples"), home.join("examples")).unwrap();
        Self { server, outside: Mock::start().await }
    }

    /// Runs a script, which stops at its first failure. Returns its output.
    pub async fn shell(&self, script: &str) -> String {
        let home = self.server.home.path();
        let path = format!("{}:{}", Path::new(UCP).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", script]).current_dir(home).env_clear();
        command.env("HOME", home).env("PATH", path).envs(std::env::var("UCP_TOOLS").map(|tools| ("UCP_TOOLS", tools)));
        command.envs(["http_proxy", "https_proxy"].map(|name| (name, &self.outside.url)));
        let output = run(command.env("no_proxy", "127.0.0.1,localhost")).await;
        let strays = self.outside.state().log.clone();
        assert!(strays.is_empty(), "a client left loopback: {strays:?}");
        output.unwrap_or_else(|printed| panic!("{printed}"))
    }
}

/// The shell commands of a page, from the first of these words on, but for any block that starts the server.
pub fn commands_of(page: &str, from: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{SOURCE}/{page}")).unwrap();
    let blocks = text.split_once(from).unwrap().1.split("```sh\n").skip(1);
    let blocks = blocks.map(|block| block.split_once("```").unwrap().0.to_owned());
    blocks.filter(|block| !block.starts_with("ucp serve")).collect()
}
