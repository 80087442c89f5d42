//! A real PostgreSQL server on loopback.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::{Authority, Output, Port, Process, Scratch, run, tools};

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;

/// A server with one empty database and a superuser who needs no password.
pub struct Postgres {
    server: Process,
    url: String,
    bin: PathBuf,
    port: Port,
    dir: Scratch,
}

pub struct Pooler {
    pub url: String,
    _process: Process,
    _port: Port,
}

impl Postgres {
    pub fn start() -> Self {
        Self::launch("localhost", None)
    }

    /// For clients elsewhere in a network namespace, such as a node's Pods.
    pub fn start_on(address: &str) -> Self {
        Self::launch(address, None)
    }

    /// A server that accepts only TLS, with a certificate from `authority`. Its URL asks for full verification.
    pub fn start_with_tls(authority: &Authority) -> Self {
        Self::launch("localhost", Some(authority))
    }

    fn launch(host: &str, tls: Option<&Authority>) -> Self {
        let (bin, dir, port) = (tools::postgres(), Scratch::new("postgres"), Port::reserve());
        hand_over(&dir);
        let initdb = [
            "--pgdata=data",
            "--username=driftgate",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-sync",
        ];
        run(unprivileged(&bin.join("initdb"), &dir).args(initdb), "").ok();

        let mut url = format!("postgres://driftgate@{host}:{}/postgres", port.number());
        let mut command = unprivileged(&bin.join("postgres"), &dir);
        command.args(["-D", "data", "-h", host, "-p", &port.number().to_string()]);
        command.args(["--unix_socket_directories=", "--fsync=off"]);
        let connections = if tls.is_some() { "hostssl" } else { "host" };
        hand_over(&dir.write(
            "data/pg_hba.conf",
            format!("{connections} all,replication all samenet trust\n"),
        ));
        if let Some(authority) = tls {
            let identity = authority.issue("localhost");
            hand_over(&dir.write("data/server.crt", identity.certificate));
            hand_over(&dir.write("data/server.key", identity.key));
            command.arg("--ssl=on");
            let ca = dir.write("ca.crt", authority.certificate());
            url = format!("{url}?sslmode=verify-full&sslrootcert={}", ca.display());
        }

        let mut postgres = Self {
            server: Process::spawn("postgres", &dir, command),
            url,
            bin,
            port,
            dir,
        };
        postgres.wait_until_ready();
        postgres
    }

    /// The address to give to `--ledger`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Runs SQL, and returns a line for each row, with `|` between the columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.query_at(&self.url, sql).ok().trim_end().to_owned()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Runs SQL as the role that the URL names.
    pub fn query_at(&self, url: &str, sql: &str) -> Output {
        let options = ["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, url];
        run(Command::new(self.bin.join("psql")).env_clear().args(options), "")
    }

    /// Starts the PgBouncer that `E2E_PGBOUNCER` names, with more lines for its `[pgbouncer]` section.
    pub fn behind_pgbouncer(&self, settings: &str) -> Pooler {
        let program = tools::path_from_env("E2E_PGBOUNCER").expect("set E2E_PGBOUNCER to the program pgbouncer");
        let port = Port::reserve();
        let ini = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=driftgate\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
            self.port.number(),
            port.number()
        );
        hand_over(&self.dir.write("pgbouncer.ini", ini));
        let mut command = unprivileged(&program, &self.dir);
        command.arg("pgbouncer.ini");
        let mut process = Process::spawn("pgbouncer", &self.dir, command);
        process.wait_until_ready(|| port.is_listening());
        Pooler {
            url: format!("postgres://driftgate@{port}/postgres"),
            _process: process,
            _port: port,
        }
    }

    /// Shuts down without waiting for clients to leave.
    pub fn stop(&mut self) {
        self.server.end_with(Signal::INT);
    }

    /// Stops the server if it runs, and starts it on the same port and data.
    pub fn restart(&mut self) {
        self.stop();
        self.server.restart();
        self.wait_until_ready();
    }

    /// Takes a standby that gets nothing after this moment.
    pub fn make_lagging_standby(&self) {
        let options = [
            "--pgdata=standby",
            "--checkpoint=fast",
            "--no-sync",
            "--dbname",
            &self.url,
        ];
        run(
            unprivileged(&self.bin.join("pg_basebackup"), &self.dir).args(options),
            "",
        )
        .ok();
    }

    /// The server dies, and that standby takes its address.
    pub fn fail_over(&mut self) {
        self.server.end_with(Signal::QUIT);
        std::fs::remove_dir_all(self.dir.join("data")).unwrap();
        std::fs::rename(self.dir.join("standby"), self.dir.join("data")).unwrap();
        self.server.restart();
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        let mut probe = Command::new(self.bin.join("pg_isready"));
        probe.env_clear().args(["--dbname", &self.url]);
        self.server.wait_until_ready(|| run(&mut probe, "").status.success());
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leak its shared memory.
        self.server.end_with(Signal::QUIT);
    }
}

fn unprivileged(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir(dir);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("cannot give a file to the user nobody");
    }
}
