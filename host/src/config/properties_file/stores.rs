//! Java's trust stores and key stores, in PEM or PKCS#12.

use anyhow::{Context, Result, anyhow, bail};
use openssl::pkcs12::Pkcs12;

use super::Properties;

/// These begin a JKS and a JCEKS store.
const JAVA_MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
const PEM_LINE_BYTES: usize = 64;

struct StoreFile {
    key: String,
    path: String,
    password: String,
    is_pem: bool,
    bytes: Vec<u8>,
}

/// Takes the keys `PREFIX.truststore.*`, and returns the store's certificates in PEM.
pub fn take_truststore(java: &mut Properties, prefix: &str) -> Result<Option<String>> {
    let store = format!("{prefix}.truststore");
    let inline = java.remove(&format!("{store}.certificates")).map(|text| with_line_breaks(&text));
    let Some(file) = StoreFile::take(java, &store)? else { return Ok(inline) };
    if file.is_pem {
        return Ok(Some(file.text()));
    }
    let (_, certificates) = file.unpack()?;
    Ok(Some(certificates))
}

pub fn take_keystore(java: &mut Properties, native: &mut Properties) -> Result<()> {
    let inline = ["key", "certificate.chain"].map(|name| java.remove(&format!("ssl.keystore.{name}")));
    let [mut key, mut chain] = inline.map(|text| text.map(|text| with_line_breaks(&text)));
    match StoreFile::take(java, "ssl.keystore")? {
        Some(file) if file.is_pem => (key, chain) = (Some(file.text()), Some(file.certificates_of_pem()?)),
        Some(file) => {
            let (found, certificates) = file.unpack()?;
            key = Some(found.with_context(|| format!("`{}` has no private key; name a key store", file.key))?);
            chain = Some(certificates);
        }
        None => {}
    }
    native.extend(key.map(|pem| ("ssl.key.pem".into(), pem)));
    native.extend(chain.map(|pem| ("ssl.certificate.pem".into(), pem)));
    Ok(())
}

impl StoreFile {
    /// A relative path starts in the working folder, as it does for Kafka's tools.
    fn take(java: &mut Properties, store: &str) -> Result<Option<Self>> {
        let [path, password, kind] =
            ["location", "password", "type"].map(|name| java.remove(&format!("{store}.{name}")));
        let Some(path) = path.filter(|path| !path.is_empty()) else { return Ok(None) };
        let key = format!("{store}.location");
        let bytes =
            std::fs::read(&path).map_err(|error| anyhow!("cannot read `{key}` {path}: {error}; correct the path"))?;
        let is_pem = kind.is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
        Ok(Some(Self { key, path, password: password.unwrap_or_default(), is_pem, bytes }))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).trim_start_matches('\u{feff}').into()
    }

    fn certificates_of_pem(&self) -> Result<String> {
        let certificates = openssl::x509::X509::stack_from_pem(self.text().as_bytes()).ok().filter(|it| !it.is_empty());
        to_pem(certificates.with_context(|| format!("`{}` has no certificate; add it below the key", self.key))?)
    }

    /// Returns the private key if there is one, and the certificates, both in PEM.
    fn unpack(&self) -> Result<(Option<String>, String)> {
        let Self { key, path, password, bytes, .. } = self;
        let convert =
            format!("`keytool -importkeystore -srckeystore {path} -destkeystore NEW.p12 -deststoretype PKCS12`");
        // Java's default type is JKS, under which it also reads PKCS#12.
        if JAVA_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
            bail!("`{key}` is a JKS store, which only Java reads; convert it with {convert}");
        }
        let store = Pkcs12::from_der(bytes)
            .map_err(|_| anyhow!("`{key}` is no PKCS#12 store; if it is PEM, set the store's `type` to PEM"))?;
        let parsed = Some(password).filter(|it| !it.contains('\0')).and_then(|password| store.parse2(password).ok());
        let parsed = parsed.with_context(|| {
            format!(
                "`{key}` cannot be opened; correct its password, or if an old Java made it, convert it with {convert}"
            )
        })?;
        let private_key = parsed.pkey.map(|it| it.private_key_to_pem_pkcs8()).transpose()?;
        let certificates = to_pem(parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten()))?;
        Ok((private_key.map(String::from_utf8).transpose()?, certificates))
    }
}

fn to_pem(certificates: impl IntoIterator<Item = openssl::x509::X509>) -> Result<String> {
    certificates.into_iter().map(|certificate| Ok(String::from_utf8(certificate.to_pem()?)?)).collect()
}

/// Java takes PEM whose lines a properties file has joined, and OpenSSL does not.
fn with_line_breaks(pem: &str) -> String {
    let mut lines = Vec::new();
    for part in pem.split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            lines.push(format!("-----{part}-----\n"));
        } else {
            let base64 = String::from_iter(part.split_whitespace()).into_bytes();
            lines.extend(base64.chunks(PEM_LINE_BYTES).map(|line| format!("{}\n", String::from_utf8_lossy(line))));
        }
    }
    lines.concat()
}
