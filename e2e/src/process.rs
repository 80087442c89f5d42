//! Child processes that cannot outlive their owner.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Weak};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::{until_ok, until_some};

const TAIL_LINES: usize = 25;
const TAIL_COLUMNS: usize = 400;

thread_local! {
    /// The logs of the processes that this thread, and so this test, has started.
    static LOGS: RefCell<Vec<Weak<Log>>> = RefCell::default();
}

/// Prints the end of the log of each process that this thread has started and not yet dropped.
pub(crate) fn print_log_tails() {
    LOGS.with_borrow(|logs| logs.iter().filter_map(Weak::upgrade).for_each(|log| log.print_tail()));
}

/// The file that one program's output goes to.
struct Log {
    program: String,
    path: PathBuf,
}

impl Log {
    fn read(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap_or_default()).into_owned()
    }

    fn print_tail(&self) {
        let text = self.read();
        eprintln!("---- end of the log of {} ----", self.program);
        for line in text.lines().skip(text.lines().count().saturating_sub(TAIL_LINES)) {
            eprintln!("{}", &line[..line.floor_char_boundary(TAIL_COLUMNS)]);
        }
    }
}

/// A shell that runs a script when it is dropped or this process dies, however it dies.
///
/// It waits for the end of a pipe that only this process holds. It leads a process group of its own, which keeps it
/// from the Ctrl-C that it may have to clean up after.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn arm(script: &str, arguments: &[&OsStr]) -> Self {
        let shell = Command::new("sh")
            // An orphaned group with a stopped member is sent SIGHUP.
            .args(["-c", &format!("trap '' HUP; read -r _; {script}"), "watchdog"])
            .args(arguments)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(shell.expect("cannot run sh"))
    }

    pub(crate) fn group(&self) -> i32 {
        self.0.id().cast_signed()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// One run of a command, in the process group of a watchdog that kills the whole group.
struct Running {
    child: Child,
    _watchdog: Watchdog,
}

impl Running {
    #[track_caller]
    fn spawn(command: &mut Command) -> Self {
        let watchdog = Watchdog::arm("kill -s KILL 0", &[]);
        match command.process_group(watchdog.group()).spawn() {
            Ok(child) => Self {
                child,
                _watchdog: watchdog,
            },
            Err(error) => panic!("cannot run {}: {error}", command.get_program().display()),
        }
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot poll a child process")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A long-running program whose output is appended to a log file. Dropping it kills it and its children.
pub struct Process {
    command: Command,
    log: Arc<Log>,
    running: Running,
}

impl Process {
    /// Starts `command` in `dir`, with its output in `dir/NAME.log`.
    #[track_caller]
    pub fn spawn(name: &str, dir: &Path, mut command: Command) -> Self {
        let log = Arc::new(Log {
            program: name.to_owned(),
            path: dir.join(format!("{name}.log")),
        });
        LOGS.with_borrow_mut(|logs| logs.push(Arc::downgrade(&log)));
        let open = || {
            File::options()
                .create(true)
                .append(true)
                .open(&log.path)
                .expect("cannot open a log file")
        };
        command
            .current_dir(dir)
            .stdin(Stdio::null())
            .stdout(open())
            .stderr(open());
        let running = Running::spawn(&mut command);
        Self { command, log, running }
    }

    pub fn pid(&self) -> u32 {
        self.running.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.running.exit_status().is_none()
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        self.end_with(Signal::KILL);
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.end_with(Signal::TERM)
    }

    /// Hangs the process with SIGSTOP: its sockets stay open, and nothing answers.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Runs the same command again, after killing the earlier run if that is still going.
    pub fn restart(&mut self) {
        self.kill();
        self.running = Running::spawn(&mut self.command);
    }

    /// The output of every run so far.
    pub fn log(&self) -> String {
        self.log.read()
    }

    /// Polls until `is_ready` holds, and fails at once if the process exits first.
    #[track_caller]
    pub fn wait_until_ready(&mut self, mut is_ready: impl FnMut() -> bool) {
        until_ok(&format!("{} to be ready", self.log.program), || {
            self.assert_running();
            is_ready().then_some(()).ok_or_else(String::new)
        });
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.running.exit_status() {
            panic!("{} ended unexpectedly ({status})", self.log.program);
        }
    }

    #[track_caller]
    pub(crate) fn end_with(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        until_some(&format!("{} to exit", self.log.program), || self.running.exit_status())
    }

    fn signal(&mut self, signal: Signal) {
        // Once a child is reaped, its id may be someone else's.
        if self.is_running() {
            kill_process(Pid::from_child(&self.running.child), signal).expect("cannot signal a child process");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.log.print_tail();
        }
    }
}

/// What a finished command left behind.
#[derive(Debug)]
#[must_use = "the command may have failed; call `ok`"]
pub struct Output {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.status.success(),
            "`{}` failed ({})\n{}",
            self.command,
            self.status,
            self.text()
        );
        self.stdout
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// Runs `command` to its end, with `input` on its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Output {
    // Files, unlike pipes, cannot fill up or be held open by a grandchild.
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().expect("cannot create a temporary file"));
    stdin
        .write_all(input.as_bytes())
        .and_then(|()| stdin.rewind())
        .expect("cannot write a temporary file");
    let share = |file: &File| file.try_clone().expect("cannot duplicate a file descriptor");
    command.stdin(stdin).stdout(share(&stdout)).stderr(share(&stderr));

    let status = Running::spawn(command)
        .child
        .wait()
        .expect("cannot wait for a child process");

    let read = |mut file: File| {
        file.rewind()
            .and_then(|()| std::io::read_to_string(file))
            .expect("unreadable output")
    };
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    Output {
        command: words.join(OsStr::new(" ")).display().to_string(),
        status,
        stdout: read(stdout),
        stderr: read(stderr),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;
    use crate::{Scratch, until};

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_restarted_process_appends_to_its_log() {
        let dir = Scratch::new("process");
        let mut process = Process::spawn("sleeper", &dir, shell("echo up; exec sleep 300"));
        until("the first run", || process.log() == "up\n");
        assert_eq!(process.terminate().signal(), Some(Signal::TERM.as_raw()));
        process.restart();
        until("the second run", || process.log() == "up\nup\n");
    }

    #[test]
    fn dropping_a_paused_process_ends_its_children_too() {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let running = Running::spawn(shell("sleep 3000 & echo; wait").stdout(writer));
        std::io::Read::read_exact(&mut reader, &mut [0]).unwrap();
        kill_process(Pid::from_child(&running.child), Signal::STOP).unwrap();
        drop(running);

        // The pipe ends only when its last holder, the grandchild, is gone.
        let rest = std::thread::spawn(|| std::io::read_to_string(reader));
        until("the grandchild to die", || rest.is_finished());
    }

    #[test]
    fn run_feeds_input_and_separates_the_streams() {
        let output = run(&mut shell("cat; echo oops >&2; exit 3"), "hello");
        assert_eq!(
            (output.status.code(), &*output.stdout, &*output.stderr),
            (Some(3), "hello", "oops\n")
        );
    }
}
