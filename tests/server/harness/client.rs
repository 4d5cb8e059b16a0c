//! Two clients: a well-behaved one, and a socket for behaving badly.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::{CHAT, PATIENCE, Server};

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
    headers: HeaderMap,
}

impl Server {
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        self.try_send(method, path, headers, body.as_bytes())
            .unwrap()
    }

    /// For a body that is not text, or a server that may be gone.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Reply, ureq::Error> {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(PATIENCE));
        let mut request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let agent = config.build().new_agent();
        let response = match method {
            "GET" | "DELETE" | "OPTIONS" if body.is_empty() => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        };
        let (parts, mut body) = response?.into_parts();
        Ok(Reply {
            status: parts.status.as_u16(),
            body: String::from_utf8(body.read_to_vec()?).unwrap(),
            headers: parts.headers,
        })
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send(
            "POST",
            path,
            &[("content-type", "application/json")],
            &body.to_string(),
        )
    }

    pub fn chat(&self, body: &Value) -> Reply {
        self.post(CHAT, body)
    }

    /// Sends these bytes on a new connection.
    pub fn raw(&self, bytes: &str) -> Raw {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut raw = Raw {
            stream,
            received: Vec::new(),
        };
        raw.write(bytes);
        raw
    }

    /// Sends a whole request, and leaves its response unread.
    pub fn begin(&self, path: &str, body: &Value) -> Raw {
        let body = body.to_string();
        let length = body.len();
        self.raw(&format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\
             content-length: {length}\r\n\r\n{body}"
        ))
    }
}

impl Reply {
    /// Empty if there is no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }

    /// The first choice of a successful chat completion.
    #[track_caller]
    pub fn choice(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.json()["choices"][0].take()
    }

    /// The answer of a successful chat completion.
    #[track_caller]
    pub fn content(&self) -> String {
        self.choice()["message"]["content"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Expects an error that the `openai` plugin worded, and returns its message.
    #[track_caller]
    pub fn openai_error(&self, status: u16, code: &str) -> String {
        assert!(self.json()["error"]["type"].is_string(), "{}", self.body);
        self.error("error", status, code)
    }

    /// Expects an error under this key of the body, and returns its message.
    #[track_caller]
    pub fn error(&self, key: &str, status: u16, code: &str) -> String {
        let error = &self.json()[key];
        assert_eq!(
            (self.status, error["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.body
        );
        error["message"].as_str().unwrap().to_owned()
    }

    /// The JSON events of a stream, which leaves out `[DONE]`.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{}", self.body);
        assert!(self.header("content-type").starts_with("text/event-stream"));
        let data = self
            .body
            .lines()
            .filter_map(|line| line.strip_prefix("data: "));
        data.filter(|data| *data != "[DONE]")
            .map(|data| serde_json::from_str(data).unwrap())
            .collect()
    }

    /// The pieces of `key` in a stream's deltas, less the empty ones.
    #[track_caller]
    pub fn deltas(&self, key: &str) -> Vec<String> {
        let piece = |event: &Value| Some(event["choices"][0]["delta"][key].as_str()?.to_owned());
        self.events()
            .iter()
            .filter_map(piece)
            .filter(|piece| !piece.is_empty())
            .collect()
    }
}

/// A connection. Dropping it is a client leaving.
pub struct Raw {
    stream: TcpStream,
    received: Vec<u8>,
}

impl Raw {
    pub fn write(&mut self, bytes: &str) {
        self.stream.write_all(bytes.as_bytes()).unwrap();
    }

    /// Reads until `text` has come, and returns all that was received.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        while !self.text().contains(text) {
            assert!(
                self.read_more(),
                "the connection ended before {text:?}: {}",
                self.text()
            );
        }
        self.text()
    }

    /// Reads until `text` has come so many times in all.
    #[track_caller]
    pub fn read_repeats(&mut self, text: &str, times: u64) {
        while (self.text().matches(text).count() as u64) < times {
            assert!(self.read_more(), "the connection ended: {}", self.text());
        }
    }

    /// Reads until the server closes the connection, and returns all that was received.
    pub fn read_to_end(&mut self) -> String {
        while self.read_more() {}
        self.text()
    }

    fn read_more(&mut self) -> bool {
        let mut buffer = [0; 1 << 16];
        let count = match self.stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => 0,
            read => read.unwrap(),
        };
        self.received.extend(&buffer[..count]);
        count > 0
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.received).into_owned()
    }
}
