//! Prints each figure beside what is asked of it. A row is printed as soon as it is known.

use crate::spread::figure;

pub fn header() {
    println!("\n{:<62} {:>10}  Asked", "", "Measured");
}

pub fn title(situation: &str) {
    println!("{situation}");
}

pub fn at_most(what: &str, measured: f64, limit: f64) {
    judge(what, measured, &format!("at most {limit}"), measured <= limit);
}

pub fn at_least(what: &str, measured: f64, limit: f64) {
    judge(what, measured, &format!("at least {limit}"), measured >= limit);
}

pub fn none(what: &str, count: usize) {
    judge(what, count as f64, "none", count == 0);
}

pub fn note(what: &str, measured: f64) {
    row(what, measured, "");
}

pub fn row(what: &str, measured: f64, asked: &str) {
    let measured = match measured {
        f64::INFINITY => "never".into(),
        whole if whole.fract() == 0.0 => whole.to_string(),
        other => figure(other),
    };
    println!("{}", format!("  {what:<60} {measured:>10}  {asked}").trim_end());
}

fn judge(what: &str, measured: f64, asked: &str, is_met: bool) {
    row(what, measured, &format!("{asked:<16} {}", if is_met { "met" } else { "MISSED" }));
}
