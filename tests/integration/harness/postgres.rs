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
        let server = Self::without_data();
        succeed(server.program("initdb").args(["-A", "trust", "-E", "UTF8", "-U", "postgres", "-N", "-D", "data"]));
        server.resume();
        server
    }

    fn without_data() -> Self {
        let server = Self { folder: tempfile::tempdir().unwrap(), port: super::free_port() };
        super::certificates(server.folder.path(), "ca", &["server"]);
        std::fs::set_permissions(server.folder.path().join("server.key"), PermissionsExt::from_mode(0o600)).unwrap();
        if rustix::process::geteuid().is_root() {
            succeed(Command::new("chown").args(["-R", "postgres"]).arg(server.folder.path()));
        }
        server
    }

    /// A server that streams from this one.
    pub fn standby(&self) -> Self {
        let standby = Self::without_data();
        succeed(standby.program("pg_basebackup").args(["-d", &self.url(), "-D", "data", "-R", "-c", "fast", "-N"]));
        standby.resume();
        standby
    }

    pub fn promote(&self) {
        succeed(self.program("pg_ctl").args(["-w", "-D", "data", "promote"]));
    }

    /// Restarts as a standby that follows nobody, so what it holds grows stale.
    pub fn demote(&self) {
        self.crash();
        std::fs::write(self.folder.path().join("data/standby.signal"), "").unwrap();
        self.resume();
    }

    pub fn sql(&self, statement: &str) -> String {
        succeed(Command::new("psql").args([&self.url(), "-XAtc", statement]))
    }

    /// PgBouncer in session mode in front of this server, and its URL.
    pub async fn pooler(&self) -> (super::Process, String) {
        let port = super::free_port();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port={port}\n\
             unix_socket_dir=\npool_mode=session\nauth_type=trust\nauth_file=users\n",
            self.port
        );
        std::fs::write(self.folder.path().join("pgbouncer.ini"), settings).unwrap();
        std::fs::write(self.folder.path().join("users"), "\"postgres\" \"\"\n").unwrap();
        let mut command = Command::new(super::tool("deb/usr/sbin/pgbouncer"));
        if rustix::process::geteuid().is_root() {
            command.args(["-u", "postgres"]);
        }
        command.arg("pgbouncer.ini").current_dir(&self.folder);
        let process = super::Process::start(command);
        process.listens_on(&format!("127.0.0.1:{port}")).await;
        (process, format!("postgres://postgres@127.0.0.1:{port}/postgres"))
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
