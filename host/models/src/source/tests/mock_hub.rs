//! A hub on loopback with one repository, `owner/model`.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use serde_json::json;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong when a file is asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Gated,
    CutOff,
    ErrorPage,
    Stall,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub fault: Option<(&'static str, Fault)>,
    /// The method and path of each request so far.
    pub requests: Vec<String>,
    stalled: Vec<TcpStream>,
}

/// Returns the hub's address. It serves until the tests end.
pub fn start(files: BTreeMap<String, Vec<u8>>) -> (String, Arc<Mutex<State>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let state = Arc::new(Mutex::new(State {
        files,
        ..State::default()
    }));
    let shared = state.clone();
    thread::spawn(move || {
        listener
            .incoming()
            .for_each(|stream| answer(stream.unwrap(), &mut shared.lock()))
    });
    (endpoint, state)
}

fn answer(mut stream: TcpStream, state: &mut State) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some((request, _)) = head.first().and_then(|line| line.rsplit_once(' ')) else {
        return;
    };
    let (method, path) = request.split_once(' ').unwrap();
    state.requests.push(request.to_owned());

    let name = path.strip_prefix(&format!("/owner/model/resolve/{COMMIT}/"));
    let fault = state
        .fault
        .filter(|&(file, _)| Some(file) == name)
        .map(|(_, fault)| fault);
    let fault = fault.filter(|&fault| method == "GET" || fault == Fault::Gated);
    let (status, body) = match (name.and_then(|name| state.files.get(name)), fault) {
        (_, Some(Fault::Gated)) => (403, Vec::new()),
        (_, Some(Fault::ErrorPage)) => (404, b"not found".to_vec()),
        (Some(content), _) => (200, content.clone()),
        _ if path == "/api/models/owner/model" => {
            let siblings: Vec<_> = state
                .files
                .keys()
                .map(|name| json!({"rfilename": name}))
                .collect();
            (
                200,
                json!({"id": "owner/model", "sha": COMMIT, "siblings": siblings})
                    .to_string()
                    .into_bytes(),
            )
        }
        _ => (401, Vec::new()),
    };

    let etag = BuildHasherDefault::<DefaultHasher>::new().hash_one(&body);
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\nETag: \
         \"{etag}\"\r\nX-Repo-Commit: {COMMIT}\r\n\r\n"
    );
    let sent = match fault {
        Some(Fault::CutOff | Fault::Stall) => length / 2,
        _ if method == "HEAD" => 0,
        _ => length,
    };
    stream
        .write_all(&[head.as_bytes(), &body[..sent]].concat())
        .unwrap();
    if fault == Some(Fault::Stall) {
        state.stalled.push(stream);
    }
}
