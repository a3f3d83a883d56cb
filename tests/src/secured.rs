//! A real broker behind TLS from a private authority, with client certificates, SASL and the authorizer.

use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::{Broker, free_addresses};

/// Its plain listener is for the tests, who may do anything.
pub struct SecuredBroker {
    pub broker: Broker,
    /// It takes the user `scram` by either SCRAM mechanism, and `plain-0` and so on by PLAIN.
    pub sasl_address: String,
    /// It takes the certificate `client.pem`, as the user `CN=client`.
    pub mutual_address: String,
    keys: TempDir,
}

impl SecuredBroker {
    /// This is the password of every user, and of `client.key`.
    pub const PASSWORD: &str = "007-secret";
    pub const PLAIN_USERS: usize = 12;

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<SecuredBroker> = LazyLock::new(SecuredBroker::start);
        &SHARED
    }

    /// `ca.pem`, `stranger.pem` of another authority, `client.pem` or `client.key`.
    pub fn file(&self, name: &str) -> String {
        self.keys.path().join(name).display().to_string()
    }

    /// The flags are those of Kafka's `kafka-acls`.
    pub fn add_acls(&self, flags: impl IntoIterator<Item = String>) {
        let flags = Vec::from_iter(flags.into_iter().chain(["--add".into()]));
        self.broker.tool("AclCommand", &Vec::from_iter(flags.iter().map(String::as_str)), "");
    }

    fn start() -> Self {
        let keys = certificates();
        let [sasl_address, mutual_address] = free_addresses();
        let password = Self::PASSWORD;
        let folder = keys.path().display();
        let security = "org.apache.kafka.common.security";
        let users = String::from_iter((0..Self::PLAIN_USERS).map(|at| format!(" user_plain-{at}=\"{password}\"")));
        let properties = format!(
            "listeners={{listeners}},SASL_SSL://{sasl_address},SSL://{mutual_address}
             ssl.keystore.type=PEM\nssl.keystore.location={folder}/broker.both
             ssl.truststore.type=PEM\nssl.truststore.location={folder}/ca.pem
             listener.name.ssl.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
             listener.name.sasl_ssl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required{users};
             listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
             listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS"
        );
        let scram = [256, 512].map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name=scram,password={password}]"));
        Self { broker: Broker::start(&properties, &[&scram[0], &scram[1]]), sasl_address, mutual_address, keys }
    }
}

fn certificates() -> TempDir {
    let keys = TempDir::new().unwrap();
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    for (name, flags) in [
        ("ca", "-nodes".into()),
        ("stranger", "-nodes".into()),
        ("broker", format!("-nodes {signed} -addext subjectAltName=IP:127.0.0.1")),
        ("client", format!("-passout pass:{} {signed}", SecuredBroker::PASSWORD)),
    ] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -out {name}.pem -keyout {name}.key {flags}"
        );
        let made = Command::new("openssl").current_dir(&keys).args(arguments.split(' ')).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let both = ["broker.key", "broker.pem"].map(|file| std::fs::read(keys.path().join(file)).unwrap());
    std::fs::write(keys.path().join("broker.both"), both.concat()).unwrap();
    keys
}
