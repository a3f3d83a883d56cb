//! Opens a connection to a service: TCP, the proxy that the environment names, and TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::dns::GaiResolver;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower_service::Service;

use super::tls;
use crate::config::PluginConfig;

const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel's first retransmission must have its chance.
const MIN_UNACKNOWLEDGED: Duration = Duration::from_secs(1);
const KEEPALIVE: Duration = Duration::from_secs(15);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Connector {
    tcp: HttpConnector,
    tls: Arc<ClientConfig>,
    proxies: Arc<Matcher>,
    timeout: Duration,
}

pub struct Stream {
    inner: MaybeHttpsStream<TokioIo<TcpStream>>,
    is_to_proxy: bool,
    has_answered: HasAnswered,
}

/// Each response and each failed request leads to this flag of its connection.
#[derive(Clone, Default)]
pub struct HasAnswered(pub Arc<AtomicBool>);

impl Connector {
    pub fn new(config: &PluginConfig) -> Result<Self> {
        // The matcher takes `*` for every name, but for no address.
        let is_off = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).is_ok_and(|it| it.trim() == "*");
        let proxies = if is_off { Matcher::builder().build() } else { Matcher::from_env() };
        for origin in config.origins() {
            let proxy = proxies.intercept(&origin.as_str().parse()?);
            ensure!(
                proxy.is_none_or(|proxy| proxy.uri().scheme() == Some(&Scheme::HTTP)),
                "the proxy for {} is no http:// proxy; correct HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add the host \
                 to NO_PROXY",
                origin.as_str()
            );
        }
        let timeout = config.timeout.0;
        let tcp = tcp_connector(GaiResolver::new(), timeout);
        Ok(Self { tcp, tls: Arc::new(tls::client_config(config)?), proxies: Arc::new(proxies), timeout })
    }

    /// A proxy reads a plain request, so its credentials go into that. Otherwise they go only into the CONNECT.
    pub fn proxy_authorization(&self, uri: &Uri) -> Option<HeaderValue> {
        self.proxies.intercept(uri).filter(|_| uri.scheme() == Some(&Scheme::HTTP))?.basic_auth().cloned()
    }

    async fn connect(self, uri: Uri) -> Result<Stream, BoxError> {
        let Self { mut tcp, tls, proxies, .. } = self;
        let (inner, is_to_proxy) = match proxies.intercept(&uri) {
            None => (HttpsConnector::from((tcp, tls)).call(uri).await?, false),
            Some(proxy) if uri.scheme() == Some(&Scheme::HTTP) => {
                (MaybeHttpsStream::Http(tcp.call(proxy.uri().clone()).await?), true)
            }
            Some(proxy) => {
                let tunnel = proxy
                    .basic_auth()
                    .cloned()
                    .into_iter()
                    .fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
                (HttpsConnector::from((tunnel, tls)).call(uri).await?, false)
            }
        };
        Ok(Stream { inner, is_to_proxy, has_answered: HasAnswered::default() })
    }
}

/// The name's addresses share the connect timeout, so one that drops packets leaves time for the next.
fn tcp_connector<R>(resolver: R, call_timeout: Duration) -> HttpConnector<R> {
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some((call_timeout * 3 / 4).min(MAX_CONNECT_TIMEOUT)));
    tcp.set_keepalive(Some(KEEPALIVE));
    // A slow service's kernel acknowledges the request, so this tells a dead connection from it.
    tcp.set_tcp_user_timeout(Some((call_timeout * 3 / 4).max(MIN_UNACKNOWLEDGED)));
    tcp
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    /// hyper may finish a connection after its request has gone, so the handshakes need a bound of their own.
    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting = tokio::time::timeout(self.timeout, self.clone().connect(uri));
        Box::pin(async { connecting.await? })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_to_proxy).extra(self.has_answered.clone())
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{Ready, ready};
    use std::net::SocketAddr;

    use hyper_util::client::legacy::connect::dns::Name;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[derive(Clone)]
    struct Addresses(Vec<SocketAddr>);

    impl Service<Name> for Addresses {
        type Response = std::vec::IntoIter<SocketAddr>;
        type Error = io::Error;
        type Future = Ready<io::Result<Self::Response>>;

        fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, _: Name) -> Self::Future {
            ready(Ok(self.0.clone().into_iter()))
        }
    }

    /// The kernel drops the packets for a listener whose backlog is full.
    #[tokio::test]
    async fn an_address_that_drops_packets_leaves_time_for_the_next() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let full = socket.listen(0).unwrap();
        let _waiting = TcpStream::connect(full.local_addr().unwrap()).await.unwrap();
        let good = TcpListener::bind("127.0.0.1:0").await.unwrap();

        let addresses = Addresses(vec![full.local_addr().unwrap(), good.local_addr().unwrap()]);
        let timeout = Duration::from_secs(5);
        let connecting = tcp_connector(addresses, timeout).call("http://service.test".parse().unwrap());
        let stream = tokio::time::timeout(timeout, connecting).await.unwrap().unwrap();
        assert_eq!(stream.inner().peer_addr().unwrap(), good.local_addr().unwrap());
    }
}
