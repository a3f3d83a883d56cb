//! The `message` resource. A call has one message, so its handle says nothing.

use wasmtime::component::Resource;
use wasmtime::{Result, format_err};

use super::bindings::{Header, Host, HostMessage, Message, Origin};
use super::state::InstanceState;
use crate::record::{self, Content, Output, Record};

/// Each output is charged this besides its bytes, so that the number of empty ones is bounded too.
const OUTPUT_OVERHEAD_BYTES: usize = 512;

impl InstanceState {
    fn record(&self) -> Result<&Record> {
        self.call.record.as_deref().ok_or_else(|| format_err!("a message was used outside its call"))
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
