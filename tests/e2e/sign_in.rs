//! The host signs in for a plugin: OAuth client credentials, and a client certificate.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use nixie_tests::{RawService, Record, Rig, Service, Tls, http_response, wait_until};

use crate::*;

const SECRET: &str = "s3cret+/:";
const ENCODED_SECRET: &str = "s3cret%2B%2F%3A";

struct Issuer {
    /// The secret is form-encoded here, as it is sent.
    secret: &'static str,
    is_down: bool,
    lifetime: &'static str,
    issued: usize,
    /// The service refuses the tokens below this number.
    first_valid: usize,
}

/// A token endpoint, and a service that takes its tokens.
struct Servers {
    issuer: Arc<Mutex<Issuer>>,
    tokens: RawService,
    service: RawService,
}

impl Servers {
    fn start(lifetime: &'static str) -> Self {
        let issuer = Arc::new(Mutex::new(Issuer {
            secret: ENCODED_SECRET,
            is_down: false,
            lifetime,
            issued: 0,
            first_valid: 1,
        }));
        let (for_tokens, for_service) = (issuer.clone(), issuer.clone());
        let tokens = RawService::start(move |request| {
            let mut issuer = for_tokens.lock().unwrap();
            let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("nixie:{}", issuer.secret)));
            let in_body = request.body.ends_with(&format!("&client_id=nixie&client_secret={}", issuer.secret));
            if issuer.is_down {
                return http_response(503, "", "");
            } else if request.header("authorization") != basic && !in_body {
                return http_response(
                    401,
                    "",
                    format!(r#"{{"error": "invalid_client", "error_description": "not {SECRET} {ENCODED_SECRET}"}}"#),
                );
            }
            issuer.issued += 1;
            http_response(
                200,
                "",
                format!(r#"{{"access_token": "token-{}", "expires_in": {}}}"#, issuer.issued, issuer.lifetime),
            )
        });
        let service = RawService::start(move |request| {
            let number =
                request.header("authorization").strip_prefix("Bearer token-").map(|number| number.parse().unwrap());
            http_response(if number >= Some(for_service.lock().unwrap().first_valid) { 200 } else { 401 }, "", "")
        });
        Self { issuer, tokens, service }
    }

    fn oauth(&self, more: &str) -> String {
        format!("processor.oauth = {{ token_url = '{}/token', client_id = 'nixie', {more} }}\n", self.tokens.origin)
    }

    fn configure(&self, rig: &Rig, more: &str) {
        rig.configure(&(Service::processor(&self.service.origin) + &self.oauth(more)));
    }

    fn issuer(&self) -> std::sync::MutexGuard<'_, Issuer> {
        self.issuer.lock().unwrap()
    }
}

#[test]
fn all_calls_share_one_token_which_is_renewed_once_after_a_401() {
    let (rig, servers) = (Rig::new("oauth", 1), Servers::start("3600"));
    servers.configure(&rig, &format!("client_secret = '{SECRET}', scope = 'a b', parameters.audience = 'loans'"));
    rig.produce(numbered(300, 300));
    let nixie = rig.start();
    rig.wait_for_no_lag();
    assert_eq!(servers.issuer().issued, 1);
    assert_eq!(servers.tokens.requests()[0].body, "grant_type=client_credentials&audience=loans&scope=a+b");

    servers.issuer().first_valid = 2;
    rig.produce(numbered(300, 300));
    rig.wait_for_no_lag();
    assert_eq!(servers.issuer().issued, 2);
    assert!(servers.service.requests().iter().all(|request| request.header("nixie-attempt") == "1"));
    let log = nixie.stop().stderr;
    assert!(!log.contains("token-") && !log.contains("s3cret") && !log.contains("breaker"), "{log}");
}

