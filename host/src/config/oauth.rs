//! `[routes.NAME.processor.oauth]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::HttpOrigin;
use crate::oauth::{ClientCredentials, SentAs};

// Not `Debug`: it holds a secret.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: String,
    pub client_id: String,
    /// Give this or `client_secret_file`.
    pub client_secret: Option<String>,
    /// A file with the secret, which is read again when it changes.
    pub client_secret_file: Option<PathBuf>,
    /// How the id and the secret are sent. Default: "basic".
    #[serde(default)]
    pub client_auth: ClientAuth,
    /// Scopes, with spaces between them.
    pub scope: Option<String>,
    /// Further fields of the token request, such as `audience`.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    /// The one origin that gets the token. Default: the only one in `allow_http`.
    pub origin: Option<HttpOrigin>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

impl OAuth {
    pub fn token_origin(&self) -> Option<HttpOrigin> {
        HttpOrigin::of(&self.token_url.parse().ok()?)
    }

    pub fn credentials(&self) -> Result<ClientCredentials> {
        let scope = self.scope.iter().map(|scope| ("scope".into(), scope.clone()));
        Ok(ClientCredentials {
            token_url: self.token_url.parse()?,
            client_id: self.client_id.clone(),
            secret: self.secret()?,
            sent_as: if self.client_auth == ClientAuth::Body { SentAs::Body } else { SentAs::Basic },
            parameters: self.parameters.clone().into_iter().chain(scope).collect(),
            unavailable_fix: "check `oauth.token_url`, and that the server runs",
            refused_fix: "correct `client_id`, the secret or `scope` under `oauth`, or try the other `client_auth`",
        })
    }

    /// An editor may have put a byte order mark before a file's secret, and a line break after it.
    fn secret(&self) -> Result<String> {
        let Some(path) = &self.client_secret_file else { return Ok(self.client_secret.clone().unwrap_or_default()) };
        let text = std::fs::read_to_string(path).map_err(|error| {
            anyhow!(
                "cannot read `oauth.client_secret_file` {}: {error}; name a UTF-8 file with the secret",
                path.display()
            )
        })?;
        let secret = text.trim_start_matches('\u{feff}').trim();
        ensure!(!secret.is_empty(), "`oauth.client_secret_file` {} is empty; write the secret into it", path.display());
        Ok(secret.into())
    }
}
