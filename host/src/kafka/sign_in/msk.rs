//! Tokens for AWS MSK IAM. Each is a URL that is presigned with Signature Version 4, in base64.

use std::ffi::CString;

use anyhow::{Context as _, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqsign_aws_core::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider, ECSCredentialProvider,
    EMPTY_STRING_SHA256,
};
use reqsign_core::ProvideCredential;
use reqsign_core::time::Timestamp;
use ring::hmac;

use super::{Properties, aws_context};
use crate::kafka::raw::BearerToken;
use crate::oauth::{REQUEST_TIMEOUT, TokenError};
use crate::record::sha256;

const LIFETIME_SECONDS: i64 = 900;
const SERVICE: &str = "kafka-cluster";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const CREDENTIALS_FIX: &str =
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role";

pub struct Msk {
    region: String,
    credentials: DefaultCredentialProvider,
    /// reqsign's chain hides such a source's error and tries the next, which would sign in as someone else.
    last_source: Option<NamedSource>,
}

/// A source of credentials that the environment names.
enum NamedSource {
    WebIdentity,
    Container,
}

impl Msk {
    pub fn take_from(properties: &mut Properties, brokers: &str) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let of_variable = || ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(variable);
        let region = region_of(brokers).map(String::from).or_else(of_variable);
        let region = region.context("the brokers' names do not tell their AWS region; set AWS_REGION")?;
        let is_container = ["RELATIVE", "FULL"].map(|kind| variable(&format!("AWS_CONTAINER_CREDENTIALS_{kind}_URI")));
        let has_web_identity = variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some();
        let chain = DefaultCredentialProvider::builder().no_ecs();
        let chain = if has_web_identity { chain.no_web_identity() } else { chain };
        let (chain, last_source) = match properties.remove("sasl.aws.profile") {
            Some(profile) => (chain.no_env().no_imds().with_profile(profile), None),
            None if has_web_identity => (chain.no_imds(), Some(NamedSource::WebIdentity)),
            None if is_container != [None, None] => (chain.no_imds(), Some(NamedSource::Container)),
            None => (chain, None),
        };
        Ok(Self { region, credentials: chain.build(), last_source })
    }

    async fn credential(&self) -> reqsign_core::Result<Option<Credential>> {
        let context = aws_context::new();
        match (self.credentials.provide_credential(&context).await?, &self.last_source) {
            (None, Some(NamedSource::WebIdentity)) => {
                AssumeRoleWithWebIdentityCredentialProvider::new().provide_credential(&context).await
            }
            (None, Some(NamedSource::Container)) => ECSCredentialProvider::new().provide_credential(&context).await,
            (found, _) => Ok(found),
        }
    }

    pub async fn token(&self) -> Result<BearerToken, TokenError> {
        let error = |problem: String| TokenError { is_refusal: false, problem, fix: CREDENTIALS_FIX };
        let found = tokio::time::timeout(2 * REQUEST_TIMEOUT, self.credential()).await;
        let credential = found
            .map_err(|_| error("the source of AWS credentials does not answer in time".into()))?
            .map_err(|cause| error(format!("the AWS credentials cannot be loaded: {cause}")))?
            .ok_or_else(|| error("no AWS credentials are found".into()))?;
        let now = Timestamp::now();
        // The broker ends the session when the credentials expire, whatever the URL says.
        let end_of_credential = credential.expires_in.map_or(i64::MAX, Timestamp::as_second);
        let text = BASE64_URL_SAFE_NO_PAD.encode(presigned_url(&credential, &self.region, now));
        Ok(BearerToken {
            text: CString::new(text).unwrap_or_default(),
            expires_at: end_of_credential.min(now.as_second() + LIFETIME_SECONDS) * 1000,
            principal: c"nixie".into(),
            extensions: Vec::new(),
        })
    }
}

/// A broker's name ends like `kafka.eu-west-1.amazonaws.com`.
fn region_of(brokers: &str) -> Option<&str> {
    let mut labels = brokers.split_once(".amazonaws.com")?.0.rsplit('.');
    labels.next().filter(|_| matches!(labels.next(), Some("kafka" | "kafka-serverless")))
}

/// reqsign would sign `UNSIGNED-PAYLOAD`, where MSK wants the hash of the empty body.
fn presigned_url(credential: &Credential, region: &str, now: Timestamp) -> String {
    let (host, date, time) = (format!("kafka.{region}.amazonaws.com"), now.format_date(), now.format_iso8601());
    let scope = format!("{date}/{region}/{SERVICE}/aws4_request");
    // The parameters are in the order of their names, as the signature needs them.
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("Action", "kafka-cluster:Connect")
        .append_pair("X-Amz-Algorithm", ALGORITHM)
        .append_pair("X-Amz-Credential", &format!("{}/{scope}", credential.access_key_id))
        .append_pair("X-Amz-Date", &time)
        .append_pair("X-Amz-Expires", &LIFETIME_SECONDS.to_string())
        .extend_pairs(credential.session_token.iter().map(|token| ("X-Amz-Security-Token", token)))
        .append_pair("X-Amz-SignedHeaders", "host")
        .finish();
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{EMPTY_STRING_SHA256}");
    let signed = format!("{ALGORITHM}\n{time}\n{scope}\n{}", sha256(request.as_bytes()));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().into()
    };
    let secret = format!("AWS4{}", credential.secret_access_key).into_bytes();
    let signature = hex::encode(scope.split('/').chain([&*signed]).fold(secret, sign));
    format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=nixie%2F{}", env!("CARGO_PKG_VERSION"))
}

#[test]
fn the_region_is_in_the_name_of_a_provisioned_or_serverless_broker() {
    let provisioned = "b-1.demo.a1b2.c3.kafka.eu-west-1.amazonaws.com:9098,b-2.other:9098";
    let regions =
        [provisioned, "boot-x.c2.kafka-serverless.us-east-2.amazonaws.com:9098", "a.eu-west-1.elb.amazonaws.com:1"];
    assert_eq!(regions.map(region_of), [Some("eu-west-1"), Some("us-east-2"), None]);
}
