//! Tokens by OIDC client credentials, under the properties of librdkafka, whose own code for this needs curl.

use std::ffi::CString;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::Uri;
use reqwest::Certificate;

use super::{Properties, http};
use crate::http_client;
use crate::kafka::raw::BearerToken;
use crate::oauth::{AccessToken, ClientCredentials, SentAs, TokenError};
use crate::record::Millis;

pub struct Oidc {
    credentials: ClientCredentials,
    extensions: Vec<CString>,
    authorities: Vec<Certificate>,
}

impl Oidc {
    pub fn take_from(properties: &mut Properties) -> Result<Self> {
        let authorities = take_authorities(properties)?;
        let mut take = |name| properties.remove(&format!("sasl.oauthbearer.{name}")).filter(|it| !it.is_empty());
        for (name, only) in [("method", "oidc"), ("grant.type", "client_credentials")] {
            let is_known = take(name).is_none_or(|value| value.eq_ignore_ascii_case(only));
            ensure!(is_known, "the property `sasl.oauthbearer.{name}` can only be `{only}`; correct or remove it");
        }
        let extensions = take("extensions").map_or(Ok(Vec::new()), |text| extensions(&text))?;
        let parameters =
            ["scope", "audience"].into_iter().filter_map(|name| Some((name.into(), take(name)?))).collect();
        let is_encoded = take("header.urlencode").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let mut require = |name| {
            take(name).with_context(|| format!("OAUTHBEARER needs the property `sasl.oauthbearer.{name}`; add it"))
        };
        let token_url = require("token.endpoint.url")?.parse::<Uri>().ok();
        let token_url = token_url.filter(|url| matches!(url.scheme_str(), Some("http" | "https"))).context(
            "the property `sasl.oauthbearer.token.endpoint.url` is no URL; write it like https://login.example/token",
        )?;
        let credentials = ClientCredentials {
            token_url,
            client_id: require("client.id")?,
            secret: require("client.secret")?,
            sent_as: if is_encoded { SentAs::Basic } else { SentAs::UnencodedBasic },
            parameters,
            unavailable_fix: "check `sasl.oauthbearer.token.endpoint.url`, and that the server runs",
            refused_fix: "correct `sasl.oauthbearer.client.id`, its `client.secret` or its `scope`",
        };
        Ok(Self { credentials, extensions, authorities })
    }

    pub fn client_id(&self) -> &str {
        &self.credentials.client_id
    }

    pub async fn token(&self, now: Millis) -> Result<BearerToken, TokenError> {
        let response = http::send(self.credentials.request(), &self.authorities).await;
        let response = response.map_err(|error| self.credentials.unreachable(error.root_cause()))?;
        let AccessToken { text, lifetime } = self.credentials.read_answer(response.status(), response.body())?;
        Ok(BearerToken {
            expires_at: (now + lifetime.as_millis() as Millis).min(expiry_of_jwt(&text).unwrap_or(Millis::MAX)),
            text: CString::new(text).unwrap_or_default(),
            principal: CString::new(self.client_id()).unwrap_or_default(),
            extensions: self.extensions.clone(),
        })
    }
}

/// The broker goes by this claim, and a server that caches tokens may overstate `expires_in`.
fn expiry_of_jwt(token: &str) -> Option<Millis> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Some((serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()? * 1000.0) as Millis)
}

/// RFC 7628 allows only letters in a name.
fn extensions(text: &str) -> Result<Vec<CString>> {
    let mut parts = Vec::new();
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let is_valid = |(name, value): &(&str, &str)| {
            !["", "auth"].contains(name)
                && name.bytes().all(|byte| byte.is_ascii_alphabetic())
                && value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
        };
        let (name, value) = pair.trim().split_once('=').filter(is_valid).context(
            "the property `sasl.oauthbearer.extensions` is malformed; write it like logicalCluster=a,identityPoolId=b",
        )?;
        parts.extend([CString::new(name)?, CString::new(value)?]);
    }
    Ok(parts)
}

/// These are trusted for the token endpoint, besides the system's.
fn take_authorities(properties: &mut Properties) -> Result<Vec<Certificate>> {
    let pem = match (properties.remove("https.ca.location"), properties.remove("https.ca.pem")) {
        (_, Some(pem)) => pem,
        (Some(path), _) if path != "probe" => std::fs::read_to_string(&path)
            .map_err(|error| anyhow!("cannot read `https.ca.location` {path}: {error}; name a PEM file"))?,
        _ => return Ok(Vec::new()),
    };
    http_client::certificates(&pem).context("the property `https.ca.*` gives no certificate; name a PEM file")
}

#[test]
fn only_a_jwt_tells_its_own_expiry() {
    let jwt = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1700000000}"#));
    assert_eq!([&*jwt, "e30.e30.c2ln", "opaque"].map(expiry_of_jwt), [Some(1_700_000_000_000), None, None]);
}
