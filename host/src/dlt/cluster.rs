//! A failure's message without its ids and numbers, so that like ones fall together.

/// Beyond this, a message is mostly a quoted record or a stack.
const MAX_BYTES: usize = 200;

/// Spring Kafka puts the listener's whole signature before the cause, and ends that in one of these.
const SPRING_ENDINGS: [&str; 2] = ["' threw exception; ", "]; "];

/// Returns the part of a message that says what went wrong.
pub fn cause_of(message: &str) -> &str {
    let of_spring = message.strip_prefix("Listener method ");
    let cause = of_spring.and_then(|rest| SPRING_ENDINGS.iter().find_map(|ending| rest.split_once(ending)));
    cause.map_or(message, |(_, cause)| cause.trim_start_matches("nested exception is "))
}

/// Names a cluster in a filter, also if its message is empty.
pub fn cluster_id(error_type: &str, cluster: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(format!("{error_type}\n{cluster}").as_bytes()))
}

/// Each word with a digit in it becomes `#`. Hyphens and underscores join words, as in a UUID.
pub fn cluster_of(message: &str, cluster: &mut String) {
    let message = cause_of(message);
    cluster.clear();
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
            cluster.extend([&line[copied..word], "#"]);
            copied = at;
        }
        word = at + 1;
    }
    cluster.push_str(&line[copied..]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_and_numbers_go_and_the_words_stay() {
        let mut cluster = String::new();
        for (message, wanted) in [
            ("member M-004 not found", "member # not found"),
            ("abcdabcd-face-4bad-beef-cafecafecafe: é7 at 1.5\nstack 1", "#: é# at #.#"),
            ("no-digits_here", "no-digits_here"),
            ("Listener method 'public void a.B.on(byte[])' threw exception; no member 7", "no member #"),
            ("Listener method could not be invoked\nMethod [on(C)]\nBean [b]; cannot convert", "cannot convert"),
            ("", ""),
        ] {
            super::cluster_of(message, &mut cluster);
            assert_eq!(cluster, wanted);
        }
    }
}
