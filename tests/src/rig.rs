//! One test's folder, config and processes.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{Broker, Client, Exited, Nixie, Record, component, nixie, wait_for, wait_until};

/// The route, its group and its source all bear the test's name.
pub struct Rig {
    pub name: String,
    pub kafka: Client,
    pub brokers: String,
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Rig {
    /// The rig uses the shared broker, with a source of that many partitions and an output topic.
    pub fn new(name: &str, partitions: i32) -> Self {
        let rig = Self::bare(&Broker::shared().address, name);
        rig.kafka.create(name, partitions, &[]);
        rig.kafka.create(&rig.topic("out"), 1, &[]);
        rig
    }

    pub fn bare(brokers: &str, name: &str) -> Self {
        Self {
            name: name.into(),
            kafka: Client::new(brokers),
            brokers: brokers.into(),
            folder: TempDir::new().unwrap(),
            variables: vec![("NIXIE_ADMIN__LISTEN".into(), "127.0.0.1:0".into())],
        }
    }

    /// Sets a variable for the processes that start from now on. The last of a name counts.
    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// `lines` go into the route's table, and may open further tables. `{name}` is the test's name.
    pub fn configure(&self, lines: &str) {
        self.configure_whole(&format!("[routes.{{name}}]\ntopics = ['{{name}}']\n{lines}"));
    }

    /// Configures the test plugin `probe`, and its output `out`.
    pub fn configure_probe(&self, lines: &str) {
        self.configure(&format!(
            "processor.plugin = '{}'\noutputs.out = '{{name}}.out'\n{lines}",
            component("probe").display()
        ));
    }

    pub fn configure_whole(&self, tables: &str) {
        let text = format!("[kafka]\nbrokers = '{}'\n{}\n", self.brokers, tables.replace("{name}", &self.name));
        fs::write(self.path("nixie.toml"), text).unwrap();
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    pub fn produce(&self, records: impl IntoIterator<Item = Record>) {
        self.kafka.produce(&self.name, records);
    }

    pub fn produce_values<'a>(&self, values: impl IntoIterator<Item = &'a str>) {
        self.produce(values.into_iter().map(Record::new));
    }

    /// The records on `{name}.{suffix}`, once there are that many.
    #[track_caller]
    pub fn expect(&self, suffix: &str, count: usize) -> Vec<Record> {
        self.kafka.expect(&self.topic(suffix), count)
    }

    pub fn commits(&self) -> Vec<i64> {
        self.commits_of(&self.name)
    }

    fn commits_of(&self, group: &str) -> Vec<i64> {
        let commits = self.kafka.commits(group, &self.name, self.kafka.partitions(&self.name));
        commits.into_iter().map(|(offset, _)| offset).collect()
    }

    #[track_caller]
    pub fn wait_for_no_lag(&self) {
        self.wait_for_group(&self.name);
    }

    /// Waits until the group has committed the whole source.
    #[track_caller]
    pub fn wait_for_group(&self, group: &str) {
        wait_until("the commits to reach the end", || self.commits_of(group) == self.kafka.ends(&self.name));
    }

    pub fn spawn(&self, arguments: &[&str]) -> Nixie {
        self.spawn_with(&[], arguments)
    }

    /// The variables apply to this process alone.
    pub fn spawn_with(&self, variables: &[(&str, &str)], arguments: &[&str]) -> Nixie {
        let own = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        nixie(self.folder.path(), arguments, &Vec::from_iter(self.variables.iter().cloned().chain(own)), "")
    }

    /// Starts a shell script in the rig's folder. In it, `$0` is nixie.
    pub fn spawn_script(&self, script: &str) -> Nixie {
        crate::process::script(self.folder.path(), script, &self.variables)
    }

    /// Runs a command to its end, which must have that status.
    #[track_caller]
    pub fn run(&self, arguments: &[&str], status: i32) -> Exited {
        self.run_on("", arguments, status)
    }

    #[track_caller]
    pub fn run_on(&self, input: &str, arguments: &[&str], status: i32) -> Exited {
        nixie(self.folder.path(), arguments, &self.variables, input).wait().expect_status(status)
    }

    /// What a command that succeeds prints with `--json`.
    #[track_caller]
    pub fn ask(&self, arguments: &[&str]) -> Vec<serde_json::Value> {
        self.run(&[arguments, &["--json"]].concat(), 0).json_lines()
    }

    pub fn write(&self, file: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(file), bytes).unwrap();
    }

    /// `nixie status`, once it is as wanted.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, is_wanted: impl Fn(&serde_json::Value) -> bool) -> serde_json::Value {
        wait_for(what, || self.ask(&["status"]).pop().filter(&is_wanted))
    }

    /// `nixie run`, once it has partitions.
    pub fn start(&self) -> Nixie {
        let mut nixie = self.spawn(&["run"]);
        nixie.wait_for_log("partitions assigned");
        nixie
    }

    #[track_caller]
    pub fn catch_up(&self) -> Exited {
        self.spawn(&["run", "--until-caught-up"]).wait().expect_status(0)
    }
}
