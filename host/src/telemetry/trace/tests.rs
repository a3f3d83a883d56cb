use std::sync::Arc;

use super::*;
use crate::record::{Content, Header};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SPAN: &str = "b7ad6b7169203331";

fn tracer(success_ratio: f64, variables: &[(&str, &str)]) -> Tracer {
    let config = Tracing { success_ratio: success_ratio.try_into().unwrap(), ..Tracing::default() };
    Tracer::new(config, &variables.iter().copied().collect(), None, Some(Box::new(|_| {})))
}

/// Headers are `name=value`, with `T` and `S` for the two ids.
fn record(offset: i64, headers: &str) -> Record {
    let headers = headers.replace("=T", &format!("={TRACE}")).replace("-T", &format!("-{TRACE}"));
    let headers = headers.replace("=S", &format!("={SPAN}")).replace("-S-", &format!("-{SPAN}-"));
    let headers = headers.split_whitespace().filter_map(|header| header.split_once('='));
    let headers = headers.map(|(name, value)| Header { name: name.as_bytes(), value: Some(value.as_bytes()) });
    let origin = Origin { topic: "orders".into(), partition: 0, offset, timestamp: None };
    Record::fresh(origin, Content::new(None, None, headers))
}

#[test]
fn each_kind_of_context_is_continued() {
    let tracer = tracer(0.0, &[]);
    let none = "0000000000000000";
    for (headers, span, is_sampled) in [
        ("traceparent=00-T-S-01", SPAN, true),
        ("traceparent=00-T-S-02", SPAN, false),
        ("traceparent=cc-T-S-01-future0", SPAN, true),
        ("TraceParent=00-T-S-03 trace-id=11111111111111111111111111111111", SPAN, true),
        ("b3=T-S-d", SPAN, true),
        ("traceparent=broken b3=T-S-0", SPAN, false),
        ("x-b3-traceid=T X-B3-spanid=S X-B3-sampled=1", SPAN, true),
        ("x-b3-traceid=T x-b3-spanid=S", SPAN, false),
        ("trace-id=T", none, false),
        ("trace-id=0AF7651916CD43DD8448EB211C80319C", none, false),
    ] {
        let record = record(0, headers);
        assert_eq!(tracer.is_recorded(&record), is_sampled, "{headers}");
        let parent = tracer.record_trace(&record).parent.clone();
        assert_eq!([parent.trace_id().to_string(), parent.span_id().to_string()], [TRACE, span], "{headers}");
    }
}

#[test]
fn a_record_with_no_valid_context_gets_the_trace_of_its_origin() {
    let tracer = tracer(0.0, &[]);
    let own = tracer.trace_id(&record(0, ""));
    assert_ne!(own, tracer.trace_id(&record(1, "")));
    for headers in [
        "traceparent=",
        "traceparent=00-abc-S-01",
        "traceparent=00-00000000000000000000000000000000-S-01",
        "traceparent=ff-T-S-01",
        "b3=1",
        "b3=T-0000000000000000-1",
        "trace-id=abc",
        "trace-id=+af7651916cd43dd8448eb211c80319c",
        "trace-id=0af76519-16cd-43dd-8448-eb211c80319c",
    ] {
        assert_eq!(tracer.trace_id(&record(0, headers)), own, "{headers}");
    }
}

#[test]
fn the_ratio_and_the_sampler_choose_among_successes() {
    let taken = |tracer: &Tracer, headers| (0..1000).filter(|at| tracer.is_recorded(&record(*at, headers))).count();
    let of_three = |tracer| ["traceparent=00-T-S-01", "traceparent=00-T-S-00", ""].map(|it| taken(&tracer, it));
    assert_eq!(of_three(tracer(0.0, &[])), [1000, 0, 0]);
    assert_eq!(of_three(tracer(1.0, &[])), [1000; 3]);
    assert_eq!(of_three(tracer(1.0, &[("OTEL_TRACES_SAMPLER", "always_off")])), [0; 3]);
    assert_eq!(of_three(tracer(0.0, &[("OTEL_TRACES_SAMPLER", "parentbased_always_on")])), [1000, 0, 1000]);
    let quarter = [("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.25")];
    assert!((200..300).contains(&taken(&tracer(0.0, &quarter), "")));
}

#[test]
fn the_chosen_formats_are_passed_on_and_none_twice() {
    let record = Arc::new(record(0, "traceparent=00-T-S-01 tracestate=a=1 baggage=user=7"));
    let names = |variables, own: &str| {
        let mut request = hyper::Request::get("http://127.0.0.1:1").header(own, "own").body(()).unwrap();
        drop(tracer(0.0, variables).begin_request(&record, &mut request));
        assert_eq!(request.headers()[own], "own");
        request.headers().keys().map(|name| name.as_str()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(&[], "accept"), "accept traceparent tracestate baggage");
    assert_eq!(names(&[], "traceparent"), "traceparent baggage");
    assert_eq!(
        names(&[("OTEL_PROPAGATORS", "b3, b3multi")], "accept"),
        "accept b3 x-b3-traceid x-b3-spanid x-b3-sampled"
    );
    assert_eq!(names(&[("OTEL_PROPAGATORS", "none")], "accept"), "accept");
}
