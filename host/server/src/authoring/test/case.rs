//! The files of cases.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::outside::Canned;
use super::request::Request;
use super::setup::{self, Setup};
use super::{checks, matching, strict};
use crate::anchor;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// What `expect` may have.
const OF_A_REQUEST: [&str; 7] = ["status", "headers", "json", "text", "events", "log", "sent"];
const OF_A_CHAT: [&str; 11] = [
    "prompt",
    "segments",
    "tokens",
    "text",
    "reasoning",
    "tool_calls",
    "deltas",
    "finish",
    "error",
    "log",
    "sent",
];

pub struct Case {
    /// Its file's name, with no folder.
    pub file: String,
    pub name: String,
    pub setup: Setup,
    /// The checks that must not start from it.
    pub skip: Vec<String>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub request: Request,
    /// An object that is never empty.
    pub expect: Value,
    /// A pointer into the answer for each name.
    pub keep: BTreeMap<String, String>,
    pub retry: bool,
    /// Whether the plugin may trap or make a server error.
    pub may_fail: bool,
}

impl Case {
    pub fn title(&self) -> String {
        format!("{}: {}", self.file, self.name)
    }
}

/// A file and a case as they are written. serde cannot refuse unknown keys in a flattened struct.
macro_rules! with_setup {
    (struct $name:ident { $($field:ident: $type:ty,)* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "an object")]
        struct $name {
            $($field: $type,)*
            model: Option<Value>,
            models: Option<Vec<Value>>,
            settings: Option<Map<String, Value>>,
            grants: Option<Vec<String>>,
            http: Option<Vec<Canned>>,
            skip: Option<Vec<String>>,
        }
    };
}

with_setup! {
    struct WrittenFile {
        cases: Vec<WrittenCase>,
    }
}

with_setup! {
    struct WrittenCase {
        name: String,
        steps: Option<Vec<WrittenStep>>,
        request: Option<Value>,
        chat: Option<Value>,
        expect: Option<Value>,
        keep: Option<BTreeMap<String, String>>,
        retry: Option<bool>,
        may_fail: Option<bool>,
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct WrittenStep {
    request: Option<Value>,
    chat: Option<Value>,
    expect: Option<Value>,
    keep: Option<BTreeMap<String, String>>,
    retry: Option<bool>,
    may_fail: Option<bool>,
}

/// The cases of a file, or of a folder's `.json` files in the order of their names.
pub fn read_all(path: &Path, base: &Setup) -> Result<Vec<Case>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let entries = fs::read_dir(path).and_then(|all| all.map(|one| Ok(one?.path())).collect());
        files = entries.with_context(|| format!("cannot read {}", path.display()))?;
        files.retain(|file| {
            let name = name_of(file).to_lowercase();
            name.ends_with(".json") && !name.starts_with('.') && !file.is_dir()
        });
        files.sort();
    }
    let read = |file: &PathBuf| read(file, base).with_context(|| file.display().to_string());
    let cases: Result<Vec<_>> = files.iter().map(read).collect();
    Ok(cases?.into_iter().flatten().collect())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

fn read(path: &Path, base: &Setup) -> Result<Vec<Case>> {
    let size = fs::metadata(path)?.len();
    ensure!(size <= MAX_FILE_BYTES, "it is over 16 MiB; split it");
    let bytes = fs::read(path)?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged, "it is not UTF-8; save it as such");
    let mut file: WrittenFile = strict::parse(&text)?;
    ensure!(!file.cases.is_empty(), "`cases` is empty");

    let path = std::path::absolute(path)?;
    let resolve = |case: WrittenCase, file: &WrittenFile| {
        let context = format!("in the case {:?}", case.name);
        resolve(case, file, &path, base).context(context)
    };
    let cases = std::mem::take(&mut file.cases).into_iter();
    cases.map(|case| resolve(case, &file)).collect()
}

