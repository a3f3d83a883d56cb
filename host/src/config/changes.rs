//! Finds the changes to a config that a running process cannot apply.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Config;

impl Config {
    /// Lists the keys that differ, outside the routes' `processor` and `classifier` tables. It reveals no value.
    pub fn changes_that_need_a_restart(&self, new: &Self) -> Vec<String> {
        let mut keys = Vec::new();
        compare(&self.tree, &new.tree, &[], &mut keys);
        keys
    }
}

fn compare(old: &Value, new: &Value, path: &[&str], keys: &mut Vec<String>) {
    match (old, new, path) {
        (_, _, ["routes", _, "processor" | "classifier"]) => {}
        (Value::Object(before), Value::Object(after), _) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(&old[key], &new[key], &[path, &[key]].concat(), keys);
            }
        }
        _ if old != new => keys.push(path.join(".")),
        _ => {}
    }
}
