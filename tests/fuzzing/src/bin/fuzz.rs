//! libFuzzer's entry, for the target that `NIXIE_FUZZ_TARGET` names.

#![no_main]

use std::sync::LazyLock;

use nixie_fuzzing::Target;

static TARGET: LazyLock<&Target> =
    LazyLock::new(|| Target::named(&std::env::var("NIXIE_FUZZ_TARGET").expect("NIXIE_FUZZ_TARGET names a target")));

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET.check(input));
