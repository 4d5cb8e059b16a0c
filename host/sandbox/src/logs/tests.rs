use super::*;

/// A line that takes 1 KiB.
fn line() -> LogLine {
    let text = "x".repeat(1024 - LINE_OVERHEAD_BYTES);
    LogLine {
        number: 0,
        at: String::new(),
        request_id: String::new(),
        tenant: String::new(),
        version: String::new(),
        message: LogMessage::new(LogLevel::Info, LogSource::Log, &text),
    }
}

#[test]
fn a_reader_goes_on_from_a_number_and_learns_what_it_missed() {
    let logs = PluginLogs::default();
    (0..300).for_each(|_| logs.add(None, "p", line()));
    let read = |after| {
        let page = logs.read(None, "p", after).unwrap();
        let first = page.lines.first().map(|line| line.number);
        (first, page.lines.len(), page.missed, page.last)
    };
    assert_eq!(read(0), (Some(45), 256, 44, 300));
    assert_eq!(read(298), (Some(299), 2, 0, 300));
    assert_eq!(read(300), (None, 0, 0, 300));
    assert_eq!(read(301), read(0));
    assert!(logs.read(Some("tenant"), "p", 0).is_none());
}

#[test]
fn floods_stay_within_the_limits_and_spare_the_quiet() {
    let logs = PluginLogs::default();
    logs.add(None, "quiet", line());
    logs.add(Some("quiet"), "quiet", line());
    logs.add(Some("0"), "quiet", line());
    for number in 0..50 * 8 * 256 {
        let (tenant, plugin) = ((number % 50).to_string(), (number / 50 % 8).to_string());
        logs.add(Some(&tenant), &plugin, line());
    }
    for owner in [None, Some("quiet"), Some("0")] {
        assert_eq!(logs.read(owner, "quiet", 0).unwrap().lines.len(), 1);
    }
    let held = |rings: &Rings| 1024 * rings.by_name.values().flat_map(|ring| &ring.lines).count();
    let held = Vec::from_iter(logs.0.lock().tenants.values().map(held));
    assert!(held.iter().all(|&bytes| bytes <= MAX_TENANT_BYTES));
    let all: usize = held.iter().sum();
    assert!((MAX_ALL_TENANTS_BYTES / 2..=MAX_ALL_TENANTS_BYTES).contains(&all));

    logs.retain_tenants(|id| id == "quiet");
    assert_eq!(logs.0.lock().tenants_bytes, 1024);
}

#[test]
fn output_is_cut_into_lines_however_it_is_written() {
    let long = "x".repeat(MAX_LINE_BYTES);
    let written = format!("é one\r\n\n{long}two\nthree");
    for size in [1, 3, 5000, written.len()] {
        let (mut unfinished, mut lines) = (Unfinished::default(), Vec::new());
        for piece in written.as_bytes().chunks(size) {
            unfinished.push(piece, |line| lines.push(line.to_owned()));
        }
        unfinished.end(|line| lines.push(line.to_owned()));
        assert_eq!(lines, ["é one", &long, "two", "three"], "{size}");
    }
}
