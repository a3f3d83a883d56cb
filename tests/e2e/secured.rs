//! TLS with a private certificate, SCRAM, and exactly the ACLs that `nixie topics` lists.

use std::process::Command;

use nixie_tests::{Broker, Rig, free_addresses};

use crate::*;

const PASSWORD: &str = "007-secret";

#[test]
fn a_secured_cluster_serves_with_the_listed_acls() {
    let keys = tempfile::tempdir().unwrap();
    let [store, certificate] = ["broker.p12", "broker.pem"].map(|file| keys.path().join(file).display().to_string());
    let make = ["-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1"];
    for arguments in [&make[..], &["-exportcert", "-rfc", "-file", &certificate]] {
        let keytool = Command::new("keytool")
            .args(arguments)
            .args(["-keystore", &store, "-storepass", "changeit"])
            .output()
            .unwrap();
        assert!(keytool.status.success(), "{keytool:?}");
    }
    let [secure] = free_addresses();
    let properties = format!(
        "listeners={{listeners}},SASL_SSL://{secure}
         ssl.keystore.location={store}\nssl.keystore.password=changeit\nssl.keystore.type=PKCS12
         sasl.enabled.mechanisms=SCRAM-SHA-512
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
         listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS"
    );
    let broker =
        Broker::start(&properties, &["--add-scram", &format!("SCRAM-SHA-512=[name=nixie,password={PASSWORD}]")]);
    let mut rig = Rig::bare(&broker.address, "secured");
    ["secured", "secured.out"].into_iter().for_each(|topic| rig.kafka.create(topic, 1, &[]));
    rig.produce_values(["ok", "odd"]);
    rig.brokers = secure;
    let configure = |password| {
        rig.configure_probe(&format!(
            "retry.delays = ['10ms']\n[kafka.properties]\n'security.protocol' = 'SASL_SSL'\n'ssl.ca.location' = '{certificate}'
             'sasl.mechanism' = 'SCRAM-SHA-512'\n'sasl.username' = 'nixie'\n'sasl.password' = '{password}'"
        ));
    };

    configure("wrong-secret");
    let refusal = rig.spawn(&["run"]).wait().expect_status(1).stderr;
    assert!(refusal.contains("check the `sasl.*` properties") && !refusal.contains("wrong-secret"), "{refusal}");
    configure(PASSWORD);
    assert_has(&rig.spawn(&["run"]).wait().expect_status(1).stderr, &["`secured` may not be used", "nixie topics"]);

    let mut grants = std::collections::BTreeMap::<_, Vec<String>>::new();
    for needed in rig.spawn(&["topics", "--json"]).wait().expect_status(0).json_lines() {
        let operations: Vec<_> = needed["acls"]
            .as_array()
            .unwrap()
            .iter()
            .map(|acl| format!("--operation={}", acl.as_str().unwrap()))
            .collect();
        grants.entry(operations).or_default().push(format!(
            "--{}={}",
            needed["resource"].as_str().unwrap(),
            needed["name"].as_str().unwrap()
        ));
    }
    for (operations, resources) in &grants {
        let flags = ["--add", "--allow-principal=User:nixie"]
            .into_iter()
            .chain(operations.iter().chain(resources).map(String::as_str));
        broker.tool("AclCommand", &flags.collect::<Vec<_>>(), "");
    }
    let log = rig.catch_up().stderr;
    assert!(!log.contains(PASSWORD) && !log.contains("trouble"), "{log}");
    rig.expect("out", 1);
    assert_eq!(summary(&rig.expect("DLT", 1), &[ATTEMPTS]), ["odd: 2"]);
    rig.spawn(&["check"]).wait().expect_status(0);
}
