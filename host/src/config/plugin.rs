//! `[routes.NAME.processor]` and `[routes.NAME.classifier]`.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::OAuth;
use super::values::{ConfigDuration, HttpOrigin, Size};
use crate::record::FinalAction;

pub type PluginSettings = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginConfig {
    /// `builtin:NAME`, or the path of a .wasm component.
    pub plugin: String,
    /// The settings reach the plugin as JSON.
    #[serde(default)]
    pub settings: PluginSettings,
    /// The origins that it may call.
    #[serde(default)]
    pub allow_http: Vec<HttpOrigin>,
    /// A PEM file of certificates to trust besides the system's.
    pub http_ca: Option<PathBuf>,
    /// A PEM file with a client certificate and its chain, for mutual TLS.
    pub http_cert: Option<PathBuf>,
    /// A PEM file with that certificate's key. Default: the file `http_cert`.
    pub http_key: Option<PathBuf>,
    /// nixie gets a token with these client credentials, and adds it to the plugin's requests.
    pub oauth: Option<OAuth>,
    /// The time limit for each call. Default: "5s".
    #[serde(default = "default_timeout")]
    pub timeout: ConfigDuration,
    /// The memory limit for each instance of the plugin. Default: "128MiB".
    #[serde(default = "default_memory")]
    pub memory: Size,
}

impl PluginConfig {
    pub fn builtin(&self) -> Option<&str> {
        self.plugin.strip_prefix("builtin:")
    }

    /// Lists the origins that the host connects to for this plugin.
    pub fn origins(&self) -> impl Iterator<Item = HttpOrigin> {
        self.allow_http.iter().cloned().chain(self.oauth.as_ref().and_then(OAuth::token_origin))
    }

    /// Lists the files that the plugin is loaded from: its component, its certificates and its secret.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let component = self.builtin().is_none().then(|| Path::new(&self.plugin));
        let secret = self.oauth.as_ref().and_then(|oauth| oauth.client_secret_file.as_deref());
        [component, self.http_ca.as_deref(), self.http_cert.as_deref(), self.http_key.as_deref(), secret]
            .into_iter()
            .flatten()
    }

    /// Makes its paths relative to the config's folder, and fixes the token's origin before any override of the grants.
    pub(super) fn resolve(&mut self, folder: &Path) {
        if self.builtin().is_none() {
            self.plugin = folder.join(&self.plugin).to_string_lossy().into_owned();
        }
        let mut secret = None;
        if let Some(oauth) = &mut self.oauth {
            if let [only] = &self.allow_http[..] {
                oauth.origin.get_or_insert_with(|| only.clone());
            }
            secret = oauth.client_secret_file.as_mut();
        }
        for file in
            [self.http_ca.as_mut(), self.http_cert.as_mut(), self.http_key.as_mut(), secret].into_iter().flatten()
        {
            *file = folder.join(&file);
        }
    }

    /// Lists one field of each table in a list among the settings.
    pub(super) fn in_rows(&self, list: &str, field: &'static str) -> impl Iterator<Item = &str> + use<'_> {
        let rows = self.settings.get(list).and_then(serde_json::Value::as_array).into_iter().flatten();
        rows.filter_map(move |row| row.get(field)?.as_str())
    }

    /// The outputs on which `builtin:rules` parks records.
    pub(super) fn rule_outputs(&self) -> impl Iterator<Item = &str> {
        let is_output = |name: &&str| FinalAction::from(name.to_string()).output().is_some();
        self.in_rows("rules", "destination").filter(|_| self.builtin() == Some("rules")).filter(is_output)
    }
}

fn default_timeout() -> ConfigDuration {
    ConfigDuration::seconds(5)
}

fn default_memory() -> Size {
    Size(128 << 20)
}
