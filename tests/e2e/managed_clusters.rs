//! OAuth and MSK IAM sign-in to Kafka, and a cluster with a policy for new topics.

use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nixie_tests::{Issuer, ManagedBroker, RawService, Rig, http_response, msk_signer, wait_for, wait_until};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::*;

/// The tests reach the cluster by its plain listener, and nixie at `address`.
pub fn managed(name: &str, address: &str) -> Rig {
    let mut rig = Rig::bare(&ManagedBroker::shared().broker.address, name);
    [name, &rig.topic("out")].into_iter().for_each(|topic| rig.kafka.create(topic, 1, &[]));
    rig.brokers = address.into();
    rig
}

/// This is the snippet that Confluent Cloud gives for librdkafka, without TLS.
pub fn oidc(issuer: &Issuer) -> String {
    format!(
        "{ONE_HOP}[kafka.properties]\n'security.protocol' = 'SASL_PLAINTEXT'\n'sasl.mechanisms' = 'OAUTHBEARER'
         'sasl.oauthbearer.method' = 'oidc'\n'sasl.oauthbearer.token.endpoint.url' = '{}'
         'sasl.oauthbearer.client.id' = 'nixie'\n'sasl.oauthbearer.client.secret' = '{}'
         'sasl.oauthbearer.scope' = 'kafka'
         'sasl.oauthbearer.extensions' = 'logicalCluster=lkc-1,identityPoolId=pool-1'",
        issuer.url,
        Issuer::SECRET
    )
}

#[test]
fn every_client_stays_signed_in_across_expiries_and_an_outage_of_the_token_endpoint() {
    let (rig, issuer) = (managed("oidc", &ManagedBroker::shared().oauth_address), Issuer::start(8));
    rig.configure_probe(&oidc(&issuer));
    let mut nixie = rig.start();
    let run_round = |count| {
        rig.produce_values(["ok", "odd"]);
        rig.expect("out", count);
        rig.expect("DLT", count);
        rig.wait_for_no_lag();
    };
    run_round(1);
    wait_until("two tokens to expire", || issuer.issued() >= 4);
    run_round(2);

    issuer.is_down.store(true, Relaxed);
    assert_has(&nixie.wait_for_log("no new token for Kafka"), &["answers 503", "token.endpoint.url"]);
    assert_has(&rig.run(&["status"], 1).stderr, &["cannot sign in to Kafka", "answers 503"]);
    nixie.wait_for_log("trouble with Kafka");
    issuer.is_down.store(false, Relaxed);
    nixie.wait_for_log("the token for Kafka is renewed");
    run_round(3);

    rig.run(&words("dlt discard --reason test --execute"), 0);
    assert_eq!(rig.ask(&words("dlt audit"))[0]["principal"], "nixie");
    let log = nixie.stop().stderr;
    assert!(!log.contains("s3cret") && !log.contains("eyJ"), "{log}");
}

#[test]
fn the_extensions_reach_the_broker_and_a_wrong_sign_in_is_named() {
    let cluster = ManagedBroker::shared();
    let (mut rig, issuer) = (managed("oidc-wrong", &cluster.printing_address), Issuer::start(300));
    rig.configure_probe(&oidc(&issuer));
    rig.run(&["check"], 0);
    assert_has(&cluster.broker.log(), &["logicalCluster: lkc-1", "identityPoolId: pool-1"]);

    rig.brokers.clone_from(&cluster.oauth_address);
    for (right, wrong, status, cause) in [
        (
            Issuer::SECRET,
            "other",
            1,
            "refuses the credentials (401 invalid_client); correct `sasl.oauthbearer.client.id`",
        ),
        ("= 'kafka'", "= 'other'", 1, "invalid_token"),
        ("oauthbearer.client.id'", "oauthbearer.config'", 2, "needs the property `sasl.oauthbearer.client.id`"),
        ("logicalCluster=", "logical cluster=", 2, "`sasl.oauthbearer.extensions` is malformed"),
        ("SASL_PLAINTEXT", "PLAINTEXT", 2, "`sasl.mechanism` has no effect"),
    ] {
        rig.configure_probe(&oidc(&issuer).replace(right, wrong));
        assert_has(&rig.run(&["check"], status).stderr, &[cause]);
    }
}

