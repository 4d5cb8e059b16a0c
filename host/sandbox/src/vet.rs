//! Checks a plugin as a server would at load, with no server, model, settings or grants.

use std::path::Path;
use std::sync::Arc;

use crate::{
    Compiled, Error, Job, JobCounts, JobSearch, JobStore, KeyValue, Limits, LoadError, Models,
    Mount, NewJobs, Plugin, PluginFile, PluginSet, Rules, Sandbox, Scope, Space, Stored, Unmetered,
    Write, Written, trial,
};

/// Compiles and links a plugin, lays out its routes beside `host_paths`, and starts it once. The
/// code is kept under `cache_dir`, so that a server on this machine need not compile it again.
pub async fn vet(file: PluginFile, cache_dir: &Path, host_paths: &[&str]) -> Result<(), LoadError> {
    let storage = Arc::new(NoStorage);
    let sandbox = Sandbox::new(Limits::default(), Some(cache_dir), storage.clone(), storage)?;
    let compiled = Compiled::new(&sandbox, file, None).await?;
    let mut mount = Mount::default();
    if compiled.manifest().mount.required == Some(true) {
        mount.prefix = "/mounted".to_owned();
    }
    let plugin = Plugin::ungranted(&compiled, mount);
    let set = PluginSet::new(vec![plugin.clone()], host_paths, &Rules::default())?;
    let tenant = Unmetered::new("default", sandbox.account());
    let scope = Scope::new(
        sandbox,
        set.into(),
        Models::default(),
        tenant,
        "trial",
        None,
    );
    trial(&scope, &plugin).await
}

/// A plugin with no grants never gets this far.
struct NoStorage;

fn absent<'a, T: 'a>() -> Stored<'a, T> {
    Box::pin(async { Err("there is no store".to_owned()) })
}

impl KeyValue for NoStorage {
    fn get<'a>(&'a self, _: &'a Space, _: &'a str) -> Stored<'a, Option<Vec<u8>>> {
        absent()
    }

    fn write<'a>(&'a self, _: &'a Space, _: Write) -> Stored<'a, Written> {
        absent()
    }

    fn list<'a>(
        &'a self,
        _: &'a Space,
        _: &'a str,
        _: Option<&'a str>,
        _: usize,
    ) -> Stored<'a, Vec<String>> {
        absent()
    }
}

impl JobStore for NoStorage {
    fn submit<'a>(&'a self, _: &'a Space, _: NewJobs) -> Stored<'a, Result<(), Error>> {
        absent()
    }

    fn get<'a>(&'a self, _: &'a Space, _: &'a str) -> Stored<'a, Option<Job>> {
        absent()
    }

    fn collect<'a>(&'a self, _: &'a Space, _: &'a str) -> Stored<'a, Option<Job>> {
        absent()
    }

    fn find<'a>(&'a self, _: &'a Space, _: &'a JobSearch) -> Stored<'a, Vec<Job>> {
        absent()
    }

    fn count<'a>(&'a self, _: &'a Space, _: &'a str) -> Stored<'a, JobCounts> {
        absent()
    }

    fn cancel<'a>(&'a self, _: &'a Space, _: &'a str) -> Stored<'a, ()> {
        absent()
    }

    fn remove<'a>(&'a self, _: &'a Space, _: &'a str) -> Stored<'a, ()> {
        absent()
    }
}
