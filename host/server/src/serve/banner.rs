//! What a new user sees once the server is ready.

use std::io::Write;
use std::net::SocketAddr;

use sconce_models::Task;
use sconce_sandbox::{Example, Mount};

use crate::console;
use crate::data_folder::reachable;
use crate::live::Live;

/// Prints the addresses, and a request to try if a plugin offers one for the default model.
pub fn print(address: SocketAddr, live: &Live, needs_key: bool) {
    let mut text = format!("Listening on http://{address}\n");
    text += &format!("Console: http://{}{}\n", reachable(address), console::PATH);
    for plugin in live.list_plugins(None) {
        for mount in plugin.mounts {
            let address = mount
                .address
                .unwrap_or_else(|| reachable(address).to_string());
            let prefix = mount.spec.at.prefix();
            text += &format!("  {} is mounted at http://{address}{prefix}\n", plugin.name);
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
        text += &format!("Try it:\n  {}{key}\n", curl_line(address, example));
    }
    // Nobody has to read stdout for the server to run.
    let _ = std::io::stdout().write_all(text.as_bytes());
}

fn curl_line(address: SocketAddr, example: &Example) -> String {
    let address = reachable(address);
    let path = example.path.trim_start_matches('/');
    let url = quote(&format!("http://{address}/{path}"));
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
            curl_line("0.0.0.0:80".parse().unwrap(), &example),
            r#"curl 'http://127.0.0.1:80/a;b' -H 'content-type: application/json' -d '{"q":"it'\''s $HOME"}'"#
        );
    }
}