fn resolve(case: WrittenCase, file: &WrittenFile, path: &Path, base: &Setup) -> Result<Case> {
    let mut setup = base.clone();
    let scripts = match (&case.model, &case.models) {
        (None, None) => (&file.model, &file.models),
        own => own,
    };
    match scripts {
        (Some(_), Some(_)) => bail!("give `model` or `models`, and not both"),
        (Some(script), None) => setup.models = setup::scripts(std::slice::from_ref(script))?,
        (None, Some(scripts)) => setup.models = setup::scripts(scripts)?,
        (None, None) => {}
    }
    let settings = case.settings.or_else(|| file.settings.clone());
    setup.settings.extend(settings.unwrap_or_default());
    let grants = case.grants.as_ref().or(file.grants.as_ref());
    let anchored = |grant: &String| anchor::grant(grant, path.parent().unwrap_or(path));
    (setup.grants).extend(grants.into_iter().flatten().map(anchored));
    setup.http = case.http.or_else(|| file.http.clone()).unwrap_or_default();
    setup.http.iter().try_for_each(Canned::check)?;

    let skip = case.skip.or_else(|| file.skip.clone()).unwrap_or_default();
    let names = checks::ALL.map(|check| check.name);
    if let Some(name) = skip.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("`skip` has {name:?}, but the checks are {names:?}");
    }

    let lone = WrittenStep {
        request: case.request,
        chat: case.chat,
        expect: case.expect,
        keep: case.keep,
        retry: case.retry,
        may_fail: case.may_fail,
    };
    let steps = match case.steps {
        None => vec![step(lone)?],
        Some(steps) if steps.is_empty() => bail!("`steps` is empty"),
        Some(_) if lone != WrittenStep::default() => {
            bail!("with `steps`, each `request`, `chat` and `expect` belongs in a step")
        }
        Some(steps) => {
            let read = |(one, number)| step(one).with_context(|| format!("in step {number}"));
            steps
                .into_iter()
                .zip(1..)
                .map(read)
                .collect::<Result<_>>()?
        }
    };
    Ok(Case {
        file: name_of(path),
        name: case.name,
        setup,
        skip,
        steps,
    })
}

fn step(step: WrittenStep) -> Result<Step> {
    let mut expect = step.expect.context("it needs an `expect`")?;
    let request = match (step.request, step.chat) {
        (Some(request), None) => {
            strict::only_keys(&expect, "a request's `expect`", &OF_A_REQUEST)?;
            Request::written(request)?
        }
        (None, Some(chat)) => {
            strict::only_keys(&expect, "a chat's `expect`", &OF_A_CHAT)?;
            let asks = |key| !expect[key].is_null();
            let shows_prompt = asks("prompt") || asks("segments");
            Request::written_chat(chat)?.showing(shows_prompt, asks("tokens"))
        }
        _ => bail!("it needs either a `request` or a `chat`"),
    };
    if let Some(headers) = expect.get_mut("headers").and_then(Value::as_object_mut) {
        let names = std::mem::take(headers).into_iter();
        *headers = (names.map(|(name, value)| (name.to_lowercase(), value))).collect();
    }
    if let Some(keys) = expect.as_object_mut() {
        keys.retain(|_, value| !value.is_null());
        ensure!(!keys.is_empty(), "`expect` is empty, so it asserts nothing");
    }
    matching::check(&expect)?;
    let keep = step.keep.unwrap_or_default();
    let is_pointer = |text: &String| text.is_empty() || text.starts_with('/');
    ensure!(
        keep.values().all(is_pointer),
        "`keep` takes JSON pointers, such as \"/id\""
    );
    let statuses = [&expect["status"], &expect["error"]["status"]];
    let expects_5xx = statuses.iter().any(|status| status.as_u64() >= Some(500));
    Ok(Step {
        may_fail: step.may_fail.unwrap_or(expects_5xx),
        request,
        expect,
        keep,
        retry: step.retry.unwrap_or(false),
    })
}
