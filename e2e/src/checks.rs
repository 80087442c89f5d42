//! Running several checks on one cluster, so that one's failure does not hide the others'.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use crate::process;

/// Runs named checks in turn. When it is dropped, it fails the test with the list of those that panicked.
///
/// A check that fails halfway can leave the cluster in a state that fails later ones, so read the first failure first.
#[derive(Default)]
pub struct Checks {
    /// Each one's name, and the first line of its panic.
    failures: Vec<String>,
}

impl Checks {
    /// What `check` returns, or None if it panics.
    pub fn run<T>(&mut self, name: &str, check: impl FnOnce() -> T) -> Option<T> {
        match catch_unwind(AssertUnwindSafe(check)) {
            Ok(value) => Some(value),
            Err(panic) => {
                // By the end of the test, later checks have pushed this one's lines out of each log's tail.
                eprintln!("---- the check {name} failed ----");
                process::print_log_tails();
                self.failures.push(format!("{name}: {}", first_line(&*panic)));
                None
            }
        }
    }
}

impl Drop for Checks {
    fn drop(&mut self) {
        if self.failures.is_empty() {
            return;
        }
        let report = format!("these checks failed:\n  {}", self.failures.join("\n  "));
        // If the test has panicked outside a check, a second panic would abort every test in the process.
        if thread::panicking() {
            eprintln!("{report}");
        } else {
            panic!("{report}");
        }
    }
}

/// Runs each call as one of these [`Checks`], under its own text as its name.
#[macro_export]
macro_rules! check {
    ($checks:expr, $($call:expr),+ $(,)?) => {{
        $($checks.run(stringify!($call), || $call);)+
    }};
}

fn first_line(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
    message.and_then(|text| text.lines().next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;
    use crate::{Process, Scratch, run, until};

    fn is_even(number: u32) {
        assert!(number.is_multiple_of(2), "{number} is odd\nand this line is a detail");
    }

    fn panic_of(test: impl FnOnce()) -> String {
        let panic = catch_unwind(AssertUnwindSafe(test)).unwrap_err();
        *panic.downcast().unwrap()
    }

    #[test]
    fn every_check_runs_and_each_failure_is_listed() {
        let message = panic_of(|| {
            let mut checks = Checks::default();
            check!(checks, is_even(1), is_even(2), is_even(3));
            assert_eq!(checks.run("literal", || panic!("no")), None::<()>);
        });
        assert_eq!(
            message,
            "these checks failed:\n  is_even(1): 1 is odd\n  is_even(3): 3 is odd\n  literal: no"
        );
    }

    #[test]
    fn a_passing_check_gives_its_value() {
        assert_eq!(Checks::default().run("sum", || 1 + 1), Some(2));
    }

    #[test]
    fn a_panic_outside_the_checks_stands() {
        let message = panic_of(|| {
            let mut checks = Checks::default();
            check!(checks, is_even(1));
            is_even(5);
        });
        assert!(message.starts_with("5 is odd"), "{message}");
    }

    /// Runs itself as the failing test, which it recognises by `FAILING`.
    #[test]
    fn a_failure_prints_the_log_of_a_process_that_ends_before_the_test() {
        const FAILING: &str = "E2E_TEST_FAILING";
        if env::var_os(FAILING).is_some() {
            let dir = Scratch::new("checks");
            let mut command = Command::new("echo");
            command.arg("last words");
            let speaker = Process::spawn("speaker", &dir, command);
            until("its output", || !speaker.log().is_empty());
            let mut checks = Checks::default();
            check!(checks, is_even(1));
            drop(speaker);
            return;
        }

        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact"]);
        let output = run(command.env(FAILING, "1"), "");
        assert!(!output.status.success());
        let expected = "---- the check is_even(1) failed ----\n---- end of the log of speaker ----\nlast words\n";
        assert!(output.text().contains(expected), "{}", output.text());
    }
}
