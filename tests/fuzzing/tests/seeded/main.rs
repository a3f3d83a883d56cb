//! Each target on its seeds, and on the same mutations of them in every run.

mod mutation;

use std::panic::catch_unwind;

use nixie_fuzzing::TARGETS;

/// Each target gets this many bytes. Bounding bytes, not inputs, gives the targets similar times.
const MUTATED_BYTES: usize = 400_000;

#[test]
fn every_property_holds_for_the_seeds_and_their_mutations() {
    let failures = TARGETS.iter().filter_map(|target| {
        let seeds = (target.seeds)();
        let mut random = fastrand::Rng::with_seed(1);
        let count = MUTATED_BYTES * seeds.len() / seeds.concat().len();
        let mutants = (0..count.min(4000)).map(|_| mutation::of_any(&seeds, &mut random));
        let failing =
            seeds.iter().cloned().chain(mutants).find(|input| catch_unwind(|| target.check(input)).is_err())?;
        Some(format!("{} fails on b\"{}\"\n", target.name, failing.escape_ascii()))
    });
    let failures = String::from_iter(failures);
    assert!(failures.is_empty(), "{failures}");
}
