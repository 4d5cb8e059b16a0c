//! Plugins that were built for the first release still work. See tests/fixtures/frozen.

use sha2::{Digest, Sha256};

use super::Bench;
use crate::harness::{assert_contains, repository};

/// The digest keeps anyone from mending a failure by building the file again.
fn still_works(kind: &str, digest: &str, cases: usize) {
    let path = repository("tests/fixtures/frozen").join(kind);
    let bytes = std::fs::read(path.with_extension("wasm")).unwrap();
    let found = Sha256::digest(&bytes).into_iter().take(8);
    assert_eq!(
        String::from_iter(found.map(|byte| format!("{byte:02x}"))),
        digest
    );

    let file = path.with_extension("json");
    let run = Bench::new(bytes).run(&["--cases", file.to_str().unwrap(), "--filter", ".json"]);
    run.assert_passed();
    assert_contains(&run.stdout, &format!("\n{cases} passed, 0 failed"));
}

#[test]
fn api() {
    still_works("api", "2d444389cfba85b8", 12);
}

#[test]
fn template() {
    still_works("template", "ae3de601fd9aba3a", 3);
}

#[test]
fn sampler() {
    still_works("sampler", "3ed04e060c0fa9dc", 15);
}

#[test]
fn formatter() {
    still_works("formatter", "fe4082540516d408", 3);
}
