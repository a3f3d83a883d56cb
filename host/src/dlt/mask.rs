//! A failure's message without its ids and numbers, so that like ones fall together.

/// Beyond this, a message is mostly a quoted record or a stack.
const MAX_BYTES: usize = 200;

/// Each word with a digit in it becomes `#`. Hyphens and underscores join words, as in a UUID.
pub fn mask(message: &str, masked: &mut String) {
    masked.clear();
    let line = message[..message.floor_char_boundary(MAX_BYTES)].lines().next().unwrap_or_default();
    let mut word = 0;
    let mut has_digit = false;
    let mut copied = 0;
    for (at, byte) in line.bytes().chain([b' ']).enumerate() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') {
            has_digit |= byte.is_ascii_digit();
            continue;
        }
        if std::mem::take(&mut has_digit) {
            masked.extend([&line[copied..word], "#"]);
            copied = at;
        }
        word = at + 1;
    }
    masked.push_str(&line[copied..]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_and_numbers_go_and_the_words_stay() {
        let mut masked = String::new();
        for (message, wanted) in [
            ("member M-004 not found", "member # not found"),
            ("abcdabcd-face-4bad-beef-cafecafecafe: é7 at 1.5\nstack 1", "#: é# at #.#"),
            ("no-digits_here", "no-digits_here"),
            ("", ""),
        ] {
            super::mask(message, &mut masked);
            assert_eq!(masked, wanted);
        }
    }
}
