//! Schema registries: a real one, and one that answers as a test says.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::java::QUICK_START;
use crate::server::Server;
use crate::{RawService, Tls, free_addresses, http_response, wait_until, web};

/// Apicurio, through its copy of Confluent's API.
pub struct Apicurio {
    pub url: String,
    _server: Server,
}

pub struct FakeRegistry {
    pub service: RawService,
    status: Arc<AtomicU16>,
}

impl Apicurio {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Apicurio> = LazyLock::new(Apicurio::start);
        &SHARED
    }

    fn start() -> Self {
        let jar = std::env::var("NIXIE_APICURIO").expect("tests/run sets it") + "/runner.jar";
        let [address] = free_addresses();
        let port = format!("-Dquarkus.http.port={}", address.split_once(':').unwrap().1);
        let command = [&["java"], &QUICK_START[..], &["-Dquarkus.http.host=127.0.0.1", &port, "-jar", &jar]].concat();
        let server = Server::start(Server::new_folder(), &command);
        wait_until("the registry", || {
            web::get(&address, "/health/ready", &[]).is_some_and(|(status, _)| status == 200)
        });
        Self { url: format!("http://{address}/apis/ccompat/v6"), _server: server }
    }
}

impl FakeRegistry {
    /// Each answer has its path. With an `authorization`, a request must have that header.
    pub fn start(tls: Option<Tls>, authorization: &str, answers: &[(&str, Value)]) -> Self {
        let answers =
            BTreeMap::from_iter(answers.iter().map(|(path, answer)| (format!("GET {path}"), answer.to_string())));
        let (status, authorization) = (Arc::new(AtomicU16::new(200)), authorization.to_owned());
        let given = status.clone();
        let service =
            RawService::start_with(tls, move |request| match (given.load(Relaxed), answers.get(&request.line)) {
                _ if request.header("authorization") != authorization => http_response(401, "", ""),
                (200, Some(answer)) => http_response(200, "", answer),
                (200, None) => http_response(404, "", json!({ "error_code": 40403 }).to_string()),
                (0, _) => Vec::new(),
                (status, _) => http_response(status, "", "<html>"),
            });
        Self { service, status }
    }

    /// Any status but 200 is the answer to everything, as from a gateway. With 0, the connection is cut.
    pub fn answer(&self, status: u16) {
        self.status.store(status, Relaxed);
    }
}

pub fn framed(schema_id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0][..], &schema_id.to_be_bytes(), payload].concat()
}
