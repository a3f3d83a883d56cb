//! The registry's REST API, and signing in to it.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use hyper::header::{ACCEPT, HeaderMap};
use hyper::{Response, StatusCode};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Semaphore};

use super::schema::{Schema, Source};
use super::{DecodeError, Outage, SchemaId};
use crate::config::{OAuth, RegistryConfig};
use crate::http_client;

/// This is for one schema with all its references, and the sign-in.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LOOKUPS_AT_ONCE: usize = 8;
const MAX_RESPONSE_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 200;
const MAX_REFERENCE_BYTES: usize = 16 << 20;
const SCHEMA_NOT_FOUND: u32 = 40403;
/// The API's codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u32; 3] = [40401, 40402, SCHEMA_NOT_FOUND];
const CHECK_URL: &str = "check `registry.url`, and that the registry runs";

pub struct Client {
    http: reqwest::Client,
    url: Url,
    basic: Option<(String, Option<String>)>,
    oauth: Option<OAuth>,
    headers: HeaderMap,
    /// The token is kept with the time at which to renew it.
    token: Mutex<Option<(String, Instant)>>,
    lookups: Semaphore,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl Client {
    pub fn new(table: &RegistryConfig) -> Result<Self> {
        let mut authorities = Vec::new();
        if let Some(path) = &table.ca {
            let unusable = |cause| anyhow!("cannot use `registry.ca` {}: {cause}; name a PEM file", path.display());
            let pem = std::fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
            authorities = http_client::certificates(&pem).ok_or_else(|| unusable("it has no certificate".into()))?;
        }
        let url = table.parsed_url()?;
        let credentials = table.oauth.as_ref().map(OAuth::credentials).transpose().context("`registry`")?;
        let uses_tls =
            url.scheme() == "https" || credentials.is_some_and(|it| it.token_url.scheme_str() == Some("https"));
        // Requests are rare, and a kept connection may be dead by the next.
        let http = http_client::builder(uses_tls, &authorities).pool_idle_timeout(Duration::from_secs(1));
        Ok(Self {
            http: http.build()?,
            url,
            basic: table.username.clone().map(|name| (name, table.password.clone())),
            oauth: table.oauth.clone(),
            headers: table.parsed_headers()?,
            token: Mutex::default(),
            lookups: Semaphore::new(MAX_LOOKUPS_AT_ONCE),
        })
    }

    pub async fn schema(&self, id: SchemaId) -> Result<Arc<Schema>, DecodeError> {
        let (root, references) = self.within_limits(self.sources(id)).await?;
        let compile = move || Schema::compile(root.schema_type.as_deref().unwrap_or("AVRO"), &root.schema, &references);
        let compiled = tokio::task::spawn_blocking(compile).await.unwrap_or_else(|crash| Err(crash.into()));
        compiled.map(Arc::new).map_err(|cause| bad_schema(id, format_args!("{cause:#}")))
    }

    pub async fn versions(&self, id: SchemaId) -> Result<Vec<(String, i64)>, Outage> {
        #[derive(Deserialize)]
        struct Numbered {
            id: u32,
        }
        #[derive(Deserialize)]
        struct Version {
            subject: String,
            version: i64,
        }
        let look_up = async {
            let number = match id {
                SchemaId::Number(number) => Some(number),
                SchemaId::Guid(_) => {
                    let ids = self.get::<Vec<Numbered>>(&["schemas", "guids", &id.to_string(), "ids"]).await?;
                    ids.unwrap_or_default().first().map(|it| it.id)
                }
            };
            let Some(number) = number else { return Ok(Vec::new()) };
            let versions = self.get::<Vec<Version>>(&["schemas", "ids", &number.to_string(), "versions"]).await?;
            Ok(versions.into_iter().flatten().map(|it| (it.subject, it.version)).collect())
        };
        self.within_limits(look_up).await
    }

    async fn within_limits<T, E: From<Outage>>(&self, lookup: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let in_turn = async {
            let _permit = self.lookups.acquire().await;
            lookup.await
        };
        tokio::time::timeout(TIMEOUT, in_turn).await.map_err(|_| unavailable("does not answer in time"))?
    }

    /// Returns the schema, and all that it refers to, each after its own references.
    async fn sources(&self, id: SchemaId) -> Result<(Registered, Vec<Source>), DecodeError> {
        let by = if let SchemaId::Guid(_) = id { "guids" } else { "ids" };
        let unknown = || {
            DecodeError::Corrupt(format!(
                "the registry has no schema {id}; check that the producer uses the registry and the context of `registry.url`"
            ))
        };
        // A registry's ids are Java's ints, and it answers a larger one as a wrong address.
        if matches!(id, SchemaId::Number(number) if number > i32::MAX as u32) {
            return Err(unknown());
        }
        let root: Registered = self.get(&["schemas", by, &id.to_string()]).await?.ok_or_else(unknown)?;
        let (mut sources, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
        let mut open = vec![(String::new(), root)];
        while let Some((name, mut schema)) = open.pop() {
            let Some(Reference { name: next, subject, version }) = schema.references.as_mut().and_then(Vec::pop) else {
                if open.is_empty() {
                    return Ok((schema, sources));
                }
                sources.push(Source { name, text: schema.schema });
                continue;
            };
            open.push((name, schema));
            if seen.insert(next.clone()) {
                let missing =
                    || bad_schema(id, format_args!("it refers to `{subject}` version {version}, which is gone"));
                let found = self.get(&["subjects", &subject, "versions", &version.to_string()]).await?;
                let found: Registered = found.ok_or_else(missing)?;
                bytes += found.schema.len();
                open.push((next, found));
            }
            if seen.len() > MAX_REFERENCES || bytes > MAX_REFERENCE_BYTES {
                break;
            }
        }
        Err(bad_schema(id, format_args!("it has over {MAX_REFERENCES} references, or over 16 MiB of them")))
    }

    /// Returns `None` only if the registry itself says that there is no such thing. A gateway's 404 is an outage.
    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>, Outage> {
        #[derive(Deserialize)]
        struct Refusal {
            error_code: u32,
        }
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().extend(path);
        // Old records still need a version that has been deleted softly.
        url.set_query((path[0] == "subjects").then_some("deleted=true"));
        let mut response = self.signed_get(&url).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.token.lock().await.take().is_some() {
            response = self.signed_get(&url).await?;
        }
        let (status, body) = (response.status().as_u16(), response.body());
        let is_not_found = || serde_json::from_slice(body).is_ok_and(|it: Refusal| NOT_FOUND.contains(&it.error_code));
        let lasting = |outage| Outage { is_refusal: true, ..outage };
        match status {
            200 => {
                serde_json::from_slice(body).map(Some).map_err(|_| lasting(unavailable("answers with other content")))
            }
            404 if is_not_found() => Ok(None),
            401 | 403 => Err(Outage {
                is_refusal: true,
                problem: format!("the Schema Registry refuses the credentials ({status})"),
                fix: "correct `username` and `password`, or `oauth`, under `[registry]`, and let them read schemas",
            }),
            408 | 429 | 500.. => Err(unavailable(format_args!("answers {status}"))),
            _ => Err(lasting(unavailable(format_args!("answers {status}")))),
        }
    }

    async fn signed_get(&self, url: &Url) -> Result<Response<Bytes>, Outage> {
        let accept = "application/vnd.schemaregistry.v1+json, application/json";
        let mut request = self.http.get(url.clone()).header(ACCEPT, accept).headers(self.headers.clone());
        if let Some((name, password)) = &self.basic {
            request = request.basic_auth(name, password.as_ref());
        }
        if let Some(oauth) = &self.oauth {
            request = request.bearer_auth(self.token(oauth).await?);
        }
        let response = self.send(request.build()).await;
        response.map_err(|error| unavailable(format_args!("cannot be reached: {}", error.root_cause())))
    }

    async fn token(&self, oauth: &OAuth) -> Result<String, Outage> {
        let mut kept = self.token.lock().await;
        if let Some((token, _)) = kept.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(token.clone());
        }
        // The secret's file is read each time, so that it can be rotated.
        let unreadable =
            |error: anyhow::Error| Outage { is_refusal: true, problem: error.to_string(), fix: "see `registry.oauth`" };
        let credentials = oauth.credentials().map_err(unreadable)?;
        let response = self.send(credentials.request().try_into()).await;
        let response = response.map_err(|error| credentials.unreachable(error.root_cause()))?;
        let token = credentials.read_answer(response.status(), response.body())?;
        Ok(kept.insert((token.text, Instant::now() + token.lifetime * 4 / 5)).0.clone())
    }

    async fn send(&self, request: reqwest::Result<reqwest::Request>) -> Result<Response<Bytes>> {
        http_client::send(&self.http, request.map_err(reqwest::Error::without_url)?, MAX_RESPONSE_BYTES).await
    }
}

fn unavailable(problem: impl Display) -> Outage {
    Outage { is_refusal: false, problem: format!("the Schema Registry {problem}"), fix: CHECK_URL }
}

fn bad_schema(id: SchemaId, cause: impl Display) -> DecodeError {
    DecodeError::BadSchema(format!(
        "schema {id} cannot be used: {cause}; repair it in the registry, or give its records up"
    ))
}
