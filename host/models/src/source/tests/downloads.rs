//! Resuming, checking, updating, and where the token goes.

use super::*;

impl Setup {
    /// Where each download of the shard began, in the last fetch.
    fn starts(&self) -> Vec<usize> {
        let state = self.state.lock();
        let requests = state.requests.iter();
        let of_shard =
            requests.filter(|request| request.is_to_store && request.path.ends_with(SHARD));
        of_shard.map(|request| request.start).collect()
    }

    #[track_caller]
    fn assert_whole(&self, source: Result<Source, String>, file: &str) {
        let found = fs::read(source.unwrap().into_path().join(file)).unwrap();
        assert!(found == self.state.lock().files[file], "{file} differs");
    }
}

#[test]
fn a_download_goes_on_from_where_its_connection_dropped() {
    let setup = Setup::new();
    setup.state.lock().fault = Some((SHARD, Fault::Drops(8000)));
    setup.assert_whole(setup.fetch("owner/model"), SHARD);
    assert_eq!(setup.starts(), [0, 8000, 16_000, 24_000, 32_000]);
}

#[test]
fn the_next_start_goes_on_within_the_file() {
    let half = 37_968 / 2;
    for (fault, is_spoiled, starts) in [
        (None, false, &[half][..]),
        (Some(Fault::IgnoresRange), false, &[half]),
        (None, true, &[half, 0]),
    ] {
        let setup = Setup::new();
        setup.state.lock().fault = Some((SHARD, Fault::CutOff));
        setup.assert_refused("owner/model", "the next try goes on from there");
        let blobs = setup.hub.cache.join("models--owner--model/blobs");
        let mut paths = blobs.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let part = paths.find(|path| path.extension().is_some()).unwrap();
        if is_spoiled {
            fs::write(part, vec![0; half]).unwrap();
        }
        setup.state.lock().fault = fault.map(|fault| (SHARD, fault));
        setup.assert_whole(setup.fetch("owner/model"), SHARD);
        assert_eq!(setup.starts(), starts);
    }
}

#[test]
fn small_files_are_checked_against_their_hash_in_git() {
    let setup = Setup::new();
    setup.state.lock().fault = Some(("tokenizer.json", Fault::FlipsABit));
    setup.assert_refused("owner/model", "tokenizer.json failed: what arrived");
}

#[test]
fn the_token_opens_a_gated_model_and_stays_with_the_hub() {
    let mut setup = Setup::new();
    setup.state.lock().fault = Some((SHARD, Fault::Gated("hf_right")));
    let page = format!(
        "gated; accept its terms at {}/owner/model",
        setup.hub.endpoint
    );
    setup.assert_refused("owner/model", &page);
    setup.hub.token = Some("hf_wrong".into());
    setup.assert_refused("owner/model", "HF_TOKEN does not open it");
    setup.assert_refused("owner/private", "that HF_TOKEN is valid");
    setup.hub.token = Some("hf_a\nb".into());
    setup.assert_refused("owner/model", "copy it again");

    setup.hub.token = Some("hf_right".into());
    setup.assert_whole(setup.fetch("owner/model"), SHARD);
    assert_eq!(setup.starts(), [0]);
    for request in &setup.state.lock().requests {
        assert_eq!(
            request.token.is_some(),
            !request.is_to_store,
            "{}",
            request.path
        );
    }
}

#[test]
fn a_pull_repairs_and_updates_and_downloads_nothing_else() {
    let mut setup = Setup::new();
    let pull = |setup: &Setup| setup.get(Hub::pull, "owner/model", Wanted::Model);
    let shard = pull(&setup).unwrap().into_path().join(SHARD);
    fs::write(&shard, vec![0; fs::read(&shard).unwrap().len()]).unwrap();
    setup.assert_whole(pull(&setup), SHARD);
    assert_eq!(setup.downloads(), [SHARD]);

    const NEWER: &str = "ffffffffffffffffffffffffffffffffffffffff";
    setup.state.lock().commit = NEWER;
    setup
        .state
        .lock()
        .files
        .insert("chat_template.jinja".into(), b"new".into());
    assert!(
        setup
            .fetch("owner/model")
            .unwrap()
            .into_path()
            .ends_with(COMMIT)
    );
    setup.assert_whole(pull(&setup), SHARD);
    assert_eq!(setup.downloads(), ["chat_template.jinja"]);

    setup.hub.offline = true;
    assert!(pull(&setup).unwrap().into_path().ends_with(NEWER));
    assert_eq!(setup.requests(), 0);
}

#[test]
fn two_programs_at_once_download_each_file_once() {
    let setup = Setup::new();
    let name = HubName::parse("owner/model").unwrap();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| setup.hub.fetch(&name, Wanted::Model).unwrap());
        }
    });
    assert_eq!(setup.starts(), [0]);
}
