//! Downloads from a mock hub into a cache of the test's own.

mod downloads;
mod mock_hub;
mod selection;

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mock_hub::{COMMIT, Fault, Request, State};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::hub::{Hub, HubName};
use super::selection::Wanted;
use super::{Source, tags};
use crate::Error;
use crate::gguf::Gguf;

const SHARD: &str = "model-00002-of-00002.safetensors";

/// A fixture's files, under `prefix`.
fn files_of(fixture: &str, prefix: &str) -> BTreeMap<String, Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/fixtures")
        .join(fixture);
    let mut files = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match fs::read(entry.path()) {
            Ok(bytes) => files.extend([(format!("{prefix}{name}"), bytes)]),
            Err(_) => files.extend(files_of(&format!("{fixture}/{name}"), &format!("{name}/"))),
        }
    }
    files
}

struct Setup {
    hub: Hub,
    state: Arc<Mutex<State>>,
    _cache: TempDir,
}

impl Setup {
    /// The repository holds the tiny model in both formats.
    fn new() -> Self {
        Self::with(files_of("tiny-llama", ""))
    }

    fn with(files: BTreeMap<String, Vec<u8>>) -> Self {
        let (endpoint, state) = mock_hub::start(files);
        let cache = TempDir::new().unwrap();
        let timeout = Duration::from_secs(60);
        let hub = Hub {
            endpoint,
            cache: cache.path().into(),
            token: None,
            offline: false,
            retry_pause: Duration::ZERO,
            listing_timeout: timeout,
            stall_timeout: timeout,
        };
        Self {
            hub,
            state,
            _cache: cache,
        }
    }

    fn fetch(&self, spec: &str) -> Result<Source, String> {
        self.get(Hub::fetch, spec, Wanted::Model)
    }

