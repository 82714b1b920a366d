//! PostgreSQL: a database on a given server, or a whole server of a test's own.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

pub struct Database {
    server: String,
    name: String,
    pub url: String,
}

impl Database {
    pub fn create(server: &str) -> Self {
        let (name, mut url) = (format!("ucp_{}", uuid::Uuid::new_v4().simple()), url::Url::parse(server).unwrap());
        succeed(Command::new("psql").args([server, "-c", &format!("create database {name}")]));
        url.set_path(&name);
        Self { server: server.into(), name, url: url.into() }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = Command::new("psql")
            .args([&self.server, "-c", &format!("drop database {} with (force)", self.name)])
            .output();
    }
}

/// A server with TLS, whose certificate `ca.crt` signed.
pub struct Postgres {
    pub folder: TempDir,
    pub port: u16,
}

impl Postgres {
    pub fn start() -> Self {
        let server = Self { folder: tempfile::tempdir().unwrap(), port: super::free_port() };
        super::certificates(server.folder.path(), "ca", &["server"]);
        std::fs::set_permissions(server.folder.path().join("server.key"), PermissionsExt::from_mode(0o600)).unwrap();
        if rustix::process::geteuid().is_root() {
            succeed(Command::new("chown").args(["-R", "postgres"]).arg(server.folder.path()));
        }
        succeed(server.program("initdb").args(["-A", "trust", "-U", "postgres", "-N", "-D", "data"]));
        server.resume();
        server
    }

    /// PostgreSQL refuses to run as root.
    fn program(&self, name: &str) -> Command {
        let path = format!("{}/{name}", succeed(Command::new("pg_config").arg("--bindir")));
        let as_user = if rustix::process::geteuid().is_root() { &["runuser", "-u", "postgres", "--"][..] } else { &[] };
        let mut command = Command::new("env");
        command.args(as_user).arg(path).current_dir(&self.folder);
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub fn resume(&self) {
        let options = format!(
            "-h 127.0.0.1 -p {} -k '' -c ssl=on -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key",
            self.port
        );
        succeed(self.program("pg_ctl").args(["-w", "-D", "data", "-l", "log", "-o", &options, "start"]));
    }

    pub fn crash(&self) {
        let _ = self.program("pg_ctl").args(["-w", "-D", "data", "-m", "immediate", "stop"]).output();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
