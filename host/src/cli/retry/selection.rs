//! The flags that say which failing records are meant.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::cli::{choose_route, load};
use crate::dlt::RecordId;
use crate::kafka::Cluster;
use crate::record::Class;
use crate::retries::{RetryContext, RetryFilter};

#[derive(clap::Args)]
#[command(next_help_heading = "Which failing records")]
pub struct SelectionOptions {
    /// Only this route's; the default is every route of the config
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Exactly this key; it may be repeated
    #[arg(long, allow_hyphen_values = true)]
    key: Vec<String>,
    /// The source record, as logs name it: topic:partition:offset; it may be repeated
    #[arg(long, value_name = "ID")]
    origin: Vec<RecordId>,
    /// The class of the failure; it may be repeated
    #[arg(long, ignore_case = true, value_parser = Class::ALL.map(Class::name))]
    class: Vec<String>,
    /// Exactly this error type; it may be repeated
    #[arg(long, value_name = "TYPE")]
    error_type: Vec<String>,
    /// A W3C or B3 trace id
    #[arg(long, value_name = "ID")]
    trace_id: Option<String>,
    /// At most this many, of those that have been failing longest
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

impl SelectionOptions {
    pub async fn connect(&self, config: &Path) -> Result<RetryContext> {
        let (config, settings) = load(config)?;
        let routes = match &self.route {
            Some(name) => vec![choose_route(&config, Some(name))?],
            None => config.routes.values().collect(),
        };
        RetryContext::connect(&Arc::new(Cluster::new(settings)?), &config, &routes).await
    }

    pub fn filter(&self) -> RetryFilter {
        RetryFilter {
            keys: self.key.clone(),
            origins: self.origin.iter().cloned().collect(),
            classes: self.class.iter().map(|class| class.to_ascii_lowercase()).collect(),
            error_types: self.error_type.clone(),
            trace_id: self.trace_id.clone(),
            limit: self.limit.map(NonZeroUsize::get),
        }
    }
}
