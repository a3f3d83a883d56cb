//! SASL OAUTHBEARER: one thread gets the tokens and renews them for every client of the process.

mod aws_context;
mod http;
mod msk;
mod oidc;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::raw::{BearerToken, TokenHolders};
use crate::clock::now;
use crate::oauth::TokenError;
use crate::record::Millis;
use msk::Msk;
use oidc::Oidc;

const RETRY_AFTER: Millis = 1000;
/// The wall clock is read this often, since tokens expire by it while a machine sleeps.
const TICK: Duration = Duration::from_secs(1);

type Properties = BTreeMap<String, String>;

pub struct SignIn {
    source: TokenSource,
    pub holders: Arc<TokenHolders>,
    /// This is why the last request for a token has failed, if it has.
    error: Mutex<Option<TokenError>>,
}

enum TokenSource {
    Oidc(Box<Oidc>),
    Msk(Box<Msk>),
}

impl SignIn {
    /// Takes the properties that nixie acts on in librdkafka's place. Returns `None` if they ask for no tokens.
    pub fn take_from(properties: &mut Properties, brokers: &str) -> Result<Option<Self>> {
        let is = |name: &str, wanted: &str| properties.get(name).is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        let is_sasl = is("security.protocol", "SASL_SSL") || is("security.protocol", "SASL_PLAINTEXT");
        let source = if is("sasl.mechanism", "AWS_MSK_IAM") {
            TokenSource::Msk(Msk::take_from(properties, brokers)?.into())
        } else if is("sasl.mechanism", "OAUTHBEARER") && !is("enable.sasl.oauthbearer.unsecure.jwt", "true") {
            TokenSource::Oidc(Oidc::take_from(properties)?.into())
        } else {
            anyhow::ensure!(
                !properties.contains_key("sasl.oauthbearer.client.id"),
                r#"`sasl.oauthbearer.client.id` has no effect; set the property "sasl.mechanism" = "OAUTHBEARER""#
            );
            return Ok(None);
        };
        anyhow::ensure!(
            is_sasl,
            r#"`sasl.mechanism` has no effect; set the property "security.protocol" = "SASL_SSL""#
        );
        properties.insert("sasl.mechanism".into(), "OAUTHBEARER".into());
        Ok(Some(Self { source, holders: Arc::default(), error: Mutex::default() }))
    }

    pub fn client_id(&self) -> Option<&str> {
        match &self.source {
            TokenSource::Oidc(oidc) => Some(oidc.client_id()),
            TokenSource::Msk(_) => None,
        }
    }

    pub fn error(&self) -> Option<TokenError> {
        self.error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waits for the first token, and renews it from then on for as long as the process runs.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        let (sign_in, (started, first)) = (self.clone(), mpsc::channel());
        let work = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let renew_at = sign_in.renew().await.context("cannot sign in to Kafka")?;
                let _ = started.send(());
                sign_in.keep_renewing(renew_at).await;
                Ok(())
            })
        };
        let thread = std::thread::Builder::new().name("sign-in".into()).spawn(work).context("cannot start a thread")?;
        first.recv().or_else(|_| thread.join().unwrap_or_else(|_| Err(anyhow!("signing in to Kafka has crashed"))))
    }

    async fn keep_renewing(&self, mut renew_at: Millis) {
        loop {
            tokio::time::sleep(TICK).await;
            if now() < renew_at {
                continue;
            }
            let renewed = self.renew().await;
            renew_at = *renewed.as_ref().unwrap_or(&(now() + RETRY_AFTER));
            let mut error = self.error.lock().unwrap_or_else(PoisonError::into_inner);
            match (&*error, &renewed) {
                (None, Err(new)) => tracing::warn!(cause = new.problem, mend = new.fix, "no new token for Kafka"),
                (Some(_), Ok(_)) => tracing::info!("the token for Kafka is renewed"),
                _ => {}
            }
            *error = renewed.err();
        }
    }

    /// Returns when the next token is due, which is at four fifths of this one's lifetime.
    async fn renew(&self) -> Result<Millis, TokenError> {
        let asked_at = now();
        let token: BearerToken = match &self.source {
            TokenSource::Oidc(oidc) => oidc.token(asked_at).await?,
            TokenSource::Msk(msk) => msk.token().await?,
        };
        let renew_at = asked_at + (token.expires_at - asked_at) * 4 / 5;
        self.holders.replace(token).map(|()| renew_at).map_err(|reason| TokenError {
            is_refusal: true,
            problem: format!("the token cannot be used: {reason}"),
            fix: "check this machine's clock, and the `sasl.*` properties",
        })
    }
}
