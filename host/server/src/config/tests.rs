use std::path::Path;

use clap::{ArgMatches, CommandFactory};

use super::*;
use crate::Cli;

fn read(bytes: &[u8], flags: &[&str]) -> Result<(ArgMatches, Tables)> {
    let source = Source::new(Path::new("/etc/s.toml"), bytes)?;
    let (command, tables) = apply(&source, Cli::command())?;
    let mut matches = command.try_get_matches_from([&["sconce", SERVE], flags].concat())?;
    Ok((matches.remove_subcommand().unwrap().1, tables))
}

fn values(matches: &ArgMatches, id: &str) -> Vec<String> {
    let raw = matches.get_raw(id).into_iter().flatten();
    raw.map(|word| word.to_string_lossy().into()).collect()
}

#[test]
fn every_flag_is_a_key_that_takes_its_own_default() {
    let command = Cli::command();
    let mut text = String::new();
    for flag in command.find_subcommand(SERVE).unwrap().get_arguments() {
        if let [default] = flag.get_default_values() {
            text += &format!("{} = {default:?}\n", flag.get_long().unwrap());
        }
    }
    assert!(text.lines().count() > 20, "{text}");
    read(text.as_bytes(), &[]).unwrap();
}

#[test]
fn values_of_every_shape_reach_their_flags_and_the_command_line_wins() {
    let text = r#"
        port = 0x50
        max_queued = 1_000
        no_prefix_cache = true
        log_format = "json"
        allow-host = ["a", "b"]
        cors_origin = []
        disable_plugin = "jinja"
        alias = { "v1.0" = "m" }
        plugins = "../p"
        models = ["org/name", "m.gguf", "./dir/m", "script:s.json", "/abs"]
    "#;
    let (matches, _) = read(text.as_bytes(), &[]).unwrap();
    for (id, expected) in [
        ("port", "80"),
        ("max_queued", "1000"),
        ("no_prefix_cache", "true"),
        ("log_format", "json"),
        ("allow_host", "a b"),
        ("cors_origin", ""),
        ("disable_plugin", "jinja"),
        ("alias", "v1.0=m"),
        ("plugins", "/etc/../p"),
        (
            "models",
            "org/name /etc/m.gguf /etc/./dir/m script:/etc/s.json /abs",
        ),
    ] {
        assert_eq!(values(&matches, id).join(" "), expected, "{id}");
    }
    let flags = ["--port=1", "--allow-host=c", "--log-format=text", "other"];
    let (matches, _) = read(text.as_bytes(), &flags).unwrap();
    let won = ["port", "allow_host", "log_format", "models"].map(|id| values(&matches, id));
    assert_eq!(won.concat(), ["1", "c", "text", "other"]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let text = "port = 7\n[plugin.p.settings]\ntext = '''\né\nb'''\nday = 2020-01-02\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    for bytes in [
        text.into(),
        text.replace('\n', "\r").into_bytes(),
        windows.clone().into_bytes(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
    ] {
        let (matches, tables) = read(&bytes, &[]).unwrap();
        assert_eq!(values(&matches, "port"), ["7"]);
        let plugin = &tables.plugins["p"];
        assert_eq!(plugin.value.settings["text"], "é\nb");
        assert_eq!(plugin.value.settings["day"], "2020-01-02");
    }
}

#[test]
fn a_mistake_is_reported_with_its_line_and_the_nearest_key() {
    for (text, line, expected) in [
        (&b"port = 1\nmax_bdy = 1"[..], 2, "nearest is `max_body`"),
        (b"Threads = 1", 1, "nearest is `threads`"),
        (b"config = 'x'", 1, "unknown key `config`"),
        (b"[limits]\nmax_body = 1", 1, "at the top of the file"),
        (b"[[bindings]]", 1, "nearest is `binding`"),
        (b"[plugins.openai]", 1, "nearest table is `plugin`"),
        (b"[[models]]\nsource = 'm'", 1, "nearest table is `model`"),
        (b"model = 'm'", 1, "or `models = [...]`"),
        (b"\nport = 70000", 2, "`port` cannot be \"70000\""),
        (b"port = [1]", 1, "and no array"),
        (b"quantize = 'q9'", 1, "expected one of q8_0"),
        (b"read_timeout = 30", 1, "unit"),
        (b"no_prefix_cache = 'yes'", 1, "true or false"),
        (b"plugin_config = [\n'a.b=1',\n'a=1']", 3, "NAME.KEY=JSON"),
        (b"max_body = 1\nmax-body = 2", 2, "set twice"),
        (b"port = 1\n\nhost = localhost", 3, "not TOML"),
        ("\nport\u{a0}= 1".as_bytes(), 2, "U+00A0"),
        ("host = “a”".as_bytes(), 1, "U+201C"),
        (b"port = 1\n# caf\xe9", 2, "not UTF-8"),
        (b"[[model]]\nsource = 'm'\nquantise = 1", 3, "`quantize`"),
        (b"[[model]]\nsource = 'm'\nport = 1", 3, "move the line"),
        (b"[[model]]\nsource = 'm'\nkv_memory = 'x'", 3, "2GiB"),
        (b"\n[[model]]\nname = 'm'", 2, "missing field `source`"),
        (b"[plugin.a]\nenable = true", 2, "nearest is `enabled`"),
        (b"[plugin.a]\ngrants = [\n'sockets']", 3, "sockets"),
        (b"[plugin.a]\nsettings.x = inf", 2, "cannot be inf"),
        (b"[[binding]]\nsamplers = 'a'", 2, "expected a sequence"),
    ] {
        let message = read(text, &[]).unwrap_err().to_string();
        let has_line = message.starts_with(&format!("/etc/s.toml:{line}: "));
        assert!(
            has_line && message.contains(expected),
            "{expected}: {message}"
        );
    }
}

#[test]
fn the_documented_example_is_valid() {
    let page = include_str!("../../../../docs/config.md");
    let example = page.split("```toml\n").nth(1).unwrap();
    let (example, _) = example.split_once("```").unwrap();
    let (_, tables) = read(example.as_bytes(), &[]).unwrap();
    assert_eq!((tables.models.len(), tables.bindings.len()), (1, 2));
}
