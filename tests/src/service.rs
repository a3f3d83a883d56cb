//! An HTTP service on loopback, for plugins to call.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{HeaderMap, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    pub body: String,
    pub bytes: Bytes,
    pub headers: HeaderMap,
    pub at: Instant,
    /// Which of the service's connections it came on.
    pub connection: usize,
    /// What it was answered.
    pub status: u16,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub header: Option<(&'static str, String)>,
    pub after: Duration,
}

impl Reply {
    pub fn now(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn after(millis: u64, status: u16) -> Self {
        Self { after: Duration::from_millis(millis), ..Self::now(status) }
    }

    pub fn never() -> Self {
        Self::after(3_600_000, 504)
    }
}

type Answer = Box<dyn FnMut(&Request) -> Reply + Send>;

struct State {
    answer: Answer,
    requests: Vec<Request>,
    discards_requests: bool,
}

pub struct Service {
    pub origin: String,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

impl Service {
    pub fn start(answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        Self::start_at("127.0.0.1:0", answer)
    }

    pub fn start_at(address: &str, answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(address)).unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let state =
            Arc::new(Mutex::new(State { answer: Box::new(answer), requests: Vec::new(), discards_requests: false }));
        let shared = state.clone();
        runtime.spawn(async move {
            for connection in 0.. {
                let stream = listener.accept().await.unwrap().0;
                let state = shared.clone();
                stream.set_nodelay(true).unwrap();
                let serve = hyper::service::service_fn(move |request| respond(state.clone(), connection, request));
                tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), serve));
            }
        });
        Self { origin, state, _runtime: runtime }
    }

    /// Makes the service keep no requests, for long runs.
    pub fn without_history(self) -> Self {
        self.state.lock().unwrap().discards_requests = true;
        self
    }

    pub fn answer(&self, answer: impl FnMut(&Request) -> Reply + Send + 'static) {
        self.state.lock().unwrap().answer = Box::new(answer);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().unwrap().requests.len()
    }

    /// The bodies that it has accepted, in order.
    pub fn accepted(&self) -> Vec<String> {
        self.requests().into_iter().filter(|request| request.status == 200).map(|request| request.body).collect()
    }

    /// The lines of a route whose `builtin:http` posts to `origin`.
    pub fn processor(origin: &str) -> String {
        format!(
            "processor.plugin = 'builtin:http'\nprocessor.settings.url = '{origin}/in'\nprocessor.allow_http = ['{origin}']\n"
        )
    }
}

async fn respond(
    state: Arc<Mutex<State>>,
    connection: usize,
    request: hyper::Request<Incoming>,
) -> Result<Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    // A client that was killed in mid-request has had no effect.
    let Ok(body) = body.collect().await else { return Ok(Response::default()) };
    let path = head.uri.path().into();
    let bytes = body.to_bytes();
    let body = String::from_utf8_lossy(&bytes).into_owned();
    let request =
        Request { path, body: body.clone(), bytes, headers: head.headers, at: Instant::now(), connection, status: 0 };
    let reply = {
        let mut state = state.lock().unwrap();
        let reply = (state.answer)(&request);
        if !state.discards_requests {
            state.requests.push(Request { status: reply.status, ..request });
        }
        reply
    };
    if !reply.after.is_zero() {
        tokio::time::sleep(reply.after).await;
    }
    let response =
        reply.header.into_iter().fold(Response::builder(), |response, (name, value)| response.header(name, value));
    Ok(response.status(reply.status).body(format!("about {body}")).unwrap())
}
