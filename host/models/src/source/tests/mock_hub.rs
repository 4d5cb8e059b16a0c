//! A hub on loopback with one repository, `owner/model`. As on the real one, weights are redirected
//! to a store at another origin, and other files within the hub.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use serde_json::json;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::source::blob::hex;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong when a file is asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Only this token opens it.
    Gated(&'static str),
    /// Nothing past the middle of the file arrives.
    CutOff,
    /// Each answer ends after so many bytes.
    Drops(usize),
    IgnoresRange,
    ErrorPage,
    FlipsABit,
    Stall,
}

pub struct Request {
    pub method: String,
    pub path: String,
    pub is_to_store: bool,
    pub token: Option<String>,
    pub start: usize,
}

#[derive(Default)]
pub struct State {
    pub commit: &'static str,
    pub files: BTreeMap<String, Vec<u8>>,
    pub fault: Option<(&'static str, Fault)>,
    pub requests: Vec<Request>,
    store: String,
    stalled: Vec<TcpStream>,
}

/// Returns the hub's address. It serves until the tests end.
pub fn start(files: BTreeMap<String, Vec<u8>>) -> (String, Arc<Mutex<State>>) {
    let state = Arc::new(Mutex::new(State {
        commit: COMMIT,
        files,
        ..State::default()
    }));
    let [hub, store] = [false, true].map(|is_store| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (listener.local_addr().unwrap(), state.clone());
        let serve = move |stream| serve(stream, is_store, &mut state.lock());
        thread::spawn(move || listener.incoming().map(Result::unwrap).for_each(serve));
        format!("http://{address}")
    });
    state.lock().store = store;
    (hub, state)
}

fn serve(mut stream: TcpStream, is_to_store: bool, state: &mut State) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(first) = head.first() else { return };
    let words: Vec<&str> = first.split(' ').collect();
    let header = |start| head.iter().find_map(|line| line.strip_prefix(start));
    let range = header("range: bytes=").map(|range| range.trim_end_matches('-'));
    let request = Request {
        method: words[0].to_owned(),
        path: words[1].to_owned(),
        is_to_store,
        token: header("authorization: Bearer ").map(str::to_owned),
        start: range.map_or(0, |start| start.parse().unwrap()),
    };

    let Answer {
        status,
        headers,
        body,
        sent,
    } = answer(&request, state);
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
    );
    let sent = if request.method == "HEAD" {
        0
    } else {
        sent.min(length)
    };
    state.requests.push(request);
    // The client need not read an answer that it has no use for.
    let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
    if matches!(state.fault, Some((_, Fault::Stall))) {
        state.stalled.push(stream);
    }
}

struct Answer {
    status: u16,
    headers: String,
    body: Vec<u8>,
    /// How much of the body arrives.
    sent: usize,
}

fn whole(status: u16, headers: String, body: impl Into<Vec<u8>>) -> Answer {
    let (body, sent) = (body.into(), usize::MAX);
    Answer {
        status,
        headers,
        body,
        sent,
    }
}

fn answer(request: &Request, state: &State) -> Answer {
    if request.path == "/api/models/owner/model" {
        let names = state.files.keys().map(|name| json!({ "rfilename": name }));
        let listing = json!({ "sha": state.commit, "siblings": names.collect::<Vec<_>>() });
        return whole(200, String::new(), listing.to_string());
    }
    let asked = request
        .path
        .strip_prefix(&format!("/owner/model/resolve/{}/", state.commit));
    let name = asked.or(request.path.strip_prefix("/content/"));
    let Some((name, content)) = name.and_then(|name| state.files.get_key_value(name)) else {
        return whole(401, String::new(), "");
    };
    let fault = state
        .fault
        .filter(|(file, _)| file == name)
        .map(|(_, fault)| fault);
    let size = content.len();
    match (asked, fault) {
        (Some(_), Some(Fault::Gated(token))) if request.token.as_deref() != Some(token) => whole(
            if request.token.is_some() { 403 } else { 401 },
            String::new(),
            "",
        ),
        (Some(_), _) if name.ends_with(".json") || name.ends_with(".jinja") => {
            whole(307, format!("Location: /content/{name}\r\n"), "")
        }
        (Some(_), _) => {
            let (store, hash) = (&state.store, hex(&Sha256::digest(content)));
            let headers = format!(
                "Location: {store}/content/{name}\r\nX-Linked-Etag: \"{hash}\"\r\n\
                 X-Linked-Size: {size}\r\n"
            );
            whole(302, headers, "")
        }
        (None, fault) => content_of(request, content, fault.filter(|_| request.method == "GET")),
    }
}

fn content_of(request: &Request, content: &[u8], fault: Option<Fault>) -> Answer {
    let size = content.len();
    let hash = Sha1::new_with_prefix(format!("blob {size}\0")).chain_update(content);
    let etag = format!("ETag: W/\"{}\"\r\n", hex(&hash.finalize()));
    let start = if fault == Some(Fault::IgnoresRange) {
        0
    } else {
        request.start
    };
    let range = format!("Content-Range: bytes {start}-{}/{size}\r\n", size - 1);
    let mut answer = match start {
        0 => whole(200, etag, content),
        _ => whole(206, etag + &range, &content[start..]),
    };
    match fault {
        Some(Fault::ErrorPage) => answer = whole(200, String::new(), "not found"),
        Some(Fault::FlipsABit) => answer.body[0] ^= 1,
        Some(Fault::CutOff | Fault::Stall) => answer.sent = (size / 2).saturating_sub(start),
        Some(Fault::Drops(after)) => answer.sent = after,
        _ => {}
    }
    answer
}
