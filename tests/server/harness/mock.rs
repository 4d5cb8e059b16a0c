//! A server on loopback for the one under test to call.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

/// Answers each connection on a thread of its own. Returns the port, and the count of connections.
pub fn listen(answer: fn(&TcpStream) -> std::io::Result<()>) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connections = Arc::<AtomicUsize>::default();
    let counter = connections.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            counter.fetch_add(1, SeqCst);
            thread::spawn(move || answer(&stream));
        }
    });
    (port, connections)
}
