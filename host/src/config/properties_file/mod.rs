//! The `client.properties` of Kafka's own tools, as librdkafka's properties. No error quotes a secret.

mod jaas;
mod stores;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::bytes::Regex;

use super::Kafka;

/// `--command-config` sets this, and it replaces `kafka.properties_file` in every config that the process loads.
pub static COMMAND_CONFIG: OnceLock<PathBuf> = OnceLock::new();

const SECURITY_PREFIXES: [&str; 5] = ["security.", "sasl.", "ssl.", "https.", "enable.ssl."];
/// The keys that begin so mean the same to librdkafka, or are its own.
const SAME: &str = "security.protocol sasl.mechanism sasl.username sasl.password sasl.oauthbearer.client.id \
                    sasl.oauthbearer.client.secret sasl.oauthbearer.client.credentials. sasl.oauthbearer.extensions \
                    sasl.oauthbearer.grant.type sasl.oauthbearer.header.urlencode sasl.oauthbearer.method \
                    sasl.oauthbearer.scope sasl.oauthbearer.token.endpoint.url ssl.ca. ssl.certificate. ssl.key. \
                    https.ca. enable.ssl. compression.";
/// Each key of a line says the same thing, so one under `[kafka.properties]` replaces all of them.
const RIVALS: [&str; 8] = [
    "sasl.mechanism sasl.mechanisms",
    "sasl.oauthbearer.client.id sasl.oauthbearer.client.credentials.client.id",
    "sasl.oauthbearer.client.secret sasl.oauthbearer.client.credentials.client.secret",
    "ssl.ca.pem ssl.ca.location",
    "ssl.key.pem ssl.key.location ssl.keystore.location",
    "ssl.certificate.pem ssl.certificate.location ssl.keystore.location",
    "https.ca.pem https.ca.location",
    "compression.type compression.codec",
];
/// The keys that begin so tune Java's client, and make a connection neither more nor less safe.
const TUNING: &str = "sasl.kerberos. sasl.login.connect. sasl.login.read. sasl.login.refresh. sasl.login.retry. \
                      sasl.oauthbearer.clock. sasl.oauthbearer.expected. sasl.oauthbearer.jwks. \
                      sasl.oauthbearer.scope.claim. sasl.oauthbearer.sub.claim. ssl.enabled.protocols ssl.protocol \
                      ssl.keymanager. ssl.trustmanager. ssl.secure.random.";
const KNOWN_HANDLERS: [&str; 4] =
    ["OAuthBearerLoginCallbackHandler", "JaasClientOauthLoginCallbackHandler", "IAMClientCallbackHandler", MSK_HANDLER];
const MSK_HANDLER: &str = "IAMOAuthBearerLoginCallbackHandler";

static LINE_BREAK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\r\n?|\n").expect("it is valid"));

type Properties = BTreeMap<String, String>;

impl Kafka {
    /// Adds what the properties file says. What `brokers` and `properties` say wins.
    pub fn with_properties_file(mut self, folder: &Path) -> Result<Self> {
        let path = COMMAND_CONFIG.get().cloned().or_else(|| Some(folder.join(self.properties_file.as_ref()?)));
        if let Some(path) = path {
            let bytes = std::fs::read(&path)
                .map_err(|error| anyhow!("cannot read {}: {error}; name a client.properties file", path.display()))?;
            let (brokers, mut properties) = translate(&bytes).with_context(|| path.display().to_string())?;
            for rivals in RIVALS.iter().filter(|keys| keys.split(' ').any(|key| self.properties.contains_key(key))) {
                properties.retain(|key, _| !rivals.split(' ').any(|rival| rival == key));
            }
            properties.append(&mut self.properties);
            self.properties = properties;
            if self.brokers.is_empty() {
                let missing =
                    || format!("{} has no `bootstrap.servers`; add it, or set `kafka.brokers`", path.display());
                self.brokers = brokers.with_context(missing)?;
            }
        }
        ensure!(
            !self.brokers.is_empty(),
            r#"`kafka.brokers` is missing; add brokers = "localhost:9092" under [kafka]"#
        );
        Ok(self)
    }
}

