wasmtime::component::bindgen!({
    world: "batch-processor-plugin",
    imports: {
        "nixie:plugin/types.[method]message.value-json": async | trappable,
        "nixie:plugin/types.[method]message.key-json": async | trappable,
        default: trappable,
    },
});

pub use nixie::plugin::batch;
pub use nixie::plugin::types::{Class, Failure, Header, Host, HostMessage, Message, Origin, Verdict, add_to_linker};

/// Each of these names an interface and its one function. wasmtime also finds compatible versions by them.
pub const PROCESS: (&str, &str) = ("nixie:plugin/processor@1.0.0", "process");
pub const PROCESS_BATCH: (&str, &str) = ("nixie:plugin/batch-processor@1.0.0", "process-batch");
pub const CLASSIFY: (&str, &str) = ("nixie:plugin/classifier@1.0.0", "classify");
pub const CONFIGURE: (&str, &str) = ("nixie:plugin/lifecycle@1.0.0", "configure");
