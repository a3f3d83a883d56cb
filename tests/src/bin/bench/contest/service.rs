//! A service that takes 10 ms. Each connection has a thread, since tokio's timers would add a millisecond.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use crate::loans::{is_among, number_of};

const TAKES: Duration = Duration::from_millis(10);
const MAX_CONNECTIONS: usize = 1000;

pub struct SlowService {
    pub origin: String,
    request_log: Arc<Mutex<RequestLog>>,
}

#[derive(Default)]
pub struct RequestLog {
    /// Each loan that it took, with the time when it came.
    pub taken: Vec<(i64, Instant)>,
    pub refused: BTreeSet<i64>,
    pub most_in_flight: usize,
    in_flight: usize,
    is_closed: bool,
}

impl SlowService {
    /// That share of the loans gets a 503 the first time.
    pub fn start(percent_refused: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let request_log = Arc::<Mutex<RequestLog>>::default();
        let service =
            Self { origin: format!("http://{}", listener.local_addr().unwrap()), request_log: request_log.clone() };
        std::thread::spawn(move || {
            for stream in
                listener.incoming().take(MAX_CONNECTIONS).take_while(|_| !request_log.lock().unwrap().is_closed)
            {
                let request_log = request_log.clone();
                std::thread::spawn(move || serve(stream.unwrap(), &request_log, percent_refused));
            }
        });
        service
    }

    pub fn close(self) -> RequestLog {
        let closed = RequestLog { is_closed: true, ..RequestLog::default() };
        let request_log = std::mem::replace(&mut *self.request_log.lock().unwrap(), closed);
        // Wakes the listener.
        drop(TcpStream::connect(self.origin.trim_start_matches("http://")));
        request_log
    }
}

impl RequestLog {
    /// No loan came twice, or before an earlier one of its key.
    pub fn check_order(&self, keys: i64) {
        let mut last = BTreeMap::new();
        for (number, _) in &self.taken {
            let previous = last.insert(number % keys, *number).unwrap_or(number % keys - keys);
            assert_eq!(*number, previous + keys, "a key's loans came out of order");
        }
    }
}

fn serve(stream: TcpStream, request_log: &Mutex<RequestLog>, percent_refused: u64) {
    let respond = |request: Request<Incoming>| async move {
        let number = number_of(&request.into_body().collect().await?.to_bytes());
        let is_refused = arrive(&mut request_log.lock().unwrap(), number, percent_refused);
        std::thread::sleep(TAKES);
        let mut request_log = request_log.lock().unwrap();
        request_log.in_flight = request_log.in_flight.saturating_sub(1);
        let mut response = Response::new(String::new());
        *response.status_mut() = if is_refused { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
        Ok::<_, hyper::Error>(response)
    };
    stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    // A contender that stops may cut the connection.
    let _ = runtime.block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream).unwrap());
        hyper::server::conn::http1::Builder::new().serve_connection(stream, hyper::service::service_fn(respond)).await
    });
}

/// Whether it is refused.
fn arrive(request_log: &mut RequestLog, number: i64, percent_refused: u64) -> bool {
    request_log.in_flight += 1;
    request_log.most_in_flight = request_log.most_in_flight.max(request_log.in_flight);
    let is_refused = is_among(number, percent_refused) && request_log.refused.insert(number);
    request_log.taken.extend((!is_refused).then(|| (number, Instant::now())));
    is_refused
}
