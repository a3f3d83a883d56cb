//! A shell command, on one value.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{FIX_TIMEOUT, FixError, MAX_VALUE_BYTES, PipeError};

const STDERR_BYTES: u64 = 1024;

/// The value passes through unnamed files, so that neither side can block the other.
pub fn pipe(command: &str, value: &[u8]) -> Result<Vec<u8>, FixError> {
    let mut input = tempfile::tempfile()?;
    let mut output = tempfile::tempfile()?;
    let mut errors = tempfile::tempfile()?;
    input.write_all(value)?;
    input.rewind()?;
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let mut child = shell.process_group(0).spawn().map_err(PipeError::NotStarted)?;
    let began = Instant::now();
    let status = loop {
        let status = child.try_wait()?;
        let is_too_long = output.metadata()?.len() > MAX_VALUE_BYTES;
        if is_too_long || began.elapsed() > FIX_TIMEOUT {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.wait()?;
            return Err(if is_too_long { PipeError::OutputTooLarge } else { PipeError::Timeout }.into());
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
    let stderr = String::from_utf8_lossy(&read(&mut errors, STDERR_BYTES)?).trim().to_owned();
    if !status.success() {
        return Err(PipeError::Failed { status, stderr }.into());
    }
    let mut fixed = read(&mut output, MAX_VALUE_BYTES)?;
    if fixed.is_empty() && !value.is_empty() {
        return Err(PipeError::NoOutput.into());
    }
    // Most tools end their output with a newline.
    if !value.ends_with(b"\n") && str::from_utf8(&fixed).is_ok() {
        fixed.pop_if(|last| *last == b'\n');
    }
    Ok(fixed)
}
