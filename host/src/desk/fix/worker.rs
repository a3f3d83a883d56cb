//! jq in a process of its own. An expression can loop, fill the memory or overflow the stack, and cannot be stopped
//! from within; the process that asks may be running routes.
//!
//! The worker is sent the expression and then the values, and answers each.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{MAX_VALUE_BYTES, PATIENCE, jq};

pub const WORKER_COMMAND: &str = "jq-worker";
const STACK_BYTES: usize = 64 << 20;
/// It may take this much, and as many times its largest value.
const BASE_BYTES: usize = 256 << 20;
const TIMES_VALUE: usize = 40;
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// What `env` gives an expression.
#[derive(Clone, Copy)]
pub enum Variables {
    Inherited,
    Hidden,
}

pub struct Jq {
    pub expression: String,
    worker: Mutex<Option<Worker>>,
    variables: Variables,
}

struct Worker {
    child: Child,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
}

#[derive(Clone, Copy)]
enum Kind {
    Bytes,
    Failure,
    /// The worker ends after it.
    LastWords,
}

impl Jq {
    pub fn new(expression: &str, variables: Variables) -> Result<Self> {
        let worker = Worker::start(expression, variables)?;
        Ok(Self { expression: expression.into(), worker: Mutex::new(Some(worker)), variables })
    }

    pub(super) fn apply(&self, value: &[u8]) -> Result<Vec<u8>> {
        let mut place = self.worker.lock().unwrap_or_else(PoisonError::into_inner);
        let mut worker = place.take().map_or_else(|| Worker::start(&self.expression, self.variables), Ok)?;
        let answer = worker.ask(value)?;
        *place = Some(worker);
        answer
    }
}

impl Worker {
    fn start(expression: &str, variables: Variables) -> Result<Self> {
        // Unlike its path, this is the same program after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg(WORKER_COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        if let Variables::Hidden = variables {
            command.env_clear();
        }
        let mut child = command.spawn().context("--jq cannot start its process")?;
        let (questions, answers) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let mut worker = Self { child, questions, answers: BufReader::new(answers) };
        worker.ask(expression.as_bytes())??;
        Ok(worker)
    }

    /// After the outer error the worker is gone.
    fn ask(&mut self, question: &[u8]) -> Result<Result<Vec<u8>>> {
        let answer = send(&mut self.questions, Kind::Bytes, question).and_then(|()| receive(&mut self.answers));
        match answer {
            Ok((Kind::Bytes, bytes)) => Ok(Ok(bytes)),
            Ok((Kind::Failure, text)) => Ok(Err(anyhow!("{}", String::from_utf8_lossy(&text)))),
            Ok((Kind::LastWords, text)) => bail!("{}", String::from_utf8_lossy(&text)),
            Err(_) => bail!("--jq crashes, as it does when it recurses too deeply; mend the expression"),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The worker's side. One thread computes, and this one keeps the limits.
pub fn work() -> Result<()> {
    let ((questions, inbox), (outbox, answers)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let program = match jq::compile(&String::from_utf8_lossy(&inbox.recv().unwrap_or_default())) {
            Ok(program) => program,
            Err(error) => return outbox.send(Err(error)),
        };
        outbox.send(Ok(Vec::new()))?;
        inbox.iter().try_for_each(|value| outbox.send(jq::run(&program, &value).map(|new| new.unwrap_or(value))))
    })?;
    let (mut input, mut output, mut allowed) = (io::stdin().lock(), io::stdout().lock(), BASE_BYTES);
    while let Ok((_, question)) = receive(&mut input) {
        allowed = allowed.max(BASE_BYTES + question.len() * TIMES_VALUE);
        questions.send(question)?;
        match wait_within(&answers, allowed) {
            Ok(Ok(value)) => send(&mut output, Kind::Bytes, &value)?,
            Ok(Err(error)) => send(&mut output, Kind::Failure, format!("{error:#}").as_bytes())?,
            Err(error) => return Ok(send(&mut output, Kind::LastWords, format!("{error:#}").as_bytes())?),
        }
    }
    Ok(())
}

fn wait_within(answers: &mpsc::Receiver<Result<Vec<u8>>>, allowed_bytes: usize) -> Result<Result<Vec<u8>>> {
    let began = Instant::now();
    loop {
        match answers.recv_timeout(LOOK_INTERVAL) {
            Ok(Ok(value)) if value.len() as u64 > MAX_VALUE_BYTES => {
                bail!("--jq gives over 100 MB; mend the expression")
            }
            Ok(answer) => return Ok(answer),
            Err(RecvTimeoutError::Disconnected) => bail!("--jq fails inside jaq; write the expression another way"),
            Err(RecvTimeoutError::Timeout) => {}
        }
        ensure!(began.elapsed() < PATIENCE, "--jq does not end; mend the expression");
        let allowed = allowed_bytes >> 20;
        ensure!(resident_bytes()? < allowed_bytes, "--jq takes over {allowed} MiB of memory; mend the expression");
    }
}

fn resident_bytes() -> Result<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm")?;
    Ok(sizes.split(' ').nth(1).unwrap_or_default().parse::<usize>()? * rustix::param::page_size())
}

fn send(to: &mut impl Write, kind: Kind, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&[&[kind as u8][..], &(bytes.len() as u64).to_le_bytes(), bytes].concat())?;
    to.flush()
}

fn receive(from: &mut impl BufRead) -> io::Result<(Kind, Vec<u8>)> {
    let mut head = [0; 9];
    from.read_exact(&mut head)?;
    let ([kind, length @ ..], mut bytes) = (head, Vec::new());
    let length = u64::from_le_bytes(length);
    let kind = [Kind::Bytes, Kind::Failure, Kind::LastWords].get(usize::from(kind)).copied();
    let is_whole = from.take(length).read_to_end(&mut bytes)? as u64 == length;
    Ok((kind.filter(|_| is_whole).ok_or(io::ErrorKind::InvalidData)?, bytes))
}
