//! The process's limit on open files. Each connection to a broker or a service takes some.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub const RAISE_OPEN_FILES: &str = "raise the hard limit on open files, as with `ulimit -Hn` or systemd's LimitNOFILE";

/// Many systems start a process with a soft limit of 1,024, and leave it to raise that.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If it fails, `limit` tells what still applies.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

pub fn limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}
