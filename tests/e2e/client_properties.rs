//! The `client.properties` that users have for Kafka's own tools.

use nixie_tests::{Issuer, ManagedBroker, Rig, SecuredBroker};

use crate::*;

const PASSWORD: &str = SecuredBroker::PASSWORD;

/// Its folder has the broker's keys, also as Java's stores. It has no config.
fn with_stores(name: &str) -> Rig {
    let cluster = SecuredBroker::shared();
    let rig = Rig::bare(&cluster.broker.address, name);
    rig.kafka.create(name, 1, &[]);
    rig.produce_values(["a letter"]);
    for file in ["ca.pem", "client.pem", "client.key"] {
        std::fs::copy(cluster.file(file), rig.path(file)).unwrap();
    }
    let trust = format!("keytool -importcert -noprompt -file ca.pem -storepass {PASSWORD}");
    let script = format!(
        "{trust} -keystore trust.p12 -storetype PKCS12 && {trust} -keystore trust.jks -storetype JKS &&
         openssl pkcs12 -export -in client.pem -inkey client.key -passin pass:{PASSWORD} -passout pass:{PASSWORD} -out keys.p12 &&
         cat client.key client.pem > both.pem"
    );
    rig.spawn_script(&script).wait().expect_status(0);
    rig
}

#[test]
fn a_command_signs_in_with_each_kind_of_store_and_with_jaas() {
    let (cluster, rig) = (SecuredBroker::shared(), with_stores("java-stores"));
    let grant = "--allow-principal=User:CN=client --allow-principal=User:scram --operation=Read \
                 --resource-pattern-type=prefixed --topic=java-stores --group=java-stores";
    cluster.add_acls(words(grant).into_iter().map(String::from));
    let inline = |file| std::fs::read_to_string(rig.path(file)).unwrap().trim().replace('\n', " \\\n    ");
    let mutual =
        format!("bootstrap.servers={}\nsecurity.protocol=SSL\nssl.key.password={PASSWORD}", cluster.mutual_address);
    let trust = format!("ssl.truststore.location=trust.p12\nssl.truststore.password={PASSWORD}");
    let list = |properties: &str, status| {
        rig.write("client.properties", format!("\u{feff}{properties}\nacks=1\n").replace('\n', "\r\n"));
        rig.run(&words("dlt list --topic java-stores --json --command-config client.properties"), status)
    };
    for properties in [
        format!("{mutual}\n{trust}\nssl.keystore.location=keys.p12\nssl.keystore.password={PASSWORD}"),
        format!(
            "{mutual}\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem
             ssl.keystore.type=PEM\nssl.keystore.location=both.pem"
        ),
        format!(
            "{mutual}\nssl.truststore.type=PEM\nssl.truststore.certificates={}\nssl.keystore.type=PEM
             ssl.keystore.key={}\nssl.keystore.certificate.chain={}",
            inline("ca.pem"),
            inline("client.key"),
            inline("client.pem")
        ),
        format!(
            "bootstrap.servers={}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n{trust}
             sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
               username=\"scram\" password=\"{PASSWORD}\";",
            cluster.sasl_address
        ),
    ] {
        assert_eq!(list(&properties, 0).json_lines().len(), 1, "{properties}");
    }
    for (properties, cause) in [
        (trust.replace("p12", "jks"), "keytool -importkeystore -srckeystore trust.jks"),
        (trust.replace(PASSWORD, "wrong"), "correct its password"),
        (trust.replace("trust.p12", "ca.pem"), "set the store's `type` to PEM"),
        (trust.replace("trust.p12", "none.p12"), "cannot read `ssl.truststore.location` none.p12"),
    ] {
        assert_has(&list(&format!("{mutual}\n{properties}"), 2).stderr, &["client.properties", cause]);
    }
}

#[test]
fn a_config_takes_its_brokers_and_its_oauth_from_the_file() {
    let (cluster, issuer) = (ManagedBroker::shared(), Issuer::start(300));
    let rig = Rig::bare(&cluster.broker.address, "java-oauth");
    rig.kafka.create("java-oauth", 1, &[]);
    rig.produce_values(["{}"]);
    let package = "org.apache.kafka.common.security.oauthbearer";
    let properties = format!(
        "bootstrap.servers={}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER
         sasl.oauthbearer.token.endpoint.url={}
         sasl.login.callback.handler.class={package}.OAuthBearerLoginCallbackHandler
         sasl.jaas.config={package}.OAuthBearerLoginModule required clientId='nixie' clientSecret='{}' scope='kafka';",
        cluster.oauth_address,
        issuer.url,
        Issuer::SECRET
    );
    rig.write("client.properties", properties);
    let route = "[routes.java-oauth]\ntopics = ['java-oauth']\nprocessor.plugin = 'builtin:json'";
    rig.write("nixie.toml", route);
    assert_has(&rig.run(&["check"], 2).stderr, &["`kafka.brokers` is missing"]);
    rig.run(&words("check --command-config client.properties"), 0);
    rig.write("nixie.toml", format!("kafka.properties_file = 'client.properties'\n{route}"));
    rig.catch_up();
    assert_eq!((rig.commits(), issuer.issued()), (vec![1], 2));
}
