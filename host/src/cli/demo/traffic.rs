//! Made-up loans and clicks, some of which fail.

use std::time::Duration;

use fastrand::Rng;

use crate::kafka::Producer;
use crate::record::{Content, Header};

const INTERVAL: Duration = Duration::from_millis(100);
/// This many rounds are sent at once, so that there are dead letters to look at from the start.
const INITIAL_ROUNDS: usize = 300;
const PAGES: [&str; 4] = ["/", "/search", "/books/new", "/account"];

pub async fn flow(producer: Producer) {
    let mut random = Rng::new();
    let mut rounds = INITIAL_ROUNDS;
    loop {
        let mut deliveries = Vec::new();
        for _ in 0..rounds {
            deliveries.push(producer.send("library.loan.created", &loan(&mut random)));
            deliveries.extend((0..random.usize(1..4)).map(|_| producer.send("click_evt", &click(&mut random))));
        }
        // Nothing piles up while a broker is away. The producer's own log tells of that.
        futures_util::future::join_all(deliveries).await;
        tokio::time::sleep(INTERVAL).await;
        rounds = 1;
    }
}

fn loan(random: &mut Rng) -> Content {
    let member = random.u32(..1000);
    let value = match random.u32(..100) {
        0..3 => format!("loan-created member=M-{member:03} payload=bad-payload"),
        3..5 => format!("loan-created member=M-{member:03} payload=out-of-stock"),
        5 => "loan-created payload=ok".into(),
        _ => format!("loan-created member=M-{member:03} payload=ok"),
    };
    record(&format!("book-{}", random.u32(..100_000)), &value, random)
}

fn click(random: &mut Rng) -> Content {
    let user = random.u32(..100_000);
    let page = PAGES[random.usize(..PAGES.len())];
    let millis = random.u32(20..900);
    let value = match random.u32(..200) {
        0..6 => format!(r#"{{"user":"u-{user}","page":"{page}","ms":"{millis}","app":"2.4.0"}}"#),
        6..8 => format!(r#"{{"page":"{page}","ms":{millis},"app":"2.3.1"}}"#),
        8 => "not-a-json".into(),
        _ => format!(r#"{{"user":"u-{user}","page":"{page}","ms":{millis},"app":"2.3.1"}}"#),
    };
    record(&format!("u-{user}"), &value, random)
}

fn record(key: &str, value: &str, random: &mut Rng) -> Content {
    let context = format!("00-{:032x}-{:016x}-00", random.u128(1..), random.u64(1..));
    let header = Header { name: b"traceparent", value: Some(context.as_bytes()) };
    Content::new(Some(key.as_bytes()), Some(value.as_bytes()), [header])
}
