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
    journal: Arc<Mutex<Journal>>,
}

#[derive(Default)]
pub struct Journal {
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
        let (listener, journal) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Journal>>::default());
        let service = Self { origin: format!("http://{}", listener.local_addr().unwrap()), journal: journal.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().take(MAX_CONNECTIONS).take_while(|_| !journal.lock().unwrap().is_closed) {
                let journal = journal.clone();
                std::thread::spawn(move || serve(stream.unwrap(), &journal, percent_refused));
            }
        });
        service
    }

    pub fn close(self) -> Journal {
        let closed = Journal { is_closed: true, ..Journal::default() };
        let journal = std::mem::replace(&mut *self.journal.lock().unwrap(), closed);
        // Wakes the listener.
        drop(TcpStream::connect(self.origin.trim_start_matches("http://")));
        journal
    }
}

impl Journal {
    /// No loan came twice, or before an earlier one of its key.
    pub fn check_order(&self, keys: i64) {
        let mut last = BTreeMap::new();
        for (number, _) in &self.taken {
            let previous = last.insert(number % keys, *number).unwrap_or(number % keys - keys);
            assert_eq!(*number, previous + keys, "a key's loans came out of order");
        }
    }
}

fn serve(stream: TcpStream, journal: &Mutex<Journal>, percent_refused: u64) {
    let respond = |request: Request<Incoming>| async move {
        let number = number_of(&request.into_body().collect().await?.to_bytes());
        let is_refused = arrive(&mut journal.lock().unwrap(), number, percent_refused);
        std::thread::sleep(TAKES);
        let mut journal = journal.lock().unwrap();
        journal.in_flight = journal.in_flight.saturating_sub(1);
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
fn arrive(journal: &mut Journal, number: i64, percent_refused: u64) -> bool {
    journal.in_flight += 1;
    journal.most_in_flight = journal.most_in_flight.max(journal.in_flight);
    let is_refused = is_among(number, percent_refused) && journal.refused.insert(number);
    journal.taken.extend((!is_refused).then(|| (number, Instant::now())));
    is_refused
}
