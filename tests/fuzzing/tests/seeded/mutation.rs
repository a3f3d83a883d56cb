//! Small changes that mostly leave an input readable, since no coverage guides them.

use fastrand::Rng;

const EDGE_CASES: [&str; 13] = [
    "",
    "0",
    "-1",
    "255",
    "2147483648",
    "4294967295",
    "1700000000000000000",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "null",
    "(null)",
    "%ff%00",
];

pub fn of_any(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).unwrap().clone();
    for _ in 0..random.usize(1..=3) {
        let at = random.usize(..=input.len());
        let word = around(&input, at, u8::is_ascii_alphanumeric);
        let line = around(&input, at, |byte| *byte != b'\n');
        let other = random.choice(seeds).unwrap();
        let other_line = &other[around(other, random.usize(..other.len()), |byte| *byte != b'\n')];
        let (old, new) = match random.u8(..8) {
            0 => (at..input.len().min(at + 1), vec![random.u8(..)]),
            1 => (at..at, vec![random.u8(..)]),
            2 => (at..input.len(), Vec::new()),
            3 => (line, Vec::new()),
            4 => (line.start..line.start, [other_line, b"\n"].concat()),
            // Longer than any cap, which then falls inside a character.
            5 => (word, "€".repeat(400).into()),
            _ => (word, random.choice(EDGE_CASES).unwrap().into()),
        };
        input.splice(old, new);
    }
    input
}

fn around(bytes: &[u8], at: usize, belongs: impl Fn(&u8) -> bool + Copy) -> std::ops::Range<usize> {
    let before = bytes[..at].iter().rev().take_while(|byte| belongs(byte)).count();
    at - before..at + bytes[at..].iter().take_while(|byte| belongs(byte)).count()
}