/// The library reads escapes in a comment, which Java does not, and drops a last line that ends in a backslash.
fn read(bytes: &[u8]) -> Result<Properties> {
    let (mut text, mut is_continued) = (Vec::new(), false);
    for line in LINE_BREAK.split(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)) {
        if is_continued || !matches!(line.trim_ascii_start().first(), Some(b'#' | b'!')) {
            is_continued = line.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
            text.extend(line);
        }
        text.push(b'\n');
    }
    let read = java_properties::read(&*text).map_err(|error| {
        anyhow!(r"line {} is malformed; write each backslash as \\", error.line_number().unwrap_or(1))
    })?;
    // Kafka trims each value too.
    Ok(Properties::from_iter(read.into_iter().map(|(key, value)| (key, value.trim().into()))))
}

/// Returns the brokers, and the properties about security and compression.
fn translate(bytes: &[u8]) -> Result<(Option<String>, Properties)> {
    let mut java = read(bytes)?;
    let brokers = java.remove("bootstrap.servers").map(|list| list.replace(' ', ""));
    let is_security = |key: &str| SECURITY_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    for (key, value) in &java {
        // Kafka Connect's files repeat each key for its consumers and producers.
        if let Some(("consumer" | "producer" | "admin", bare)) = key.split_once('.') {
            ensure!(
                !is_security(bare) || java.get(bare) == Some(value),
                "nixie signs all its clients in alike; write `{key}` as `{bare}`"
            );
        }
        ensure!(
            !(is_security(key) && value.contains("${") && java.contains_key("config.providers")),
            "nixie has no `config.providers`; remove `{key}`, and say it with ${{VARIABLE}} under [kafka.properties]"
        );
    }
    java.retain(|key, _| is_security(key) || key == "compression.type");

    let mut native = Properties::new();
    native.extend(stores::take_truststore(&mut java, "ssl")?.map(|pem| ("ssl.ca.pem".into(), pem)));
    stores::take_keystore(&mut java, &mut native)?;
    if let Some(config) = java.remove("sasl.jaas.config") {
        native.extend(jaas::translate(&config).context("`sasl.jaas.config`")?);
    }
    let mut is_msk = false;
    for (key, value) in java {
        let is_in = |prefixes: &str| prefixes.split(' ').any(|prefix| key.starts_with(prefix));
        match (key.as_str(), value.rsplit('.').next().unwrap_or_default()) {
            ("sasl.mechanism", "GSSAPI") => {
                bail!("nixie has no Kerberos; use a listener with another `sasl.mechanism`")
            }
            ("sasl.login.callback.handler.class" | "sasl.client.callback.handler.class", class)
                if KNOWN_HANDLERS.contains(&class) =>
            {
                is_msk |= class == MSK_HANDLER;
            }
            ("ssl.endpoint.identification.algorithm", algorithm) => {
                let algorithm = if algorithm.is_empty() { "none".into() } else { algorithm.to_lowercase() };
                native.insert(key, algorithm);
            }
            ("sasl.oauthbearer.jwt.retriever.class", "ClientCredentialsJwtRetriever" | "DefaultJwtRetriever") => {}
            ("ssl.enabled.protocols", _) if !value.is_empty() && !value.contains("TLSv1.2") => {
                bail!("nixie cannot honour `{key}`, as it offers TLS 1.2 and 1.3; remove it, and let the broker choose")
            }
            _ if is_in(TUNING) || value.is_empty() => {}
            _ if is_in(SAME) => _ = native.insert(key, value),
            _ => bail!(
                "nixie cannot honour `{key}`; remove it, and say the same under [kafka.properties] if librdkafka can"
            ),
        }
    }
    native.extend(is_msk.then(|| ("sasl.mechanism".into(), "AWS_MSK_IAM".into())));
    Ok((brokers, native))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(text: &str) -> String {
        match translate(text.as_bytes()) {
            Ok((_, properties)) => Vec::from_iter(properties.iter().map(|(key, it)| format!("{key}={it}"))).join(" "),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn javas_syntax_is_read_and_what_is_not_about_security_is_passed_over() {
        assert_eq!(translated("# old Mac\rsasl.password=a\\\n  #b\\"), "sasl.password=a#b");
        let text = "\u{feff}! in C:\\users\\\r\nbootstrap.servers : a:1, b:2 \r\n\r\nacks=1\r\nsasl.mechanism PLAIN\r\n\
                    sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\r\n\
                      username='k\\u00e9y' password=\"a b\\\\\";=\";\r\nssl.endpoint.identification.algorithm=\r\n";
        assert_eq!(translate(text.as_bytes()).unwrap().0.unwrap(), "a:1,b:2");
        assert_eq!(
            translated(text),
            "sasl.mechanism=PLAIN sasl.password=a b\";= sasl.username=kéy ssl.endpoint.identification.algorithm=none"
        );
    }

    #[test]
    fn the_snippets_of_confluent_strimzi_and_msk_become_librdkafkas() {
        let module = "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
        assert_eq!(
            translated(&format!("{module} clientId='a' scope='s' clientSecret='b' extension_x='1' extension_y='2';")),
            "sasl.oauthbearer.client.id=a sasl.oauthbearer.client.secret=b sasl.oauthbearer.extensions=x=1,y=2 \
             sasl.oauthbearer.scope=s"
        );
        assert_eq!(
            translated(&format!(r#"{module} oauth.client.id="a" oauth.token.endpoint.uri="https://k/t" ;"#)),
            "sasl.oauthbearer.client.id=a sasl.oauthbearer.token.endpoint.url=https://k/t"
        );
        let handler =
            "sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
        assert_eq!(
            translated(&format!("sasl.mechanism=OAUTHBEARER\n{handler}\n{module} awsProfileName=\"p\";")),
            "sasl.aws.profile=p sasl.mechanism=AWS_MSK_IAM"
        );
    }

    #[test]
    fn a_property_of_the_config_replaces_its_rival_in_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let text = "bootstrap.servers=a:1\nsasl.mechanism=PLAIN\nssl.ca.pem=x\ncompression.type=none";
        std::fs::write(folder.path().join("file"), text).unwrap();
        let properties = [("sasl.mechanisms", "SCRAM-SHA-256"), ("ssl.ca.location", "ca.pem")];
        let properties = Properties::from(properties.map(|(key, value)| (key.into(), value.into())));
        let kafka =
            Kafka { brokers: String::new(), create_topics: true, properties, properties_file: Some("file".into()) };
        let keys = Vec::from_iter(kafka.with_properties_file(folder.path()).unwrap().properties.into_keys());
        assert_eq!(keys, ["compression.type", "sasl.mechanisms", "ssl.ca.location"]);
    }

    #[test]
    fn what_cannot_be_honoured_is_named_and_no_secret_is() {
        for (text, cause) in [
            ("ssl.cipher.suites=s3cret", "`ssl.cipher.suites`"),
            ("sasl.login.callback.handler.class=com.example.Own", "`sasl.login.callback.handler.class`"),
            ("sasl.mechanism=GSSAPI", "Kerberos"),
            ("sasl.jaas.config=a.ScramLoginModule required password=\"s3cret;", "is malformed"),
            ("sasl.jaas.config=a.ScramLoginModule required password=s3cret tokenauth=true;", "`tokenauth`"),
            ("sasl.jaas.config=a.IAMLoginModule required awsRoleArn=\"s3cret\";", "`role_arn`"),
            ("sasl.jaas.config=a.Krb5LoginModule required;", "login module"),
            ("ssl.enabled.protocols=TLSv1.3", "`ssl.enabled.protocols`"),
            ("consumer.sasl.password=s3cret", "write `consumer.sasl.password` as `sasl.password`"),
            ("config.providers=file\nssl.key.password=${file:s3cret}", "`config.providers`"),
            ("a=1\nb=s3cret\\users", "line 2"),
        ] {
            let error = translated(text);
            assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
        }
    }
}
