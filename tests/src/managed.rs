//! A real broker as a managed service runs it: behind OAuth, and with a policy for new topics.

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use crate::java::QUICK_START;
use crate::{Broker, JavaProgram, RawService, free_addresses, http_response, jars};

/// Its plain listener is for the tests.
pub struct ManagedBroker {
    pub broker: Broker,
    /// Kafka's own validator checks each token here, and ends a session when its token expires.
    pub oauth_address: String,
    /// It takes any token, and prints it to the broker's log.
    pub printing_address: String,
    keys: TempDir,
    _jwks: RawService,
    _classes: JavaProgram,
}

/// A token endpoint for the client `nixie`, whose tokens the broker takes.
pub struct Issuer {
    pub url: String,
    pub is_down: Arc<AtomicBool>,
    issued: Arc<AtomicUsize>,
    _service: RawService,
}

impl ManagedBroker {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<ManagedBroker> = LazyLock::new(ManagedBroker::start);
        &SHARED
    }

    fn start() -> Self {
        let keys = TempDir::new().unwrap();
        openssl(&keys, &["genrsa", "-out", "key.pem", "2048"]);
        let modulus = String::from_utf8(openssl(&keys, &["rsa", "-in", "key.pem", "-noout", "-modulus"])).unwrap();
        let modulus =
            BASE64_URL_SAFE_NO_PAD.encode(hex::decode(modulus.trim().trim_start_matches("Modulus=")).unwrap());
        let set =
            json!({ "keys": [{ "kty": "RSA", "kid": "1", "use": "sig", "alg": "RS256", "n": modulus, "e": "AQAB" }] });
        let jwks = RawService::start(move |_| http_response(200, "Connection: close\r\n", set.to_string()));

        let [oauth_address, printing_address] = free_addresses();
        let package = "org.apache.kafka.common.security.oauthbearer";
        let listener = |name: &str, handler: &str| {
            format!(
                "listener.name.{name}.sasl.enabled.mechanisms=OAUTHBEARER
                 listener.name.{name}.oauthbearer.sasl.jaas.config={package}.OAuthBearerLoginModule required;
                 listener.name.{name}.oauthbearer.sasl.server.callback.handler.class={handler}"
            )
        };
        let properties = format!(
            "listeners={{listeners}},OAUTH://{oauth_address},PRINTING://{printing_address}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OAUTH:SASL_PLAINTEXT,PRINTING:SASL_PLAINTEXT
             {}\n{}
             sasl.oauthbearer.jwks.endpoint.url={}/keys
             sasl.oauthbearer.expected.audience=kafka\nsasl.oauthbearer.expected.issuer=test
             sasl.oauthbearer.clock.skew.seconds=0\nconnections.max.reauth.ms=60000
             create.topic.policy.class.name=TopicPolicy",
            listener("oauth", &format!("{package}.OAuthBearerValidatorCallbackHandler")),
            listener("printing", "TokenPrinter"),
            jwks.origin
        );
        let classes = JavaProgram::compile("managed", &jars("KAFKA"));
        let allowed = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}/keys", jwks.origin);
        let flags = [&QUICK_START[..], &[&allowed, "-cp", &classes.class_path]].concat();
        let broker = Broker::with_jvm(&flags, &properties, &[]);
        Self { broker, oauth_address, printing_address, keys, _jwks: jwks, _classes: classes }
    }

    fn sign(&self, audience: &str, lifetime_seconds: u64) -> String {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let claims =
            json!({ "iss": "test", "aud": audience, "sub": "nixie", "iat": now, "exp": now + lifetime_seconds + 1 });
        let parts = [json!({ "alg": "RS256", "kid": "1" }), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, &signed).unwrap();
        let signature = openssl(&self.keys, &["dgst", "-sha256", "-sign", "key.pem", file.path().to_str().unwrap()]);
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}

impl Issuer {
    pub const SECRET: &str = "s3cret~+";

    /// A token's audience is the request's scope.
    pub fn start(lifetime_seconds: u64) -> Self {
        let (is_down, issued) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let (broker, down, count) = (ManagedBroker::shared(), is_down.clone(), issued.clone());
        let service = RawService::start(move |request| {
            if down.load(Relaxed) {
                return http_response(503, "", "");
            }
            if request.header("authorization")
                != format!("Basic {}", BASE64_STANDARD.encode(format!("nixie:{}", Self::SECRET)))
            {
                return http_response(401, "", r#"{"error": "invalid_client"}"#);
            }
            let token = broker
                .sign(request.body.strip_prefix("grant_type=client_credentials&scope=").unwrap(), lifetime_seconds);
            count.fetch_add(1, Relaxed);
            http_response(200, "", json!({ "access_token": token, "expires_in": lifetime_seconds }).to_string())
        });
        Self { url: format!("{}/token", service.origin), is_down, issued, _service: service }
    }

    pub fn issued(&self) -> usize {
        self.issued.load(Relaxed)
    }
}

fn openssl(folder: &TempDir, arguments: &[&str]) -> Vec<u8> {
    let ended = Command::new("openssl").current_dir(folder).args(arguments).output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
    ended.stdout
}
