//! Child processes that end with their test.

use std::fs::File;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::eventually;

/// A port below the range that the system hands out, so that no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let ports = std::iter::repeat_with(|| {
        20_000 + ((std::process::id() * 997 + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) % 12_000) as u16
    });
    // It does not listen: a child that another test is starting holds it for a moment, and would pass for the server.
    let is_free = |port: &u16| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], *port).into()).is_ok()
    };
    ports.take(12_000).find(is_free).unwrap()
}

/// A path in the folder that `.ci/install` fills.
pub fn tool(path: &str) -> String {
    format!("{}/{path}", std::env::var("UCP_TOOLS").expect("UCP_TOOLS is the folder that .ci/install fills"))
}

/// Runs a command to its end. Returns its output, or all that it printed if it fails.
pub async fn run(command: &mut Command) -> Result<String, String> {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child = child.unwrap_or_else(|error| panic!("{:?} does not start: {error}", command.get_program()));
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    let (out, errors) = (String::from_utf8_lossy(&output.stdout).into_owned(), String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(out) } else { Err(out + &errors) }
}

pub struct Process {
    command: Command,
    child: Child,
    pub home: TempDir,
}

impl Process {
    /// Starts a command with an empty home, and keeps all that it prints.
    pub fn start(mut command: Command) -> Self {
        let home = tempfile::tempdir().unwrap();
        let log = File::options().create(true).append(true).open(home.path().join("log")).unwrap();
        command
            .env("HOME", home.path())
            .env_remove("XDG_DATA_HOME")
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let child =
            command.spawn().unwrap_or_else(|error| panic!("{:?} does not start: {error}", command.get_program()));
        Self { command, child, home }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.home.path().join("log")).unwrap()).into()
    }

    pub async fn listens_on(&self, address: &str) {
        eventually!(tokio::net::TcpStream::connect(address).await.is_ok(), "{}", self.log());
    }

    /// Waits for a line with these words, and returns what follows them.
    pub async fn prints(&self, words: &str) -> String {
        let rest = || Some(self.log().split_once(words)?.1.split_once('\n')?.0.to_owned());
        eventually!(rest().is_some(), "{}", self.log());
        rest().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn ends(&mut self) -> ExitStatus {
        eventually!(self.child.try_wait().unwrap().is_some(), "{}", self.log());
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().rev().take(12).collect();
            eprintln!("--- {:?}, newest first:\n{}", self.command.get_program(), lines.join("\n"));
        }
    }
}

/// Writes `{authority}.crt`, and a `{name}.crt` and `{name}.key` that it signed for each name.
pub fn certificates(folder: &std::path::Path, authority: &str, names: &[&str]) {
    let named = |name: &str| {
        let mut parameters =
            rcgen::CertificateParams::new(["127.0.0.1", "localhost", "ucp.default.svc"].map(String::from)).unwrap();
        parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
        (parameters, rcgen::KeyPair::generate().unwrap())
    };
    let (mut parameters, key) = named(authority);
    parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    std::fs::write(folder.join(format!("{authority}.crt")), parameters.self_signed(&key).unwrap().pem()).unwrap();
    let issuer = rcgen::Issuer::new(parameters, key);
    for name in names {
        let (parameters, key) = named(name);
        std::fs::write(folder.join(format!("{name}.crt")), parameters.signed_by(&key, &issuer).unwrap().pem()).unwrap();
        std::fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}
