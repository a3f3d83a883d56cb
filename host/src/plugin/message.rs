//! The `message` resource. A call has one message, so its handle says nothing.

use std::pin::pin;

use wasmtime::component::Resource;
use wasmtime::{Result, format_err};

use super::bindings::{Failure, Header, Host, HostMessage, Message, Origin};
use super::outcome;
use super::state::InstanceState;
use crate::record::{self, Content, Output, Record};
use crate::registry::{DecodeError, Frame, Part};

/// Each output is charged this besides its bytes, so that the number of empty ones is bounded too.
const OUTPUT_OVERHEAD_BYTES: usize = 512;

impl InstanceState {
    fn record(&self) -> Result<&Record> {
        Ok(self.call.present_record().ok_or_else(|| format_err!("a message was used outside its call"))?)
    }

    /// What is no fault of the record ends the call, so that no plugin can take it for one, or go on without the value.
    async fn json(&mut self, part: Part) -> Result<Result<Option<Vec<u8>>, Failure>> {
        let (content, call) = (&self.record()?.content, &self.call);
        let Some(frame) = Frame::of(content, part) else { return Ok(Ok(part.of(content).map(Vec::from))) };
        let (registry, call_timer) = (&call.grants.registry, &call.call_timer);
        match call_timer.uncounted(pin!(registry.decode(&frame))).await {
            Ok(json) => Ok(Ok(Some(json))),
            Err(DecodeError::Corrupt(cause)) => Ok(Err(outcome::for_plugin(&outcome::undecodable(cause)))),
            Err(error) => Err(error.into()),
        }
    }

    fn output(&mut self, name: String, content: Option<Content>) -> Result<()> {
        let size = content.as_ref().unwrap_or(&self.record()?.content).size();
        let Some(outputs) = &mut self.call.outputs else { return Ok(()) };
        let Some(topic) = self.call.grants.route.output_topic(&name) else {
            self.call.undeclared_output.get_or_insert(name);
            return Ok(());
        };
        outputs.push(Output { topic, content, label: None });
        self.budget.charge_output(size + OUTPUT_OVERHEAD_BYTES)
    }
}

impl Host for InstanceState {}

impl HostMessage for InstanceState {
    fn key(&mut self, _: Resource<Message>) -> Result<Option<Vec<u8>>> {
        Ok(self.record()?.content.key().map(Vec::from))
    }

    fn value(&mut self, _: Resource<Message>) -> Result<Option<Vec<u8>>> {
        Ok(self.record()?.content.value().map(Vec::from))
    }

    async fn value_json(&mut self, _: Resource<Message>) -> Result<Result<Option<Vec<u8>>, Failure>> {
        self.json(Part::Value).await
    }

    async fn key_json(&mut self, _: Resource<Message>) -> Result<Result<Option<Vec<u8>>, Failure>> {
        self.json(Part::Key).await
    }

    fn has_registry(&mut self, _: Resource<Message>) -> Result<bool> {
        Ok(self.call.grants.registry.is_configured())
    }

    fn header(&mut self, _: Resource<Message>, name: String) -> Result<Option<Vec<u8>>> {
        Ok(self.record()?.content.header(&name).map(Vec::from))
    }

    fn headers(&mut self, _: Resource<Message>) -> Result<Vec<Header>> {
        let copy = |header: record::Header| Header {
            name: String::from_utf8_lossy(header.name).into_owned(),
            value: header.value.map(Vec::from),
        };
        Ok(self.record()?.content.headers().map(copy).collect())
    }

    fn origin(&mut self, _: Resource<Message>) -> Result<Origin> {
        let origin = &self.record()?.origin;
        Ok(Origin {
            topic: origin.topic.to_string(),
            partition: origin.partition,
            offset: origin.offset,
            timestamp_ms: origin.timestamp.map(|timestamp| timestamp.millis),
        })
    }

    fn attempt(&mut self, _: Resource<Message>) -> Result<u32> {
        Ok(self.call.attempt)
    }

    fn redrives(&mut self, _: Resource<Message>) -> Result<u32> {
        Ok(self.record()?.redrives())
    }

    fn emit(
        &mut self,
        _: Resource<Message>,
        output: String,
        key: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
        headers: Vec<Header>,
    ) -> Result<()> {
        let has = |name: &str| headers.iter().any(|header| header.name.eq_ignore_ascii_case(name));
        let context = self.call.grants.telemetry.tracer.output_headers(self.record()?, has);
        let own = headers.iter().map(|header| (header.name.as_str(), header.value.as_deref()));
        let all = own.chain(context.iter().map(|(name, value)| (*name, Some(value.as_bytes()))));
        let headers = all.map(|(name, value)| record::Header { name: name.as_bytes(), value });
        self.output(output, Some(Content::new(key.as_deref(), value.as_deref(), headers)))
    }

    fn forward(&mut self, _: Resource<Message>, output: String) -> Result<()> {
        self.output(output, None)
    }

    fn drop(&mut self, _: Resource<Message>) -> Result<()> {
        Ok(())
    }
}
