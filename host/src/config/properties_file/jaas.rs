//! `sasl.jaas.config`: a login module, a flag and the module's options.

use anyhow::{Context, Result, bail, ensure};

use super::{Properties, stores};

const MODULES: [&str; 4] = ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule", "IAMLoginModule"];

/// The options that begin so tune Java's client, or name the principal only in its own logs.
const TUNING: &str = "awsDebugCreds awsMaxRetries awsMaxBackOffTimeMs awsStsRegion serviceName oauth.connect.timeout. \
                      oauth.read.timeout. oauth.http.retr oauth.username.claim oauth.max.token.expiry. \
                      oauth.access.token.is.jwt oauth.enable.metrics";

/// Returns librdkafka's properties for the options.
pub fn translate(config: &str) -> Result<Properties> {
    let (module, mut options) = parse(config).context(r#"it is malformed; write MODULE required NAME="VALUE";"#)?;
    ensure!(
        MODULES.iter().any(|known| module.rsplit('.').next() == Some(known)),
        "nixie lacks that login module; use PLAIN, SCRAM, OAuth or MSK IAM"
    );
    let mut native = Properties::new();
    for prefix in ["ssl", "oauth.ssl"] {
        native.extend(stores::take_truststore(&mut options, prefix)?.map(|pem| ("https.ca.pem".into(), pem)));
    }
    let mut extensions = Vec::new();
    for (name, value) in options {
        // The names that begin with `oauth.` are Strimzi's.
        let property = match name.as_str() {
            "username" => "sasl.username",
            "password" => "sasl.password",
            "clientId" | "oauth.client.id" => "sasl.oauthbearer.client.id",
            "clientSecret" | "oauth.client.secret" => "sasl.oauthbearer.client.secret",
            "scope" | "oauth.scope" => "sasl.oauthbearer.scope",
            "oauth.token.endpoint.uri" => "sasl.oauthbearer.token.endpoint.url",
            "oauth.audience" => "sasl.oauthbearer.audience",
            "oauth.ssl.endpoint.identification.algorithm" if value.eq_ignore_ascii_case("https") => continue,
            "awsProfileName" => "sasl.aws.profile",
            "awsRoleArn" => {
                bail!("nixie takes no `awsRoleArn`; give the machine that role, or name it as `role_arn` in a profile")
            }
            _ if TUNING.split(' ').any(|prefix| name.starts_with(prefix)) => continue,
            _ => {
                let extension = name.strip_prefix("extension_").or(name.strip_prefix("oauth.sasl.extension."));
                let extension = extension.with_context(|| format!("nixie cannot honour `{name}`; remove it"))?;
                extensions.push(format!("{extension}={value}"));
                continue;
            }
        };
        native.insert(property.into(), value);
    }
    native.extend((!extensions.is_empty()).then(|| ("sasl.oauthbearer.extensions".into(), extensions.join(","))));
    Ok(native)
}

fn parse(mut text: &str) -> Option<(String, Properties)> {
    let module = word(&mut text)?;
    word(&mut text)?;
    let mut options = Properties::new();
    while text.trim() != ";" {
        let name = word(&mut text)?;
        text = text.trim_start().strip_prefix('=')?;
        options.insert(name, word(&mut text)?);
    }
    Some((module, options))
}

/// Takes a bare word, or one in either kind of quotes, where a backslash escapes the next character.
fn word(text: &mut &str) -> Option<String> {
    *text = text.trim_start();
    let mut characters = text.chars();
    let Some(quote) = characters.next().filter(|first| ['"', '\''].contains(first)) else {
        let (word, rest) = text.split_at(text.find(|it: char| it.is_whitespace() || ['=', ';'].contains(&it))?);
        *text = rest;
        return (!word.is_empty()).then(|| word.into());
    };
    let mut word = String::new();
    loop {
        match characters.next()? {
            '\\' => word.push(characters.next()?),
            end if end == quote => break,
            other => word.push(other),
        }
    }
    *text = characters.as_str();
    Some(word)
}
