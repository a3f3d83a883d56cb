//! A processor that does what each record's value says, for tests of the sandbox and the policy.

mod wasi;

use std::hint::black_box;
use std::time::Duration;

use nixie_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default, rename = "spin", deserialize_with = "spin_in_configure")]
    _spin: (),
    #[serde(default, rename = "blurt", deserialize_with = "panic_in_configure")]
    _blurt: (),
}

fn spin_in_configure<'de, D: serde::Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    spin()
}

fn panic_in_configure<'de, D: serde::Deserializer<'de>>(setting: D) -> Result<(), D::Error> {
    panic!("cannot use {}", <String as serde::Deserialize>::deserialize(setting)?)
}

fn process(message: &Message, _: &Settings) -> Result<(), Failure> {
    // A value that is no order, or none at all, fails: tests of odd bytes want it parked.
    let value = String::from_utf8_lossy(message.value().unwrap_or_default());
    let (order, argument) = value.split_once(' ').unwrap_or((&value, ""));
    let number = || argument.parse::<usize>().expect("a number");
    match order {
        "ok" => message.forward("out"),
        "pass" => {}
        "later" if message.attempt() > 1 => {}
        "panic" => panic!("told to panic"),
        "spin" => spin(),
        "compute" => drop(black_box((0..number() * 1_000_000).fold(0, |sum: usize, step| black_box(sum ^ step)))),
        "sleep" => wasi::sleep(Duration::from_millis(number() as u64)),
        "recurse" => drop(black_box(vec![recurse(0)])),
        "leak" => std::mem::forget(black_box(vec![1_u8; number()])),
        "emit" => message.emit("out", message.key(), Some(&noise(number())), &[Header::new("made-by", "probe")]),
        "emit-forever" => loop {
            message.forward("out");
        },
        "emit-to" => message.forward(argument),
        "log" => (0..number()).for_each(|line| log!("line {line} \x1b[31m")),
        "get" => drop(http::get(argument).send()?.error_for_status()?),
        "look" => return Err(Failure::rejected("seen", wasi::look_around())),
        "stuff" => return Err(Failure::rejected("kept", wasi::stuff_request(number()))),
        "stuff-header" => wasi::stuff_header(number()),
        "handles" => wasi::hoard_handles(),
        "scramble" => {
            let changed = Vec::from_iter(message.value().unwrap_or_default().iter().map(|byte| !byte));
            message.emit("out", Some(b"changed"), Some(&changed), &[]);
            return Err(Failure::rejected("scrambled", "told to fail"));
        }
        "fail" => {
            message.emit("out", None, Some(b"must never be sent"), &[]);
            return Err(Failure::new(argument, "told to fail"));
        }
        "verbose" => {
            return Err(Failure::transient("verbose", "é".repeat(1_000_000)).with_detail("d", "é".repeat(9_000)));
        }
        _ if message.attempt() == 1 => return Err(Failure::transient("odd", "once").with_retry_after(Duration::MAX)),
        _ => return Err(Failure::rejected("odd", "not an order")),
    }
    Ok(())
}

fn spin() -> ! {
    loop {
        black_box(());
    }
}

fn recurse(depth: u64) -> u64 {
    if black_box(false) { depth } else { black_box(recurse(depth + 1)) + 1 }
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let states =
        std::iter::successors(Some(1_u64), |state| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1)));
    states.take(length).map(|state| (state >> 56) as u8).collect()
}

nixie_sdk::export!(process, settings = Settings);
