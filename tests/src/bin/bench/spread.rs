//! A median, with the lowest and the highest run.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Self {
        let mut values = values.to_vec();
        values.sort_by(f64::total_cmp);
        let median = f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]);
        Self { median, lowest: values[0], highest: values[values.len() - 1] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [median, lowest, highest] = [self.median, self.lowest, self.highest].map(figure);
        write!(formatter, "{median} ({lowest} to {highest})")
    }
}

/// Three digits, and commas between thousands.
pub fn figure(value: f64) -> String {
    let magnitude = value.max(0.1).log10().floor() as i32;
    if magnitude < 2 {
        return format!("{value:.*}", (2 - magnitude).min(2) as usize);
    }
    let unit = 10_f64.powi(magnitude - 2);
    let mut digits = format!("{:.0}", (value / unit).round() * unit);
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
    digits
}

pub fn report(what: &str, values: &[f64]) {
    println!("{what:<36} {}", Spread::of(values));
}

#[test]
fn figures_keep_three_digits() {
    let figures = [0.0, 0.456, 4.5, 45.67, 456.7, 4567.0, 1_234_567.0].map(figure);
    assert_eq!(figures, ["0.00", "0.46", "4.50", "45.7", "457", "4,570", "1,230,000"]);
}
