//! What nixie does when its service fails, beside what it must do. `docs/performance.md` has the method.

mod failing_keys;
mod large_records;
mod ledger;
mod load;
mod outages;
mod table;
mod takeover;
mod trial;

use clap::ValueEnum;
use nixie_tests::Broker;

use load::Load;
use outages::Outage;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Situation {
    #[value(name = "503")]
    Unavailable,
    #[value(name = "401")]
    Unauthorized,
    #[value(name = "429")]
    Throttled,
    Refused,
    #[value(name = "404")]
    NotFound,
    Traps,
    RateLimit,
    FewWorkers,
    #[value(name = "random-503")]
    RandomFailures,
    ThrottledKeys,
    FailingKeys,
    Takeover,
    LargeRecords,
}

/// With no situation chosen, all run. The outages run at once, and so do the loads, since latency bounds their rates.
pub fn run(broker: &Broker, chosen: &[Situation]) {
    use Situation::*;
    let is_chosen = |situation| chosen.is_empty() || chosen.contains(&situation);
    let outages = [
        (Unavailable, Outage::Status(503)),
        (Unauthorized, Outage::Status(401)),
        (Throttled, Outage::Status(429)),
        (Refused, Outage::Refused),
        (NotFound, Outage::Status(404)),
        (Traps, Outage::Traps),
    ];
    let loads = [
        (RateLimit, Load::RateLimit),
        (FewWorkers, Load::FewWorkers),
        (RandomFailures, Load::RandomFailures),
        (ThrottledKeys, Load::ThrottledKeys),
    ];
    table::header();
    outages::run(broker, &Vec::from_iter(outages.into_iter().filter(|it| is_chosen(it.0)).map(|it| it.1)));
    load::run(broker, &Vec::from_iter(loads.into_iter().filter(|it| is_chosen(it.0)).map(|it| it.1)));
    if is_chosen(Takeover) {
        takeover::run(broker);
    }
    if is_chosen(LargeRecords) {
        large_records::run(broker);
    }
    if is_chosen(FailingKeys) {
        failing_keys::run(broker);
    }
}
