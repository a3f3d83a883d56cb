//! What reqsign needs from its host to find AWS credentials: files, HTTP, commands and hashes.

use bytes::Bytes;
use hyper::{Request, Response};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result};
use ring::{digest, hmac};

use super::http;

#[derive(Debug)]
struct Host;

pub fn new() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(Host)
        .with_http_send(Host)
        .with_command_execute(Host)
        .with_crypto(Host)
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        http::send_to_aws(request).await.map_err(|error| Error::unexpected(error.root_cause().to_string()))
    }
}

impl CommandExecute for Host {
    async fn command_execute<'a>(&'a self, program: &'a str, arguments: &'a [&'a str]) -> Result<CommandOutput> {
        let mut command = std::process::Command::new(program);
        command.args(arguments);
        // It runs apart, so that the wait for credentials can time out.
        let ended = tokio::task::spawn_blocking(move || command.output()).await.map_err(std::io::Error::from)??;
        Ok(CommandOutput { status: ended.status.code().unwrap_or(-1), stdout: ended.stdout, stderr: ended.stderr })
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input)))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(array(digest::digest(&digest::SHA256, input)))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        Ok(array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input)))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        Ok(array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input)))
    }
}

fn array<const N: usize>(hash: impl AsRef<[u8]>) -> [u8; N] {
    hash.as_ref().try_into().expect("the algorithm sets the length")
}
