//! jq in a process of its own. An expression can loop, fill the memory or overflow the stack, and cannot be stopped
//! from within; the process that asks may be running routes.
//!
//! The worker is sent the expression and then the values, and replies to each.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{FIX_TIMEOUT, JqError, MAX_VALUE_BYTES, jq};

pub const WORKER_COMMAND: &str = "jq-worker";
const STACK_BYTES: usize = 64 << 20;
/// The worker may use this much memory, plus `TIMES_VALUE` times the size of its largest value.
const BASE_BYTES: usize = 256 << 20;
const TIMES_VALUE: usize = 40;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

type Result<T, E = JqError> = std::result::Result<T, E>;

/// This decides whether `env` shows an expression the process's environment.
#[derive(Clone, Copy)]
pub enum EnvAccess {
    Inherited,
    Hidden,
}

pub struct Jq {
    pub expression: String,
    worker: Mutex<Option<WorkerProcess>>,
    env_access: EnvAccess,
}

struct WorkerProcess {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

#[derive(Clone, Copy)]
enum FrameKind {
    Bytes,
    Failure,
    /// The worker exits after this error.
    FatalError,
}

impl Jq {
    pub fn new(expression: &str, env_access: EnvAccess) -> Result<Self> {
        let worker = WorkerProcess::start(expression, env_access)?;
        Ok(Self { expression: expression.into(), worker: Mutex::new(Some(worker)), env_access })
    }

    pub fn apply(&self, value: &[u8]) -> Result<Vec<u8>> {
        let mut slot = self.worker.lock().unwrap_or_else(PoisonError::into_inner);
        let mut worker = slot.take().map_or_else(|| WorkerProcess::start(&self.expression, self.env_access), Ok)?;
        let answer = worker.ask(value)?;
        *slot = Some(worker);
        answer
    }
}

impl WorkerProcess {
    fn start(expression: &str, env_access: EnvAccess) -> Result<Self> {
        // Unlike its path, this is the same program after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg(WORKER_COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        if let EnvAccess::Hidden = env_access {
            command.env_clear();
        }
        let mut child = command.spawn().map_err(|error| JqError::NotStarted { cause: error.to_string() })?;
        let (requests, replies) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let mut worker = Self { child, requests, replies: BufReader::new(replies) };
        worker.ask(expression.as_bytes())??;
        Ok(worker)
    }

    /// After the outer error the worker is gone.
    fn ask(&mut self, request: &[u8]) -> Result<Result<Vec<u8>>> {
        let answer = send(&mut self.requests, FrameKind::Bytes, request).and_then(|()| receive(&mut self.replies));
        let decode = |json: &[u8]| serde_json::from_slice(json).unwrap_or(JqError::Crashed);
        match answer {
            Ok((FrameKind::Bytes, bytes)) => Ok(Ok(bytes)),
            Ok((FrameKind::Failure, json)) => Ok(Err(decode(&json))),
            Ok((FrameKind::FatalError, json)) => Err(decode(&json)),
            Err(_) => Err(JqError::Crashed),
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// When the present request came, and the memory that the worker may use for it.
type Limits = Mutex<Option<(Instant, usize)>>;

/// Runs the worker process. One thread answers the requests, and this one enforces the limits.
pub fn work() -> anyhow::Result<()> {
    static LIMITS: Limits = Mutex::new(None);
    let (sender, ended) = mpsc::channel();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || sender.send(answer_requests(&LIMITS)))?;
    loop {
        let has_panicked = match ended.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return result,
            Err(error) => error == RecvTimeoutError::Disconnected,
        };
        let limits = LIMITS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(error) = if has_panicked { Some(JqError::Panicked) } else { limits.and_then(exceeded) } {
            // The lock is never given back, so that no late answer follows.
            std::mem::forget(limits);
            return Ok(send(&mut io::stdout(), FrameKind::FatalError, &serde_json::to_vec(&error)?)?);
        }
    }
}

fn answer_requests(limits: &Limits) -> anyhow::Result<()> {
    let set_limits = |new| *limits.lock().unwrap_or_else(PoisonError::into_inner) = new;
    let mut input = io::stdin().lock();
    let mut program = None;
    let mut allowed = BASE_BYTES;
    while let Ok((_, request)) = receive(&mut input) {
        allowed = allowed.max(BASE_BYTES + request.len() * TIMES_VALUE);
        set_limits(Some((Instant::now(), allowed)));
        let answer = match &program {
            Some(program) => jq::run(program, &request).map(|new| new.unwrap_or(request)),
            None => jq::compile(&String::from_utf8_lossy(&request)).map(|it| program = Some(it)).map(|()| Vec::new()),
        };
        set_limits(None);
        let (kind, bytes) = match answer {
            Ok(value) if value.len() as u64 <= MAX_VALUE_BYTES => (FrameKind::Bytes, value),
            Ok(_) => (FrameKind::FatalError, serde_json::to_vec(&JqError::ResultTooLarge)?),
            Err(error) => (FrameKind::Failure, serde_json::to_vec(&error)?),
        };
        send(&mut io::stdout(), kind, &bytes)?;
    }
    Ok(())
}

fn exceeded((began, allowed_bytes): (Instant, usize)) -> Option<JqError> {
    match resident_bytes() {
        _ if began.elapsed() >= FIX_TIMEOUT => Some(JqError::Timeout),
        Ok(bytes) => (bytes >= allowed_bytes).then_some(JqError::OutOfMemory { limit_mib: allowed_bytes >> 20 }),
        Err(error) => Some(JqError::Failed { cause: error.to_string() }),
    }
}

fn resident_bytes() -> anyhow::Result<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm")?;
    Ok(sizes.split(' ').nth(1).unwrap_or_default().parse::<usize>()? * rustix::param::page_size())
}

fn send(to: &mut impl Write, kind: FrameKind, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&[&[kind as u8][..], &(bytes.len() as u64).to_le_bytes(), bytes].concat())?;
    to.flush()
}

fn receive(from: &mut impl BufRead) -> io::Result<(FrameKind, Vec<u8>)> {
    let mut head = [0; 9];
    from.read_exact(&mut head)?;
    let [kind, length @ ..] = head;
    let mut bytes = Vec::new();
    let length = u64::from_le_bytes(length);
    let kind = [FrameKind::Bytes, FrameKind::Failure, FrameKind::FatalError].get(usize::from(kind)).copied();
    let is_whole = from.take(length).read_to_end(&mut bytes)? as u64 == length;
    Ok((kind.filter(|_| is_whole).ok_or(io::ErrorKind::InvalidData)?, bytes))
}
