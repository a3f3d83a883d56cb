//! The frozen sample is what version 1 stores. It must never be edited: add a version instead.

use super::record::DecodeError;
use super::*;
use crate::record::{Content, Millis, Role};

const SAMPLE: &str = include_str!("samples/v1.tsv");
const LIVE: Stage = Stage::Live { probation_until: 0 };
const SHADOW: Stage = Stage::Shadow { allow_http: false };
const HOUR: Millis = 3_600_000;

fn record(key: &str, value: &str) -> Content {
    Content::new(Some(key.as_bytes()), Some(value.as_bytes()), [])
}

fn state_of(records: impl IntoIterator<Item = Content>) -> ControlState {
    let mut state = ControlState::default();
    (0..).zip(records).for_each(|(offset, record)| _ = state.apply(offset, &record).unwrap());
    state
}

fn attribution() -> Attribution {
    Attribution { at: 0, by: "on-call".into() }
}

fn release(id: &str, roles: &[Role], stage: Stage) -> Content {
    let attribution = attribution();
    let id = id.into();
    let name = "p.wasm".into();
    let sha256 = "aa".into();
    let roles = roles.into();
    let chunks = ChunkLocation::default();
    ControlRecord::Release(Box::new(Release {
        attribution,
        id,
        name,
        sha256,
        size: 1,
        roles,
        settings: None,
        stage,
        chunks,
        deployed: None,
    }))
    .encode()
}

fn ended(id: &str) -> Content {
    ControlRecord::Ended(ReleaseEnd { attribution: attribution(), release: id.into(), cause: "rolled back".into() })
        .encode()
}

fn ids(state: &ControlState) -> [String; 3] {
    let ActiveReleases { processor, classifier, candidate, .. } = state.active_releases();
    [processor, classifier, candidate].map(Option::unwrap_or_default)
}

#[test]
fn version_1_is_frozen() {
    let lines = Vec::from_iter(SAMPLE.lines().map(|line| line.split_once('\t').unwrap()));
    for (key, value) in &lines {
        let written = ControlRecord::decode(key, value.as_bytes()).unwrap().encode();
        assert_eq!([written.key(), written.value()].map(|it| str::from_utf8(it.unwrap()).unwrap()), [*key, *value]);
    }
    let state = state_of(lines.iter().map(|(key, value)| record(key, value)));
    assert_eq!(ids(&state), ["", "000000a1", "000000a3"]);
    assert_eq!(state.pause().unwrap().reason.as_deref(), Some("database upgrade"));
    assert_eq!(state.flood().unwrap().1.plugins, "0123456789abcdef");
    assert_eq!(state.comparison(1_700_000_000_000).unwrap().disagreed(), 2);
}

#[test]
fn a_release_with_its_deployment_is_frozen() {
    let stored = include_str!("samples/v1-deployed.json").trim_end();
    let state = state_of([record("release/000000a5", stored)]);
    let release = state.releases()[0].clone();
    assert_eq!(release.deployed.as_ref().and_then(|it| it.commit.as_deref()), Some("0123abc"));
    assert_eq!(ControlRecord::Release(Box::new(release)).encode().value(), Some(stored.as_bytes()));
}

#[test]
fn a_sign_out_is_frozen() {
    let stored = record("sign-out/night", r#"{"version":1,"kind":"sign-out","at":7,"by":"night"}"#);
    assert_eq!(ControlRecord::SignOut(Attribution { at: 7, by: "night".into() }).encode().value(), stored.value());
    assert_eq!(state_of([stored]).signed_out_at("night"), Some(7));
}

#[test]
fn each_role_falls_back_on_its_own_earlier_release() {
    let mut records = vec![
        release("both", &Role::ALL, LIVE),
        release("judge", &[Role::Classifier], SHADOW),
        release("unfinished", &Role::ALL, Stage::Uploading),
    ];
    for (next, wanted) in [
        (release("judge", &[Role::Classifier], SHADOW), ["both", "both", "judge"]),
        (release("judge", &[Role::Classifier], LIVE), ["both", "judge", ""]),
        (ended("judge"), ["both", "both", ""]),
        // A promotion that raced with the rollback.
        (release("judge", &[Role::Classifier], LIVE), ["both", "both", ""]),
        (ended("both"), ["", "", ""]),
    ] {
        records.push(next);
        assert_eq!(ids(&state_of(records.clone())), wanted);
    }
}

#[test]
fn a_resume_ends_only_what_came_before_it() {
    let command = || OperatorCommand { attribution: attribution(), reason: None, park: Default::default() };
    let flood = ControlRecord::Flood(FloodRecord { attribution: attribution(), plugins: "x".into() });
    let holds = |records: [&ControlRecord; 3]| {
        let state = state_of(records.map(ControlRecord::encode));
        (state.pause().is_some(), state.flood().is_some())
    };
    let pause = &ControlRecord::Pause(command());
    let resume = &ControlRecord::Resume(command());
    assert_eq!(holds([pause, &flood, resume]), (false, false));
    assert_eq!(holds([pause, resume, &flood]), (false, true));
    assert_eq!(holds([&flood, resume, pause]), (true, false));
}

#[test]
fn garbage_collection_spares_what_a_rollback_needs_and_an_upload_in_progress() {
    let judges = (1..=6).map(|number| release(&format!("judge-{number}"), &[Role::Classifier], LIVE));
    let others = [ended("judge-6"), release("upload", &Role::ALL, Stage::Uploading)];
    let state = state_of([release("worker", &[Role::Processor], LIVE)].into_iter().chain(judges).chain(others));
    let erased = |now| Vec::from_iter(state.garbage(now).chunks_of.into_iter().map(|release| release.id));
    assert_eq!(erased(HOUR - 1), ["judge-6", "judge-1"]);
    assert_eq!(erased(HOUR), ["upload", "judge-6", "judge-1"]);
    assert_eq!(state.garbage(0).keys, ["release/judge-1", "ended/judge-1"]);
}

#[test]
fn garbage_collection_spares_an_old_release_that_an_instance_still_runs() {
    let judges = (1..=5).map(|number| release(&format!("judge-{number}"), &[Role::Classifier], LIVE));
    let releases = ActiveReleases { classifier: Some("judge-1".into()), ..ActiveReleases::default() };
    let state =
        state_of(judges.chain([
            ControlRecord::Instance(Box::new(InstanceReport { releases, ..InstanceReport::default() })).encode(),
        ]));
    assert_eq!([0, HOUR].map(|now| state.garbage(now).chunks_of.len()), [0, 1]);
}

#[test]
fn a_record_that_is_newer_or_foreign_changes_nothing() {
    let mut state = state_of([release("good", &Role::ALL, LIVE)]);
    let newer = state.apply(1, &record("release/good", r#"{"version":2,"kind":"release"}"#));
    assert!(matches!(newer, Err(DecodeError::Newer(2))));
    let misfiled = Content::new(Some(b"pause"), ended("good").value(), []);
    for foreign in [record("release/good", "text"), Content::new(None, None, []), misfiled, release("good", &[], LIVE)]
    {
        assert!(matches!(state.apply(2, &foreign), Err(DecodeError::Foreign)));
    }
    assert_eq!(ids(&state), ["good", "good", ""]);
}
