//! `[registry]`.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use hyper::HeaderMap;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::OAuth;

/// This is the value of `--registry`, which every command takes.
pub static REGISTRY_URL: OnceLock<String> = OnceLock::new();

// Not `Debug`: it holds secrets.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistryConfig {
    /// The address of a Schema Registry with Confluent's API.
    pub url: String,
    /// The user or API key, for Basic sign-in.
    pub username: Option<String>,
    pub password: Option<String>,
    /// Sign-in with OAuth client credentials.
    pub oauth: Option<OAuth>,
    /// Further headers of each request, such as `target-sr-cluster`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A PEM file with a private CA, which is trusted besides the system's.
    pub ca: Option<PathBuf>,
}

impl RegistryConfig {
    /// The error does not repeat the URL, which may hold a password.
    pub fn parsed_url(&self) -> Result<Url> {
        let url = Url::parse(&self.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.context("`registry.url` or --registry is no URL; write one like https://registry.example:8081")
    }

    pub fn parsed_headers(&self) -> Result<HeaderMap> {
        let headers = HeaderMap::try_from(&HashMap::<_, _>::from_iter(self.headers.clone())).ok();
        headers.context("`registry.headers`: one cannot be sent in HTTP; remove its line breaks, or spaces in its name")
    }

    pub(super) fn resolve(&mut self, folder: &Path) {
        let secret = self.oauth.as_mut().and_then(|oauth| oauth.client_secret_file.as_mut());
        [self.ca.as_mut(), secret].into_iter().flatten().for_each(|file| *file = folder.join(&file));
    }

    pub(super) fn check(&self) -> Result<()> {
        let ways = [!self.parsed_url()?.username().is_empty(), self.username.is_some(), self.oauth.is_some()];
        self.parsed_headers()?;
        ensure!(
            ways.into_iter().filter(|is_used| *is_used).count() <= 1,
            "`registry`: it has two ways to sign in; keep one of `username`, `oauth` and a user in `url`"
        );
        ensure!(
            self.password.is_none() || self.username.is_some(),
            "`registry.password`: it has no user; add `username`"
        );
        let Some(oauth) = &self.oauth else { return Ok(()) };
        ensure!(oauth.origin.is_none(), "`registry.oauth.origin`: the token goes only to the registry; remove it");
        super::checks::check_credentials(oauth).map_err(|(key, problem)| anyhow::anyhow!("`registry.{key}`: {problem}"))
    }
}
