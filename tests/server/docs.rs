//! The tutorial and the contract's reference, against the code that they describe.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use wit_parser::{Docs, Resolve, Type, TypeDefKind};

use crate::harness::{Setup, assert_contains, repository};

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).expect(path)
}

/// What follows a heading, up to the next one.
fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("# {heading}\n")).expect(heading);
    rest.split("\n#").next().unwrap()
}

#[track_caller]
fn assert_names(text: &str, name: &str) {
    assert!(
        text.contains(&format!("`{name}`")),
        "docs/contract.md lacks `{name}` in: {text}"
    );
}

/// A block shows the whole file that the last link before it names, less any unit tests.
#[test]
fn the_tutorials_code_is_that_of_the_examples() {
    let tutorial = read("docs/tutorial.md");
    let pieces: Vec<_> = tutorial.split("```").collect();
    let mut shown = Vec::new();
    for [before, block] in pieces.as_chunks().0 {
        let (language, code) = block.split_once('\n').unwrap();
        if ["sh", "text"].contains(&language) {
            continue;
        }
        let (_, link) = before.rsplit_once("](../").expect(block);
        let (path, _) = link.split_once(')').unwrap();
        let source = read(path);
        let source = source.split("\n#[cfg(test)]").next().unwrap();
        assert!(code == source, "docs/tutorial.md differs from {path}");
        shown.push(path);
    }
    for example in ["ask-api", "best-of-api", "cascade-api", "tool-loop-api"] {
        assert!(
            shown.contains(&&*format!("plugins/examples/{example}/src/lib.rs")),
            "{example}"
        );
    }
}

#[test]
fn all_of_the_wit_is_documented_in_place_and_listed_in_the_reference() {
    let (reference, mut wit) = (read("docs/contract.md"), Resolve::default());
    let (package, _) = wit.push_dir(repository("wit")).unwrap();
    let package = &wit.packages[package];
    assert_names(&reference, &package.name.to_string());
    let documented =
        |name: &str, docs: &Docs| assert!(docs.contents.is_some(), "wit/ says nothing of `{name}`");

    for (name, &world) in &package.worlds {
        documented(name, &wit.worlds[world].docs);
        assert_names(section(&reference, "Worlds"), name);
    }
    for (name, &interface) in &package.interfaces {
        let (interface, listed) = (
            &wit.interfaces[interface],
            section(&reference, &format!("`{name}`")),
        );
        documented(name, &interface.docs);
        for (name, &id) in &interface.types {
            let members: Vec<_> = match &wit.types[id].kind {
                // Another interface's, which it uses.
                TypeDefKind::Type(Type::Id(_)) => continue,
                TypeDefKind::Record(record) => record
                    .fields
                    .iter()
                    .map(|one| (&one.name, &one.docs))
                    .collect(),
                TypeDefKind::Variant(variant) => variant
                    .cases
                    .iter()
                    .map(|one| (&one.name, &one.docs))
                    .collect(),
                TypeDefKind::Enum(cases) => cases
                    .cases
                    .iter()
                    .map(|one| (&one.name, &one.docs))
                    .collect(),
                _ => Vec::new(),
            };
            for (name, docs) in members.into_iter().chain([(name, &wit.types[id].docs)]) {
                documented(name, docs);
                assert_names(listed, name);
            }
        }
        for function in interface.functions.values() {
            let name = function.name.trim_start_matches("[method]");
            documented(name, &function.docs);
            assert_contains(listed, &format!("`{name}("));
        }
    }
}

#[test]
fn the_keys_that_the_server_gives_are_in_the_reference() {
    let reference = read("docs/contract.md");
    let server = Setup::hello()
        .plugin("faulty-api")
        .args(&["--alias", "other=script"])
        .start();
    let listed = |heading, object: &Value| {
        for key in object.as_object().unwrap().keys() {
            assert_names(section(&reference, heading), key);
        }
    };
    let manifest = |name| {
        let plugin = server.admin("GET", &format!("/admin/plugins/{name}"), &Value::Null);
        plugin.json()["manifest"].take()
    };
    listed("The manifest", &manifest("openai"));
    for sampler in ["standard", "dry", "xtc", "mirostat", "thinking-budget"] {
        listed("Options", &manifest(sampler)["config"]);
    }
    let models = server.post("/show/models", &json!({})).json();
    let alias = serde_json::from_str(models[1].as_str().unwrap()).unwrap();
    listed("`model.describe`", &alias);
}

#[test]
fn the_errors_that_the_sandbox_makes_are_in_the_reference() {
    fn sources(path: &Path) -> String {
        match path.read_dir() {
            Ok(entries) => entries
                .map(|entry| sources(&entry.unwrap().path()))
                .collect(),
            Err(_) => fs::read_to_string(path).unwrap(),
        }
    }
    let reference = read("docs/contract.md");
    let code = String::from_iter(sources(&repository("host/sandbox/src")).split_whitespace());
    let mut count = 0;
    for call in code.split("::new(") {
        if let Some((status, rest)) = call.split_once(",\"")
            && let Ok(status @ 400..600) = status.parse::<u16>()
        {
            let code = rest.split('"').next().unwrap();
            assert_contains(
                section(&reference, "Errors"),
                &format!("| `{code}` | {status} |"),
            );
            count += 1;
        }
    }
    assert!(count > 15, "the search found only {count} errors");
}
