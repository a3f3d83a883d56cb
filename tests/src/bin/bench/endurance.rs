//! Memory under a plugin that traps and leaks, while good and bad files replace it.

use nixie_tests::{Broker, Record, Rig, component, component_version};

use crate::usage::resident_megabytes;

const TRAPS_FOR_A_SWAP: usize = 100;

pub fn run(broker: &Broker, swaps: usize) {
    let rig = Rig::bare(&broker.address, "endurance").with_variable("NIXIE_CACHE", "cache");
    rig.kafka.create("endurance", 3, &[]);
    // So many traps would otherwise be held as a broken deploy.
    rig.configure("processor.plugin = 'plugin.wasm'\non.defect.attempts = 1\nbreaker.max_hold = '0s'");
    let good = |number| component_version("probe", number as u64);
    let bad = [good(0)[..50_000].to_vec(), std::fs::read(component("rules")).unwrap()];
    rig.write("plugin.wasm", good(0));
    let mut nixie = rig.start();
    let mut memory = Vec::new();
    for count in 1..=swaps {
        let is_refused = count % 10 == 0;
        if is_refused {
            rig.write("plugin.wasm", &bad[count / 10 % 2]);
            nixie.wait_for_nth_log("new plugin refused", count / 10 - 1);
        }
        rig.produce((0..TRAPS_FOR_A_SWAP).flat_map(|_| ["panic", "leak 65536"]).map(Record::new));
        rig.wait_for_no_lag();
        rig.write("next.wasm", good(count));
        std::fs::rename(rig.path("next.wasm"), rig.path("plugin.wasm")).unwrap();
        nixie.wait_for_nth_log("plugin swapped", count - 1);
        memory.extend((count % (swaps / 4) == 0).then(|| resident_megabytes(nixie.id())));
    }
    nixie.stop();
    let traps = swaps * TRAPS_FOR_A_SWAP;
    assert_eq!(rig.kafka.count("endurance.DLT"), traps as i64, "only the traps are parked");
    println!("\n{swaps} swaps, {traps} traps and as many leaks: resident MB after each quarter {memory:.0?}");
}
