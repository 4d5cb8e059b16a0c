//! What a new user sees once the server is ready.

use std::io::Write;
use std::net::SocketAddr;

use sconce_models::Task;
use sconce_sandbox::{Example, Mount};

use crate::console;
use crate::data_folder::reachable;
use crate::live::Live;

/// Prints the addresses, and a request to try if a plugin offers one for the default model.
pub fn print(scheme: &str, address: SocketAddr, live: &Live, needs_key: bool) {
    let mut text = format!("Listening on {scheme}://{address}\n");
    let local = reachable(address);
    text += &format!("Console: {scheme}://{local}{}\n", console::PATH);
    for plugin in live.list_plugins(None) {
        for mount in plugin.mounts {
            let address = mount.address.unwrap_or_else(|| local.to_string());
            let prefix = mount.spec.at.prefix();
            text += &format!(
                "  {} is mounted at {scheme}://{address}{prefix}\n",
                plugin.name
            );
        }
    }
    let (plugins, models) = (live.plugins(), live.models());
    let default = models.iter().next();
    let tasks = default.map_or(&[Task::Generate][..], |model| &model.info().tasks);
    let example_of = |task: &Task| {
        let mut examples = plugins
            .iter()
            .filter(|plugin| plugin.mounts().contains(&Mount::default()))
            .flat_map(|plugin| &plugin.manifest().examples);
        examples.find(|example| example.task.unwrap_or_default() == *task)
    };
    if let Some(example) = tasks.iter().find_map(example_of) {
        let key = match needs_key {
            true => r#" -H "Authorization: Bearer $SCONCE_API_KEY""#,
            false => "",
        };
        let base = format!("{scheme}://{local}");
        text += &format!("Try it:\n  {}{key}\n", curl_line(&base, example));
    }
    // Nobody has to read stdout for the server to run.
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// A command that sends a plugin's example to the URL that it is served below.
pub fn curl_line(base: &str, example: &Example) -> String {
    let path = example.path.trim_start_matches('/');
    let url = quote(&format!("{base}/{path}"));
    match &example.body {
        Some(body) => {
            let body = quote(&body.to_string());
            format!("curl {url} -H 'content-type: application/json' -d {body}")
        }
        None => format!("curl {url}"),
    }
}

/// One word for a shell. A plugin wrote it, and a user will paste it.
fn quote(word: &str) -> String {
    if word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ":/._-".contains(c))
    {
        return word.to_owned();
    }
    format!(
        "'{}'",
        word.replace(char::is_control, "").replace('\'', r"'\''")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugins_example_stays_inside_its_quotes() {
        let example = Example {
            path: "/a;b\n".to_owned(),
            body: Some(serde_json::json!({ "q": "it's $HOME" })),
            task: None,
        };
        assert_eq!(
            curl_line("http://127.0.0.1:80", &example),
            r#"curl 'http://127.0.0.1:80/a;b' -H 'content-type: application/json' -d '{"q":"it'\''s $HOME"}'"#
        );
    }
}
