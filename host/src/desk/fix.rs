//! The three ways to give a letter a new value.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, data, native};
use jaq_json::{Error, Val, ValR};
use jaq_std::ValT;
use rustix::process::{Pid, Signal, kill_process_group};

use super::Id;
use super::export::Edit;
use crate::record::Content;

/// For each value.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_VALUE_BYTES: u64 = 100_000_000;
/// serde_json's limit.
const MAX_DEPTH: usize = 127;
const COMPLAINT_BYTES: u64 = 1024;

type Program = jaq_core::Filter<data::JustLut<Val>>;

pub enum Fix {
    None,
    Jq(Jq),
    Pipe(String),
    From(BTreeMap<Id, Edit>),
}

/// On a thread of its own, since an expression that never ends cannot be stopped.
pub struct Jq {
    values: mpsc::Sender<Vec<u8>>,
    results: mpsc::Receiver<Result<Option<Vec<u8>>>>,
}

impl Fix {
    pub fn jq(expression: &str) -> Result<Self> {
        compile(expression)?;
        let ((values, inbox), (outbox, results)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        let expression = expression.to_owned();
        std::thread::Builder::new().name("jq".into()).stack_size(64 << 20).spawn(move || {
            let program = compile(&expression).expect("it has compiled before");
            inbox.iter().try_for_each(|value| outbox.send(run(&program, &value)))
        })?;
        Ok(Self::Jq(Jq { values, results }))
    }

    /// `None` if the value stays as it is. A tombstone has nothing for an expression or a command to work on.
    pub fn apply(&self, id: &Id, original: &Content) -> Result<Option<Content>> {
        let value = match (self, original.value()) {
            (Self::From(edits), _) => {
                edits[id].check_against(original)?;
                edits[id].value.clone()
            }
            (Self::None, _) | (_, None) => return Ok(None),
            (Self::Pipe(command), Some(value)) => Some(pipe(command, value)?),
            (Self::Jq(Jq { values, results }), Some(value)) => {
                values.send(value.into())?;
                let result = results.recv_timeout(PATIENCE).context("--jq does not end; mend the expression")?;
                Some(result?.unwrap_or_else(|| value.into()))
            }
        };
        Ok((value.as_deref() != original.value())
            .then(|| Content::new(original.key(), value.as_deref(), original.headers())))
    }
}

fn compile(expression: &str) -> Result<Program> {
    let (arena, file) = (Arena::default(), File { code: expression, path: () });
    let loader = Loader::new(jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
    let modules = loader.load(&arena, file).map_err(|errors| {
        let (wanted, rest) = match errors.first().map(|(_, error)| error) {
            Some(load::Error::Lex(errors)) => (errors[0].0.as_str(), errors[0].1),
            Some(load::Error::Parse(errors)) => (errors[0].0.as_str(), errors[0].1),
            _ => return anyhow!("--jq cannot import modules; write the whole expression"),
        };
        let place = if rest.is_empty() { "its end".into() } else { format!("`{rest}`") };
        anyhow!("--jq: expected {wanted} at {place}; mend the expression")
    })?;
    let from_json = native::run(("fromjson", native::v(0), |(_, text)| native::bome(from_json(&text))));
    let json_funs = jaq_json::funs().filter(|(name, ..)| *name != "fromjson").chain([from_json]);
    let compiler = Compiler::default().with_funs(jaq_core::funs().chain(jaq_std::funs()).chain(json_funs));
    compiler.compile(modules).map_err(|errors| {
        let (name, kind) = &errors[0].1[0];
        anyhow!("--jq: there is no {} `{name}`; mend the expression", kind.as_str())
    })
}

/// jaq's own has no limit on depth, so a text inside a value could overflow the stack.
fn from_json(text: &Val) -> ValR {
    let unreadable = |cause: &dyn Display| Error::str(format_args!("`fromjson` cannot read its text: {cause}"));
    let text = text.try_as_utf8_bytes()?;
    if text.iter().filter(|byte| b"[{".contains(byte)).nth(MAX_DEPTH).is_some() {
        serde_json::from_slice::<serde_json::Value>(text).map_err(|error| unreadable(&error))?;
    }
    jaq_json::read::parse_single(text).map_err(|error| unreadable(&error))
}

/// `None` if the result equals the input, which then keeps its spacing.
fn run(program: &Program, value: &[u8]) -> Result<Option<Vec<u8>>> {
    // jaq takes more than JSON, and has no limit on depth.
    serde_json::from_slice::<serde_json::Value>(value)
        .map_err(|error| anyhow!("its value is not JSON ({error}); fix it with --pipe or --from"))?;
    let input = jaq_json::read::parse_single(value).map_err(|error| anyhow!("its value is not JSON: {error}"))?;
    let mut results = program.id.run((Ctx::<data::JustLut<Val>>::new(&program.lut, Vars::new([])), input.clone()));
    let result = match results.next().context("--jq gives no result; end a `select` with `// .`")? {
        Ok(result) => result,
        Err(stop) => bail!("--jq fails: {}", stop.get_err().map_or("it halts".into(), |error| error.to_string())),
    };
    ensure!(results.next().is_none(), "--jq gives several results; make it give one");
    // Compared as text, since 2.0 equals 2 and a consumer may take only one of them.
    let [mut read, mut written] = [Vec::new(), Vec::new()];
    jaq_json::write::write(&mut read, &Default::default(), 0, &input)?;
    jaq_json::write::write(&mut written, &Default::default(), 0, &result)?;
    serde_json::from_slice::<serde::de::IgnoredAny>(&written).context("--jq gives a result that is not JSON")?;
    Ok((written != read).then_some(written))
}

/// Through files with no name, so that neither side can block the other.
fn pipe(command: &str, value: &[u8]) -> Result<Vec<u8>> {
    let (mut input, mut output, mut complaints) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(value)?;
    input.rewind()?;
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(input).stdout(output.try_clone()?).stderr(complaints.try_clone()?);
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
    let complaint = String::from_utf8_lossy(&read(&mut complaints, COMPLAINT_BYTES)?).trim().to_owned();
    ensure!(status.success(), "--pipe ends with {status}{}{complaint}", if complaint.is_empty() { "" } else { ": " });
    let mut fixed = read(&mut output, MAX_VALUE_BYTES)?;
    ensure!(!fixed.is_empty() || value.is_empty(), "--pipe writes nothing; have it write the new value to stdout");
    // Most tools end their output with a newline.
    if !value.ends_with(b"\n") && str::from_utf8(&fixed).is_ok() {
        fixed.pop_if(|last| *last == b'\n');
    }
    Ok(fixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_form_of_a_number_is_a_change_and_spacing_is_not() {
        let fixed = |expression| run(&compile(expression).unwrap(), br#"{"n": 2.0}"#).unwrap();
        assert_eq!([fixed(".n |= floor"), fixed(".")], [Some(br#"{"n":2}"#.into()), None]);
    }
}
