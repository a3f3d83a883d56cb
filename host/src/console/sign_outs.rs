//! When each token's holder last signed out, which ends the sessions that began before.
//!
//! It is kept on the routes' control topics, so that every console knows it, also after a restart.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::Backend;
use crate::clock::now;
use crate::control::{Attribution, ControlRecord};
use crate::record::Millis;

pub struct SignOuts {
    started_at: Millis,
    /// These take effect here at once, also while Kafka is away.
    own: Mutex<BTreeMap<String, Millis>>,
}

impl SignOuts {
    pub fn new() -> Self {
        Self { started_at: now(), own: Mutex::default() }
    }

    /// With no control topic nothing outlasts the process, so its start ends all earlier sessions.
    pub fn last(&self, backend: Option<&Backend>, name: &str) -> Millis {
        let controls = Vec::from_iter(backend.iter().flat_map(|it| it.routes.values()).flat_map(|it| it.lookup()));
        let shared = controls.iter().filter_map(|control| control.state.borrow().signed_out_at(name));
        let own = self.own.lock().unwrap_or_else(PoisonError::into_inner).get(name).copied();
        let start = (backend.is_some() && controls.is_empty()).then_some(self.started_at);
        shared.chain(own).chain(start).max().unwrap_or(0)
    }

    pub fn add(&self, backend: Option<&Backend>, name: &str, at: Millis) {
        self.own.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), at);
        let record = ControlRecord::SignOut(Attribution { at, by: name.into() });
        for control in backend.iter().flat_map(|it| it.routes.values()).flat_map(|it| it.lookup()) {
            control.warn_on_failure(control.send(&record));
        }
    }
}
