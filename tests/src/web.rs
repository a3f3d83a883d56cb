//! GET, for the tests' own servers.

use std::sync::LazyLock;

use reqwest::Url;
use reqwest::blocking::Client;

pub fn client() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        #[allow(deprecated, reason = "it is the one that the host is built with")]
        rustls::crypto::ring::default_provider().install_default().unwrap();
        Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
    });
    &CLIENT
}

/// The status and the body, or `None` if nothing listens.
pub fn get(address: &str, path: &str, query: &[(&str, &str)]) -> Option<(u16, String)> {
    let response =
        client().get(Url::parse_with_params(&format!("http://{address}{path}"), query).unwrap()).send().ok()?;
    Some((response.status().as_u16(), response.text().ok()?))
}

#[track_caller]
pub fn get_json(address: &str, path: &str, query: &[(&str, &str)]) -> serde_json::Value {
    let (_, body) = get(address, path, query).expect("the server answers");
    serde_json::from_str(&body).expect(&body)
}