    fn get(
        &self,
        way: fn(&Hub, &HubName<'_>, Wanted) -> Result<Source, Error>,
        spec: &str,
        wanted: Wanted,
    ) -> Result<Source, String> {
        self.state.lock().requests.clear();
        way(&self.hub, &HubName::parse(spec).unwrap(), wanted).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn assert_refused(&self, spec: &str, words: &str) {
        let message = self.fetch(spec).unwrap_err();
        assert!(message.contains(words), "expected {words:?} in: {message}");
    }

    /// The files that the last fetch downloaded.
    fn downloads(&self) -> Vec<String> {
        let name = |request: &Request| {
            let name = request.path.strip_prefix("/content/")?;
            (request.method == "GET").then(|| name.to_owned())
        };
        self.state.lock().requests.iter().filter_map(name).collect()
    }

    fn requests(&self) -> usize {
        self.state.lock().requests.len()
    }
}

#[test]
fn only_the_needed_files_are_downloaded_and_only_once() {
    let setup = Setup::new();
    let folder = setup
        .hub
        .cache
        .join("models--owner--model/snapshots")
        .join(COMMIT);
    assert_eq!(
        setup.fetch("owner/model"),
        Ok(Source::Folder(folder.clone()))
    );
    let expected = [
        "config.json",
        "chat_template.jinja",
        "generation_config.json",
        "tokenizer_config.json",
        "tokenizer.json",
        "model.safetensors.index.json",
        "model-00001-of-00002.safetensors",
        SHARD,
    ];
    assert_eq!(setup.downloads(), expected);
    open_checkpoint(&folder);

    assert_eq!(setup.fetch("owner/model"), Ok(Source::Folder(folder)));
    assert_eq!(setup.requests(), 0);
}

#[test]
fn files_that_the_repository_lacks_are_not_asked_for_again() {
    let setup = Setup::new();
    setup
        .state
        .lock()
        .files
        .retain(|name, _| !name.starts_with("generation") && !name.starts_with("chat"));
    setup.fetch("owner/model").unwrap();
    setup.fetch("owner/model").unwrap();
    assert_eq!(setup.requests(), 0);
}

#[test]
fn a_cache_without_the_template_is_completed_or_else_used_as_it_is() {
    let mut setup = Setup::new();
    let Ok(Source::Folder(folder)) = setup.fetch("owner/model") else {
        panic!("no folder")
    };
    fs::remove_file(folder.join("chat_template.jinja")).unwrap();

    setup.hub.offline = true;
    setup.fetch("owner/model").unwrap();
    setup.hub.offline = false;
    setup.fetch("owner/model").unwrap();
    assert!(folder.join("chat_template.jinja").exists());
}

#[test]
fn a_tag_downloads_every_part_of_its_gguf_file() {
    let setup = Setup::new();
    let Ok(Source::Gguf(path)) = setup.fetch("owner/model:bf16") else {
        panic!("no GGUF file")
    };
    assert_eq!(
        setup.downloads(),
        [
            "tiny-BF16-00001-of-00002.gguf",
            "tiny-BF16-00002-of-00002.gguf"
        ]
    );
    assert_eq!(Gguf::open(&path).unwrap().tensors.len(), 22);

    assert_eq!(setup.fetch("owner/model:BF16"), Ok(Source::Gguf(path)));
    assert_eq!(setup.requests(), 0);
    setup.assert_refused("owner/model:Q4_K_M", "the repository has \"tiny-BF16\"");
    setup
        .state
        .lock()
        .files
        .retain(|name, _| name.ends_with(".gguf"));
    setup.assert_refused("owner/model", "as in owner/model:Q4_K_M");
}

#[test]
fn a_broken_download_is_reported_and_completed_by_the_next_start() {
    for (spec, file) in [
        ("owner/model", SHARD),
        ("owner/model:BF16", "tiny-BF16-00002-of-00002.gguf"),
    ] {
        for (fault, words) in [
            (Fault::CutOff, "cut off"),
            (Fault::ErrorPage, "sent 9 bytes"),
            (Fault::FlipsABit, "does not have the hash"),
            (Fault::Gated("other"), "HF_TOKEN"),
        ] {
            let setup = Setup::new();
            setup.state.lock().fault = Some((file, fault));
            setup.assert_refused(spec, words);

            setup.state.lock().fault = None;
            match setup.fetch(spec).unwrap() {
                Source::Gguf(path) => drop(Gguf::open(&path).unwrap()),
                other => open_checkpoint(&other.into_path()),
            }
            assert_eq!(setup.downloads(), [file]);
        }
    }
}

#[test]
fn deleting_a_damaged_file_is_enough_to_get_it_again() {
    let setup = Setup::new();
    let Ok(Source::Folder(folder)) = setup.fetch("owner/model") else {
        panic!("no folder")
    };
    // This writes through the link, to the stored copy that deleting the link leaves behind.
    fs::write(folder.join(SHARD), "cut").unwrap();
    fs::remove_file(folder.join(SHARD)).unwrap();
    setup.fetch("owner/model").unwrap();
    open_checkpoint(&folder);
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_downloaded() {
    let setup = Setup::new();
    setup
        .state
        .lock()
        .files
        .insert("config.json".into(), br#"{"model_type": "mamba"}"#.into());
    setup.assert_refused("owner/model", "architecture \"mamba\"");
    assert_eq!(setup.downloads(), ["config.json"]);
}

#[test]
fn each_way_of_not_getting_a_model_has_its_message() {
    let mut setup = Setup::new();
    setup.assert_refused("owner/typo", "the hub has no such model");
    assert_eq!(setup.requests(), 1);

    setup.state.lock().files.remove(SHARD);
    setup.assert_refused("owner/model", &format!("lacks \"{SHARD}\""));

    setup.state.lock().fault = Some(("tiny-BF16-00001-of-00002.gguf", Fault::Stall));
    setup.hub.stall_timeout = Duration::from_millis(200);
    setup.assert_refused("owner/model:BF16", "no data for 200ms");

    // This one accepts connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    setup.hub.endpoint = format!("http://user:secret@{}", silent.local_addr().unwrap());
    setup.hub.listing_timeout = Duration::from_millis(200);
    setup.assert_refused("owner/model", "cannot reach 127.0.0.1:");

    drop(silent);
    setup.hub.listing_timeout = Duration::from_secs(60);
    setup.assert_refused("owner/model", "check the network");

    setup.hub.offline = true;
    setup.assert_refused("owner/model", "HF_HUB_OFFLINE is set");
}

#[test]
fn a_tag_picks_one_model() {
    let files = [
        "m-BF16.gguf",
        "m-f16.gguf",
        "mmproj-m-f16.gguf",
        "m.Q2_K.gguf",
        "m.Q2_K_L.gguf",
        "m-IQ4_XS.gguf",
        "m-UD-IQ4_XS.gguf",
        "Q8_0/m-00002-of-00002.gguf",
    ];
    let select = |tag| tags::select(&files.map(String::from), tag);
    assert_eq!(select("F16").unwrap(), ["m-f16.gguf"]);
    assert_eq!(select("q2_k").unwrap(), ["m.Q2_K.gguf"]);
    assert_eq!(
        select("Q8_0").unwrap(),
        ["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"]
    );
    assert!(
        select("IQ4_XS")
            .unwrap_err()
            .contains("\"m-IQ4_XS\", \"m-UD-IQ4_XS\"")
    );
    assert_eq!(select("m-IQ4_XS").unwrap(), ["m-IQ4_XS.gguf"]);
    assert_eq!(select("m-IQ4_XS.gguf").unwrap(), ["m-IQ4_XS.gguf"]);
    assert!(select("Q4_XS").is_err());
}

fn open_checkpoint(folder: &Path) {
    let config = crate::files::read_json(&folder.join("config.json")).unwrap();
    crate::vision::open_folder(folder, &config).unwrap();
}
