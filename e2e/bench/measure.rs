//! Reading a process's costs, and summing up timings.

use std::fs;
use std::time::{Duration, Instant};

use driftgate_e2e::Driftgate;

/// User and system time. Linux counts it in hundredths of a second.
pub fn cpu(driftgate: &mut Driftgate) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", driftgate.process("serve").pid())).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    Duration::from_millis(
        fields
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap() * 10)
            .sum(),
    )
}

/// A line of `/proc/PID/status`, such as `VmRSS`.
pub fn mebibytes(driftgate: &mut Driftgate, name: &str) -> f64 {
    mebibytes_of(driftgate, "serve", name)
}

/// The same, for one of the two processes of a split pod.
pub fn mebibytes_of(driftgate: &mut Driftgate, role: &str, name: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", driftgate.process(role).pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// Milliseconds.
pub fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

pub fn header(names: &[&str]) {
    println!("| {} |\n|{}", names.join(" | "), "---|".repeat(names.len()));
}
