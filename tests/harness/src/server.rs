//! Debian's servers, each with a folder and a loopback port of its own.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::{root, signal, wait_for};

/// Runs one of the scripts that install programs, and returns the folder that it prints.
pub fn install(script: &str, args: &str) -> PathBuf {
    let output = Command::new(root().join("scripts").join(script)).args(args.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

/// Makes the command, from the folder and the port.
type Recipe = Box<dyn Fn(&Path, u16) -> Command + Send + Sync>;

pub struct Server {
    folder: TempDir,
    port: u16,
    recipe: Recipe,
    /// What it logs once it serves.
    ready: &'static str,
    process: Option<Child>,
}

impl Server {
    /// With JetStream, and these lines in its configuration.
    pub fn nats(configuration: &str) -> Self {
        let (program, folder) = (install("debian", "unpack nats-server").join("nats-server"), TempDir::new().unwrap());
        fs::write(folder.path().join("nats.conf"), configuration).unwrap();
        Self::new(folder, "Server is ready", move |folder, port| {
            let mut command = Command::new(&program);
            command.args(["-c", "nats.conf", "-js", "-a", "127.0.0.1", "-p", &port.to_string(), "-sd"]).arg(folder);
            command
        })
    }

    fn new(
        folder: TempDir,
        ready: &'static str,
        recipe: impl Fn(&Path, u16) -> Command + Send + Sync + 'static,
    ) -> Self {
        let mut server = Self { folder, port: 0, recipe: Box::new(recipe), ready, process: None };
        wait_for("a free port", || {
            server.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            server.try_start()
        });
        server
    }

    /// Returns nothing if another program has the port just now.
    fn try_start(&mut self) -> Option<()> {
        let (log, mut command) =
            (File::create(self.path("log")).unwrap(), (self.recipe)(self.folder.path(), self.port));
        let mut process =
            command.current_dir(&self.folder).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let is_up = wait_for("a server to start", || {
            process.try_wait().unwrap().map(|_| false).or_else(|| self.log().contains(self.ready).then_some(true))
        });
        assert!(is_up || self.log().contains("already in use"), "{}", self.log());
        self.process = is_up.then_some(process);
        is_up.then_some(())
    }

    /// Starts it again, with its files and on its port.
    pub fn start(&mut self) {
        wait_for("the server's port", || self.try_start());
    }

    /// `name` is as `kill` takes it.
    pub fn signal(&self, name: &str) {
        signal(self.process.as_ref().unwrap().id(), name);
    }

    /// Sends a signal, and waits for the end.
    pub fn end(&mut self, name: &str) {
        self.signal(name);
        self.process.take().unwrap().wait().unwrap();
    }

    /// `HOST:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap()).into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.end("KILL");
        }
    }
}
