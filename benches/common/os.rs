//! What the benchmarks ask of Linux: cores, CPU time, resident memory and a fine timer.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that this thread may use.
pub fn cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).expect("cannot read the CPU affinity");
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect()
}

/// Pins this thread, and those it starts, to the last core. Gives all the cores that it was allowed before.
pub fn pin_to_last_core() -> Vec<usize> {
    let (cores, mut last) = (cores(), CpuSet::new());
    last.set(cores[cores.len() - 1]);
    sched_setaffinity(None, &last).expect("cannot set the CPU affinity");
    cores
}

/// User and system time of all a process's threads, and of its children that have ended.
pub fn cpu_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the local that it is given.
    let read =
        unsafe { libc::clock_getcpuclockid(pid as _, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
    assert!(read, "cannot read the CPU clock of process {pid}");

    // After the name come the third and later fields. The 16th and 17th are the children's times.
    let stat = read_proc(&format!("{pid}/stat"));
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    let ticks: u32 = fields.skip(13).take(2).map(|field| field.parse::<u32>().unwrap()).sum();
    let children = Duration::from_secs(1) * ticks / rustix::param::clock_ticks_per_second() as u32;
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32) + children
}

/// The name and CPU time of each of a process's threads, by id.
pub fn thread_times(pid: u32) -> HashMap<u32, (String, Duration)> {
    // A thread may end at any moment.
    let thread = |entry: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(entry.path().join(file)).ok();
        let time = Duration::from_nanos(read("schedstat")?.split(' ').next()?.parse().ok()?);
        Some((entry.file_name().to_str()?.parse().ok()?, (read("comm")?.trim().to_owned(), time)))
    };
    std::fs::read_dir(format!("/proc/{pid}/task")).expect("the server has ended").flatten().filter_map(thread).collect()
}

pub fn resident_bytes(pid: u32) -> f64 {
    let pages: f64 = read_proc(&format!("{pid}/statm")).split(' ').nth(1).unwrap().parse().unwrap();
    pages * rustix::param::page_size() as f64
}

/// The memory of a process and its children, with the pages that they share counted once.
pub fn proportional_bytes(pid: u32) -> f64 {
    // A child may end at any moment.
    let read = |path: String| std::fs::read_to_string(format!("/proc/{path}")).unwrap_or_default();
    let own = read(format!("{pid}/smaps_rollup"));
    let own = own.lines().find_map(|line| line.strip_prefix("Pss:")?.trim_end_matches("kB").trim().parse().ok());
    let children = read(format!("{pid}/task/{pid}/children"));
    own.unwrap_or(0.0) * 1024.0 + children.split_whitespace().flat_map(str::parse).map(proportional_bytes).sum::<f64>()
}

pub fn processor_name() -> String {
    let info = read_proc("cpuinfo");
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or("unknown processor", |(_, name)| name.trim()).to_owned()
}

fn read_proc(path: &str) -> String {
    std::fs::read_to_string(format!("/proc/{path}")).unwrap_or_else(|error| panic!("/proc/{path}: {error}"))
}

/// Waits until `source` is readable or the time is up. Unlike epoll, it does not round to milliseconds.
pub fn wait_readable(source: &impl AsRawFd, time: Duration) {
    let mut watched = libc::pollfd { fd: source.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let time = libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
    // SAFETY: the pointers are to live locals, and a null signal mask is allowed.
    unsafe { libc::ppoll(&mut watched, 1, &time, std::ptr::null()) };
}