#[test]
fn a_token_is_renewed_before_it_expires_and_serves_while_the_endpoint_is_down() {
    let (rig, servers) = (Rig::new("oauth-early", 1), Servers::start(r#""10""#));
    let lines = servers.oauth(&format!("client_secret = '{SECRET}', client_auth = 'body'")) + "rate_limit = 20";
    rig.configure(&(Service::processor(&servers.service.origin) + &lines));
    rig.produce(numbered(2000, 2000));
    let mut nixie = rig.start();
    wait_until("a token", || servers.issuer().issued == 1);
    servers.issuer().is_down = true;
    nixie.wait_for_log("no OAuth token");
    let calls = servers.service.requests().len();
    wait_until("more calls with the old token", || servers.service.requests().len() > calls);
    servers.issuer().is_down = false;
    wait_until("the new token", || {
        servers.service.requests().last().unwrap().header("authorization") == "Bearer token-2"
    });
}

#[test]
fn a_token_endpoint_that_is_down_or_refuses_is_an_outage_and_a_rotated_secret_ends_it() {
    let (rig, servers) = (Rig::new("oauth-outage", 1), Servers::start("3600"));
    rig.write("secret", format!("\u{feff}{SECRET}\r\n"));
    servers.configure(&rig, "client_secret_file = 'secret'");
    servers.issuer().is_down = true;
    assert_has(&findings(&rig, "oauth-unavailable")[0], &["answers 503", "check `oauth.token_url`"]);
    rig.produce(numbered(100, 100));
    let mut nixie = rig.start();
    assert_has(&nixie.wait_for_log("breaker is open"), &["http.oauth"]);

    servers.issuer().secret = "rotated";
    servers.issuer().is_down = false;
    nixie.wait_for_metric("nixie_failures_total", &[("error_type", "http.oauth"), ("class", "systemic")], |count| {
        count > 0.0
    });
    let refused = rig.run(&["check"], 1);
    assert_has(&refused.stdout, &["refuses the credentials (401 invalid_client: not … …)", "correct `client_id`"]);
    assert!(servers.service.requests().is_empty());

    rig.write("secret", "rotated\n");
    wait_until("every record", || servers.service.requests().len() == 100);
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 0);
    assert_no_rebalance(&nixie.stop().stderr);
}

#[test]
fn a_token_that_the_service_quotes_reaches_no_dead_letter() {
    let (rig, servers) = (Rig::new("oauth-quoted", 1), Servers::start("3600"));
    let service =
        RawService::start(|request| http_response(422, "", format!("bad {}", request.header("authorization"))));
    rig.configure(&(Service::processor(&service.origin) + &servers.oauth(&format!("client_secret = '{SECRET}'"))));
    rig.produce_values(["1"]);
    rig.catch_up();
    assert_eq!(rig.expect("DLT", 1)[0].header("kafka_dlt-exception-message"), "bad Bearer *******");
}

#[test]
fn a_secret_is_rotated_while_the_plugins_other_changes_wait_for_a_restart() {
    let (rig, servers) = (Rig::new("oauth-waiting", 1), Servers::start("3600"));
    servers.configure(&rig, "client_secret = 'old'");
    rig.produce(numbered(10, 10));
    let mut nixie = rig.start();
    nixie.wait_for_log("no OAuth token");
    let oauth = servers.oauth(&format!("client_secret = '{SECRET}'"));
    let output = "processor.settings.output = 'out'\noutputs.out = '{name}.out'\n";
    rig.configure(&(Service::processor(&servers.service.origin) + &oauth + output));
    let waiting = nixie.wait_for_log("need a restart");
    assert!(waiting.contains("processor.settings.output") && !waiting.contains("client_secret"), "{waiting}");
    wait_until("every record", || servers.service.requests().len() == 10);
}

#[test]
fn a_typescript_plugin_gets_the_token_only_for_its_origin() {
    let (rig, servers) = (offline("oauth-origins"), Servers::start("3600"));
    let other = RawService::start(|_| http_response(200, "", ""));
    rig.write("plugin.wasm", bytes("fetching"));
    let (own, other_origin) = (&servers.service.origin, &other.origin);
    let configure = |more: &str| {
        let oauth = servers.oauth(&format!("client_secret = '{SECRET}'{more}"));
        rig.configure(&format!(
            "processor.plugin = 'plugin.wasm'\nprocessor.allow_http = ['{own}', '{other_origin}']\n{oauth}"
        ));
    };
    configure("");
    assert_has(&rig.run(&["check"], 2).stderr, &["processor.oauth.origin", "one origin only"]);
    configure(&format!(", origin = '{own}'"));
    let call = |origin: &str| {
        let command = format!(
            r#"plugin try plugin.wasm --raw --json --route oauth-origins --allow-http --settings {{"url":"{origin}/"}}"#
        );
        rig.run_on("1", &words(&command), 0).json_lines().remove(0)
    };
    assert_eq!([&call(own)["outcome"], &call(other_origin)["outcome"]], ["processed"; 2]);
    assert_eq!(other.requests()[0].header("authorization"), "");
    servers.issuer().is_down = true;
    let failed = call(own);
    assert_eq!([&failed["error_type"], &failed["class"]], ["http.oauth", "transient"]);
}

#[test]
fn a_client_certificate_is_presented_and_a_rotated_one_is_taken() {
    let rig = Rig::new("mutual-tls", 1);
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    for (name, flags) in
        [("ca", ""), ("server", "-addext subjectAltName=IP:127.0.0.1"), ("client", ""), ("new", signed)]
    {
        make_certificate(&rig, name, flags);
    }
    let tls = Tls { client_ca: Some(rig.path("ca.pem")), ..server_tls(&rig, "server") };
    let service = RawService::start_with(Some(tls), |_| http_response(200, "", ""));
    let configure = |certificate: &str, key: &str| {
        let files = format!(
            "processor.http_ca = 'server.pem'\nprocessor.http_cert = '{certificate}'\nprocessor.http_key = '{key}'"
        );
        rig.configure(&(Service::processor(&service.origin) + &files));
    };
    for (certificate, key, cause) in [
        ("none.pem", "client.key", "cannot read `http_cert`"),
        ("client.key", "client.key", "gives no certificate"),
        ("client.pem", "client.pem", "has no private key"),
        ("client.pem", "new.key", "name the key that the certificate was made for"),
    ] {
        configure(certificate, key);
        assert_has(&rig.run(&["check"], 2).stderr, &[cause]);
    }

    configure("client.pem", "client.key");
    rig.produce((0..30).map(|key| Record::keyed(key.to_string(), "1")));
    let mut nixie = rig.start();
    nixie.wait_for_log("breaker is open");
    std::fs::rename(rig.path("new.pem"), rig.path("client.pem")).unwrap();
    nixie.wait_for_log("the old one stays");
    std::fs::rename(rig.path("new.key"), rig.path("client.key")).unwrap();
    wait_until("every record", || service.requests().len() == 30);
    assert_eq!(rig.kafka.count(&rig.topic("DLT")), 0);
}
