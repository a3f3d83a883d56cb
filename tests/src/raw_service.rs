//! An HTTP service on loopback that writes its answers byte by byte, so that they can be as odd as real servers' are.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

#[derive(Debug, Clone)]
pub struct RawRequest {
    /// The method and the target, such as `POST /in`.
    pub line: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub connection: usize,
    /// This many requests came before it on its connection.
    pub earlier: usize,
}

impl RawRequest {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// The files of a server's certificate and key, and of the authority whose client certificates it requires.
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

pub struct RawService {
    pub origin: String,
    requests: Arc<Mutex<Vec<RawRequest>>>,
}

/// Each header ends with CRLF.
pub fn http_response(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [format!("HTTP/1.1 {status} Any\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

impl RawService {
    /// `answer` gives the bytes to write. The connection is closed after an answer that is empty or has
    /// `Connection: close`.
    pub fn start(answer: impl Fn(&RawRequest) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::start_with(None, answer)
    }

    pub fn start_with(tls: Option<Tls>, answer: impl Fn(&RawRequest) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<RawRequest>>>::default();
        let seen = requests.clone();
        let answer = Arc::new(move |request: RawRequest| {
            seen.lock().unwrap().push(request.clone());
            answer(&request)
        });
        let tls = tls.map(|tls| Arc::new(tls.server_config()));
        std::thread::spawn(move || {
            for (connection, stream) in listener.incoming().map(Result::unwrap).enumerate() {
                let (answer, tls) = (answer.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), connection, &*answer)
                    }
                    None => serve(stream, connection, &*answer),
                });
            }
        });
        Self { origin, requests }
    }

    pub fn requests(&self) -> Vec<RawRequest> {
        self.requests.lock().unwrap().clone()
    }
}

impl Tls {
    fn server_config(&self) -> ServerConfig {
        // Making the client installs the crypto provider.
        crate::web::client();
        let certificates =
            |path: &Path| Vec::from_iter(CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap));
        #[allow(deprecated, reason = "it is the one that the host is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = self.client_ca.as_ref().map_or_else(WebPkiClientVerifier::no_client_auth, |path| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path));
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        });
        let key = PrivateKeyDer::from_pem_file(&self.key).unwrap();
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&self.certificate), key)
            .unwrap()
    }
}

fn serve(stream: impl Read + Write, connection: usize, answer: &dyn Fn(RawRequest) -> Vec<u8>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    for earlier in 0.. {
        let mut lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = lines.next()?.rsplit_once(' ')?.0.into();
        let pair =
            |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()));
        let headers = BTreeMap::from_iter(lines.filter_map(pair));
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;
        let body = String::from_utf8_lossy(&body).into();
        let response = answer(RawRequest { line, headers, body, connection, earlier });
        stream.get_mut().write_all(&response).and_then(|()| stream.get_mut().flush()).ok()?;
        if response.is_empty() || String::from_utf8_lossy(&response).contains("Connection: close") {
            break;
        }
    }
    None
}
