//! A shell command, on one value.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use super::{MAX_VALUE_BYTES, PATIENCE};

const COMPLAINT_BYTES: u64 = 1024;

/// Through files with no name, so that neither side can block the other.
pub fn pipe(command: &str, value: &[u8]) -> Result<Vec<u8>> {
    let (mut input, mut output, mut problems) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(value)?;
    input.rewind()?;
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(input).stdout(output.try_clone()?).stderr(problems.try_clone()?);
    let (mut child, began) = (shell.process_group(0).spawn().context("--pipe cannot start `sh`")?, Instant::now());
    let status = loop {
        let (status, is_too_long) = (child.try_wait()?, output.metadata()?.len() > MAX_VALUE_BYTES);
        if is_too_long || began.elapsed() > PATIENCE {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.wait()?;
            bail!(
                "--pipe {}; mend the command",
                if is_too_long { "writes over 100 MB" } else { "does not end in 30 s" }
            );
        }
        match status {
            Some(status) => break status,
            None => std::thread::sleep((began.elapsed() / 4).min(Duration::from_millis(20))),
        }
    };
    let read = |file: &mut std::fs::File, limit| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.take(limit).read_to_end(&mut bytes)).map(|_| bytes)
    };
    let problem = String::from_utf8_lossy(&read(&mut problems, COMPLAINT_BYTES)?).trim().to_owned();
    ensure!(status.success(), "--pipe ends with {status}{}{problem}", if problem.is_empty() { "" } else { ": " });
    let mut fixed = read(&mut output, MAX_VALUE_BYTES)?;
    ensure!(!fixed.is_empty() || value.is_empty(), "--pipe writes nothing; have it write the new value to stdout");
    // Most tools end their output with a newline.
    if !value.ends_with(b"\n") && str::from_utf8(&fixed).is_ok() {
        fixed.pop_if(|last| *last == b'\n');
    }
    Ok(fixed)
}
