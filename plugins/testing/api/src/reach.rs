//! Calls the capabilities as the body says, whether they are granted or not.

use sconce_sdk::{Error, Response, Result, Value, files, json, key_value, outbound};

use crate::wasi_bindings::wasi::filesystem::preopens;
use crate::wasi_bindings::wasi::sockets::network::IpAddressFamily;
use crate::wasi_bindings::wasi::sockets::tcp_create_socket::create_tcp_socket;

pub fn reach(what: &str, body: &Value, response: &Response) -> Result<()> {
    let text = |key: &str| body[key].as_str().unwrap_or_default();
    let bytes = |key: &str| body[key].as_str().map(str::as_bytes);
    let (key, folder, path) = (text("key"), text("folder"), text("path"));
    let ttl_ms = body["ttl_ms"].as_u64();
    let found = match what {
        "get" => json!(key_value::get(key)?.map(lossy)),
        "set" => json!(key_value::set(key, text("value").as_bytes(), ttl_ms).map(|()| true)?),
        "delete" => json!(key_value::delete(key).map(|()| true)?),
        "swap" => {
            key_value::compare_and_swap(key, bytes("expected"), bytes("value"), ttl_ms)?.into()
        }
        "keys" => json!(key_value::keys(text("prefix"), body["after"].as_str(), 2)?),
        "count" => {
            key_value::update_json(key, None, |old| Ok((old.as_u64().unwrap_or(0) + 1).into()))?
        }
        "read" => json!([
            lossy(files::bytes(folder, path)?),
            files::size(folder, path)?
        ]),
        "entries" => json!(files::entries(folder, path)?),
        "submit" | "job" | "count-jobs" => crate::later::call(what, body)?,
        "fetch" => return relay(body, response),
        "hoard-replies" => loop {
            std::mem::forget(outbound::get(text("url"))?);
        },
        "wasi-files" => preopens::get_directories().len().into(),
        "wasi-socket" => json!(create_tcp_socket(IpAddressFamily::Ipv4).is_ok()),
        _ => return Err(Error::invalid("nothing to reach for by that name")),
    };
    response.send_json(200, &found)
}

/// Sends on the status and the body, piece by piece if `stream` is true.
fn relay(body: &Value, response: &Response) -> Result<()> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let headers = body["headers"].as_object().into_iter().flatten();
    let headers: Vec<_> = headers
        .map(|(name, value)| (name.clone(), text(value)))
        .collect();
    let (method, url) = (body["method"].as_str().unwrap_or("GET"), text(&body["url"]));
    let sent = text(&body["body"]);
    let reply = outbound::send(method, &url, &headers, sent.as_bytes(), &body.to_string())?;
    response.start(reply.status(), &[])?;
    if body["stream"] != true {
        return response.finish(&reply.bytes()?);
    }
    loop {
        match reply.read(1024)? {
            piece if piece.is_empty() => return Ok(()),
            piece => response.write(&piece)?,
        }
    }
}

fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}
