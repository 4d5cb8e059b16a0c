//! `sconce tenant`, `key`, `usage` and `audit`, and how they find the server.

use serde_json::{Value, json};

use crate::harness::{Server, Setup, ask, assert_contains};

#[track_caller]
fn run(server: &Server, line: &str) -> String {
    let output = server.cli(&line.split(' ').collect::<Vec<_>>());
    assert!(output.ok && output.stderr.is_empty(), "{output:?}");
    output.stdout
}

/// Expects one line on stderr and nothing on stdout, and returns the line.
#[track_caller]
fn refusal(server: &Server, variables: &[(&str, &str)], args: &[&str]) -> String {
    let output = server.cli_with(variables, args);
    assert!(!output.ok && output.stdout.is_empty(), "{output:?}");
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    output.stderr
}

#[test]
fn a_tenant_is_added_used_billed_and_removed() {
    let server = Setup::hello().start();
    run(
        &server,
        "tenant add acme --models script --monthly-tokens 1_000 --kv-memory 1MiB --may-upload",
    );
    let printed = run(&server, "key add acme --label laptop");
    let key = printed.strip_suffix('\n').unwrap();
    assert_eq!(server.chat_as(key, &ask("hi", json!({}))).status, 200);

    run(
        &server,
        "tenant set acme --weight 3 --models all --monthly-tokens unlimited",
    );
    let shown: Value = serde_json::from_str(&run(&server, "tenant show acme --json")).unwrap();
    let settings = [
        "weight",
        "models",
        "monthly_tokens",
        "kv_bytes",
        "may_upload",
    ];
    assert_eq!(
        json!(settings.map(|key| &shown[key])),
        json!([3, null, null, 1 << 20, true])
    );
    let words = |line: &str| {
        run(&server, line)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_contains(&words("tenant list"), "acme 3 - - - - 23");
    assert_contains(
        &words("usage acme"),
        "acme script 1 19 0 4 total - - 1 19 0 4",
    );

    let keys = run(&server, "key list acme");
    assert!(keys.contains("laptop") && !keys.contains(key), "{keys}");
    let id = keys.lines().nth(1).unwrap().split(' ').next().unwrap();
    run(&server, &format!("key revoke {id}"));
    assert_eq!(server.chat_as(key, &ask("hi", json!({}))).status, 401);
    run(&server, "tenant remove acme");
    assert!(!run(&server, "tenant list").contains("acme"));
    assert_contains(
        &words("audit --limit 1"),
        "admin DELETE /admin/tenants/acme 204",
    );
}

#[test]
fn a_name_stays_one_segment_of_the_path() {
    let server = Setup::hello().start();
    server.tenant("a", json!({}));
    for name in ["a?x", "a#", "b/../a", "%61"] {
        assert_contains(
            &refusal(&server, &[], &["tenant", "remove", name]),
            "no tenant named",
        );
    }
    assert_contains(
        &refusal(&server, &[], &["tenant", "show", ".."]),
        "cannot be",
    );
    assert_contains(
        &refusal(&server, &[], &["tenant", "set", "a"]),
        "give a setting",
    );
}

#[test]
fn the_server_is_found_by_its_folder_or_by_its_url() {
    const TOKEN: &str = "a-token-from-the-environment";
    let mut server = Setup::hello().env("SCONCE_ADMIN_TOKEN", TOKEN).start();
    assert!(!server.path("data/admin-token").exists());
    let url = format!("http://{}/", server.address);
    let (at_url, with_token) = (("SCONCE_URL", &*url), ("SCONCE_ADMIN_TOKEN", TOKEN));
    let elsewhere = ("SCONCE_DATA_DIR", "absent");
    let list = ["tenant", "list"];

    assert!(server.cli_with(&[with_token], &list).ok);
    assert!(
        server
            .cli_with(
                &[with_token, elsewhere],
                &["tenant", "list", "--data-dir", "data"]
            )
            .ok
    );
    let key = server
        .cli_with(&[at_url, with_token, elsewhere], &["key", "add", "default"])
        .stdout;
    assert_contains(
        &refusal(&server, &[], &list),
        "SCONCE_ADMIN_TOKEN is not set",
    );
    assert_contains(
        &refusal(&server, &[at_url], &list),
        "set SCONCE_ADMIN_TOKEN too",
    );
    assert_contains(
        &refusal(&server, &[elsewhere], &list),
        "no server is running",
    );
    assert_contains(
        &refusal(&server, &[at_url, ("SCONCE_ADMIN_TOKEN", "x")], &list),
        "needs the admin token",
    );

    let as_tenant = [at_url, ("SCONCE_API_KEY", &*key)];
    assert_contains(&server.cli_with(&as_tenant, &["usage"]).stdout, "total");
    assert_contains(
        &server.cli_with(&as_tenant, &["tenant", "show"]).stdout,
        "default",
    );
    assert_contains(
        &refusal(&server, &as_tenant, &list),
        "a tenant's key cannot do this",
    );

    server.signal("KILL");
    server.wait_for_exit();
    assert_contains(
        &refusal(&server, &[with_token], &list),
        "no server is running",
    );
}
