//! Finding dead letters by a header, by their value, or by any one text.

use nixie_tests::Api;
use serde_json::json;

use crate::*;

#[test]
fn headers_values_and_any_text_find_the_same_in_commands_actions_stats_and_the_audit() {
    let rig = Rig::new("by-anything", 1);
    rig.configure(NEEDS_NUMBER);
    let record = |key, id: &str, request| {
        Record::keyed(key, format!(r#"{{"n":"x","id":{id}}}"#))
            .with_header("Request-Id", request)
            .with_header("tenant", "t")
    };
    rig.produce([
        record("a", "9007199254740992", "r-1"),
        record("b", "9007199254740993", "\"r-2\""),
        record("c", "123456789012345678901234567890", "r=3"),
        Record::keyed("d", "no JSON"),
    ]);
    let mut nixie = rig.start();
    let letters = rig.expect("DLT", 4);
    let keys = |command: &str| {
        let mut keys = column(&rig.ask(&words(command)), "original_key");
        keys.sort();
        keys.concat()
    };
    for (filter, wanted) in [
        ("--header request-id=r-2", "b"),
        ("--header request-id=r-1 --header request-id=r=3 --header tenant=t", "ac"),
        ("--header request-id=r-1 --header tenant=other", ""),
        ("--where .id==9007199254740993", "b"),
        ("--where .id>9007199254740992", "bc"),
        ("--where .id==123456789012345678901234567891", ""),
        ("--where .n.deeper", ""),
        ("--search r-1", "a"),
        ("--search by-anything:0:3", "d"),
    ] {
        assert_eq!(keys(&format!("dlt list {filter}")), wanted, "{filter}");
        assert_eq!(rig.ask(&words(&format!("dlt stats {filter}")))[0]["letters"], wanted.len(), "{filter}");
    }
    assert_has(&rig.run(&words("dlt list --where .id=="), 2).stderr, &["--where", "fix the expression"]);
    assert_has(&rig.run(&words("dlt list --header tenant"), 2).stderr, &["NAME=VALUE"]);

    rig.run(&words("dlt discard --where .id==9007199254740993 --reason test --batch tidy --execute"), 0);
    assert_has(
        &rig.run(&words("dlt discard --header a=b --reason test --batch tidy --execute"), 1).stderr,
        &["other filters"],
    );
    assert_eq!(
        [keys("dlt list"), keys("dlt audit --header request-id=r-2"), keys("dlt audit --where .id==1")],
        ["acd", "b", ""]
    );
    let api = Api::new(&nixie.admin(), None);
    let id = format!("by-anything.DLT:0:{}", letters.iter().position(|it| it.key.as_deref() == Some(b"b")).unwrap());
    for text in ["b", "r-2", "tidy", "by-anything:0:1", &id] {
        for path in ["letters?state=all&", "audit?"] {
            assert_eq!(
                column(api.get(&format!("/{path}search={text}"))["items"].as_array().unwrap(), "id"),
                [&*id],
                "{path}{text}"
            );
        }
    }
    let order =
        json!({ "action": "discard", "filter": { "header": "tenant=t", "where": ".id < 1e20" }, "reason": "test" });
    assert_eq!(api.post("/dry-runs", &order, 200)["letters"], 1);
    assert_has(&api.refusal("/letters?where=(", None, 400), &["`where`"]);
}
