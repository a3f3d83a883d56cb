//! What an errand would change, what would come of it, and what harm it could do.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::errand::{Prepared, Redrive};
use super::plan::Parcel;
use super::prediction::{Oracle, Prediction};
use super::warnings::{self, Warning};
use super::{Desk, Letter, export};
use crate::config::Route;

#[derive(Default, Serialize)]
pub struct Forecast {
    pub letters: usize,
    pub changed: usize,
    pub would_succeed: usize,
    pub would_fail: usize,
    pub unknown: usize,
    pub done_before: usize,
    pub left_out: usize,
}

/// One letter's redrive.
pub struct Preview<'a> {
    pub letter: Letter<'a>,
    pub parcel: &'a Parcel,
    pub prediction: Prediction,
}

impl Prepared {
    /// Those whose plugins a prediction needs.
    pub fn routes(&self, desk: &Desk) -> Vec<Arc<Route>> {
        let routes = self.plan.parcels().filter_map(|(chosen, _)| desk.chosen(chosen).route);
        BTreeMap::from_iter(routes.map(|route| (&route.name, route))).into_values().cloned().collect()
    }

    /// Without predictions.
    pub fn counts(&self) -> Forecast {
        Forecast {
            letters: self.plan.moves.len(),
            changed: self.plan.parcels().filter(|(_, parcel)| parcel.fixed.is_some()).count(),
            done_before: self.choice.done_before,
            left_out: self.plan.left_out.len(),
            ..Forecast::default()
        }
    }

    pub async fn forecast(
        &self,
        desk: &Desk,
        Redrive { target, .. }: &Redrive,
        oracle: &Oracle,
        mut each: impl FnMut(&Preview) -> Result<()>,
    ) -> Result<Forecast> {
        let mut forecast = self.counts();
        for (chosen, parcel) in self.plan.parcels() {
            desk.require_asker()?;
            let letter = desk.chosen(chosen);
            let prediction = oracle.predict(&letter, parcel, target).await;
            *match prediction {
                Prediction::Succeeds => &mut forecast.would_succeed,
                Prediction::Fails { .. } => &mut forecast.would_fail,
                Prediction::Unknown { .. } => &mut forecast.unknown,
            } += 1;
            each(&Preview { letter, parcel, prediction })?;
        }
        Ok(forecast)
    }

    pub fn warnings(&self, desk: &Desk) -> Vec<Warning> {
        let mut all = self.omissions();
        all.extend(warnings::of_closed(&self.plan, self.errand.deed.action()));
        if let Some(Redrive { target, .. }) = self.errand.deed.redrive() {
            all.extend(warnings::of_plan(&self.plan));
            all.extend(warnings::of_cluster(desk, &self.plan, target));
        }
        all
    }
}

impl Preview<'_> {
    pub fn json(&self) -> Value {
        let Self { letter, parcel, prediction } = self;
        let mut fields = json!({
            "id": letter.at.to_string(),
            "topic": parcel.topic,
            "partition": parcel.partition,
            "changed": parcel.fixed.is_some(),
            "prediction": prediction,
        });
        for (name, content) in [("before", &parcel.original), ("after", parcel.content())] {
            let (name, value) = export::field(name, content.value());
            fields[name] = value;
        }
        fields
    }
}
