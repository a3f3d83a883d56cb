//! Limits a request's method and authority, which wasmtime would keep at any length outside a plugin's `memory`.

use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::http::types::{HostOutgoingRequest, Method, OutgoingRequest};

use crate::plugin::state::InstanceState;

const INTERFACE: &str = "wasi:http/types@0.2.12";
const MAX_BYTES: usize = 1024;

type Store<'a> = StoreContextMut<'a, InstanceState>;
type Request = Resource<OutgoingRequest>;

pub fn bound(linker: &mut Linker<InstanceState>) -> Result<()> {
    let mut types = linker.allow_shadowing(true).instance(INTERFACE)?;
    types.func_wrap(
        "[method]outgoing-request.set-method",
        |mut store: Store, (request, method): (Request, Method)| {
            let is_too_long = matches!(&method, Method::Other(name) if name.len() > MAX_BYTES);
            Ok((if is_too_long { Err(()) } else { store.data_mut().http().set_method(request, method)? },))
        },
    )?;
    let set_authority = |mut store: Store, (request, authority): (Request, Option<String>)| {
        let is_too_long = authority.as_ref().is_some_and(|authority| authority.len() > MAX_BYTES);
        Ok((if is_too_long { Err(()) } else { store.data_mut().http().set_authority(request, authority)? },))
    };
    types.func_wrap("[method]outgoing-request.set-authority", set_authority)
}