#[test]
fn a_token_for_msk_is_that_of_awss_own_signer_from_each_source_of_credentials() {
    let cluster = ManagedBroker::shared();
    // Nothing may lead to real credentials.
    let rig = managed("msk", &cluster.printing_address)
        .with_variable("AWS_EC2_METADATA_DISABLED", "true")
        .with_variable("AWS_CONFIG_FILE", "none")
        .with_variable("AWS_SHARED_CREDENTIALS_FILE", "none")
        .with_variable("AWS_REGION", "eu-west-1");
    let properties = "[kafka.properties]\n'security.protocol' = 'SASL_PLAINTEXT'\n'sasl.mechanism' = 'AWS_MSK_IAM'";
    rig.configure_probe(properties);
    rig.write("credentials", "[ops]\naws_access_key_id = AKIDFILE\naws_secret_access_key = secret\n");
    let answer =
        r#"{"AccessKeyId":"AKIDTASK","SecretAccessKey":"secret","Token":"a/b+c=","Expiration":"2099-01-01T00:00:00Z"}"#;
    let container = RawService::start(move |_| http_response(200, "", answer));
    let container = format!("{}/credentials", container.origin);
    for (key_id, session_token, variables) in [
        ("AKIDENV", "", &[("AWS_ACCESS_KEY_ID", "AKIDENV"), ("AWS_SECRET_ACCESS_KEY", "secret")][..]),
        ("AKIDFILE", "", &[("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_PROFILE", "ops")]),
        ("AKIDTASK", "a/b+c=", &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container)]),
    ] {
        rig.spawn_with(variables, &["check"]).wait().expect_status(0);
        let url = wait_for("the token", || {
            let log = cluster.broker.log();
            let tokens =
                log.lines().filter_map(|line| BASE64_URL_SAFE_NO_PAD.decode(line.strip_prefix("token: ")?).ok());
            tokens.map(|url| String::from_utf8(url).unwrap()).find(|url| url.contains(key_id))
        });
        let time = &url.split_once("X-Amz-Date=").unwrap().1[..16];
        let theirs = msk_signer(&["eu-west-1", time, key_id, "secret", session_token]);
        let parts = |url: &str| {
            let parts = url.split(['?', '&']).filter(|part| !part.starts_with("User-Agent="));
            std::collections::BTreeSet::from_iter(parts.map(String::from))
        };
        assert_eq!(parts(&url), parts(theirs.as_str().unwrap()));
    }
    let of_container = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*container);
    let role = ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/nixie");
    let failed = rig.spawn_with(&[("AWS_WEB_IDENTITY_TOKEN_FILE", "missing"), role, of_container], &["check"]).wait();
    assert_has(&failed.expect_status(1).stderr, &["the AWS credentials cannot be loaded"]);
    rig.configure_probe(&format!("{properties}\n'sasl.aws.profile' = 'missing'"));
    let failed = rig.spawn_with(&[of_container], &["check"]).wait();
    assert_has(&failed.expect_status(1).stderr, &["no AWS credentials are found"]);
}

#[test]
fn topics_are_made_with_less_where_a_policy_demands_it_and_that_is_safe() {
    let rig = managed("policy-loans", &ManagedBroker::shared().broker.address);
    rig.configure_probe("dead_letter.retention = '60d'");
    let refused = rig.run(&["check"], 1).stdout;
    assert_has(
        &refused,
        &["`policy-loans.DLT` cannot be created: retention.ms is at most 30 days", "`dead_letter.retention`"],
    );
    assert_has(&rig.run(&["run"], 1).stderr, &["cannot create the topic", "retention.ms is at most 30 days"]);

    rig.configure_probe(&format!("dead_letter.retention = '30d'\n{ONE_HOP}"));
    assert_has(
        &findings(&rig, "topic-reduced").concat(),
        &["segment.ms may not be set", "at most 1 MiB", "at most 30 days"],
    );
    assert!(!findings(&rig, "topic-to-create").is_empty(), "`check` has created the topics");
    rig.produce_values(["ok", "odd"]);
    assert_has(&rig.catch_up().stderr, &["topic created with less than was asked for"]);
    assert_eq!([rig.expect("out", 1).len(), rig.expect("DLT", 1).len()], [1, 1]);
    for suffix in ["DLT", "DLT.audit", "DLT.overflow", "checkpoints"] {
        assert_eq!(rig.kafka.setting(&rig.topic(suffix), "retention.ms"), "2592000000", "{suffix}");
    }
    assert_eq!(rig.kafka.setting(&rig.topic("nixie"), "cleanup.policy"), "compact");
    assert_eq!(findings(&rig, "retention"), [""; 0]);
}

#[test]
fn a_source_that_keeps_records_for_longer_than_the_policy_allows_is_served() {
    let rig = managed("policy-ledger", &ManagedBroker::shared().broker.address);
    rig.kafka.alter("policy-ledger", "retention.ms", "-1");
    rig.configure_probe(&format!("dead_letter.retention = '20d'\n{ONE_HOP}"));
    rig.produce_values(["odd"]);
    rig.catch_up();
    let days = |suffix| rig.kafka.setting(&rig.topic(suffix), "retention.ms").parse::<i64>().unwrap() / 86_400_000;
    assert_eq!(["DLT", "DLT.audit", "DLT.overflow", "checkpoints"].map(days), [20, 20, 21, 27]);
    assert_has(&findings(&rig, "retention").concat(), &["less than its source does"]);
}

#[test]
fn a_broker_that_refuses_the_compression_gets_the_setting_named() {
    let (mock, rig) = on_mock("no-lz4");
    ["nixie", "checkpoints"].into_iter().for_each(|suffix| mock.create_topic(&rig.topic(suffix), 1, 1).unwrap());
    rig.produce_values(["fail x"]);
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE;
    mock.request_errors(RDKafkaApiKey::Produce, &[refusal; 1000]);
    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("compression.type"), &["lz4", "[kafka.properties]"]);
    mock.clear_request_errors(RDKafkaApiKey::Produce);
    rig.wait_for_no_lag();
    assert_eq!(rig.expect("DLT", 1).len(), 1);
}
