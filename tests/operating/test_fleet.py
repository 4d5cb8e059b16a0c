"""Three replicas on PostgreSQL, behind nginx. `pytest -s` shows the figures."""

import hashlib
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import openai
import pytest
from plugin_files import SECTION, built_in_code, custom_section
from replicas import (
    CHAT,
    REPOSITORY,
    Load,
    Replica,
    is_listening,
    nginx,
    postgres,
    query,
    running,
    sconce,
    until,
)
from servers import serving

SCRIPT = {
    "chat_template": "{{ messages[0].content }}",
    "step_ms": 5,
    "context_length": 100_000,
    "replies": [
        {"when": "endless", "tokens": ["la"], "repeat": True},
        {"when": "slow", "tokens": ["la"] * 200},
        {"tokens": ["Hello", " there", "."]},
    ],
}


@pytest.fixture(scope="module")
def server():
    with postgres() as server:
        yield server


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    # This also compiles the built-in plugins, once for all replicas.
    with serving(folder, script=SCRIPT):
        return f"script:{folder}/script.json"


@pytest.fixture(scope="module")
def database(server):
    return server.new_database()


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, database, model):
    flags = [model, "--trusted-proxy=127.0.0.1", "--drain-delay=200ms", "--max-jobs=4"]
    folder = tmp_path_factory.mktemp("plugins")
    (folder / "found.wasm").write_bytes(masking("found", "secret"))
    flags += [f"--plugins={folder}", "--plugin-config=found.max_held_bytes=99"]
    replicas = [Replica(tmp_path_factory.mktemp("replica"), database, *flags) for _ in range(3)]
    with running(*replicas):
        yield replicas


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, replicas):
    with nginx(tmp_path_factory.mktemp("nginx"), replicas) as door:
        yield door


@pytest.fixture
def door(proxy, replicas):
    until(lambda: all(replica.gauge("replicas") == 3 for replica in replicas))
    return proxy


def total(door, tenant):
    used = door.ok("GET", f"/admin/usage?tenant={tenant}")["total"]
    return used["generations"], used["prompt_tokens"] + used["output_tokens"]


def month(door, key):
    return door.ok("GET", "/tenant", key=key)["tokens_this_month"]


def text(door, key):
    status, answer = door.chat(key)
    assert status == 200, answer
    return answer["choices"][0]["message"]["content"]


def masking(name, word):
    """The built-in `redact` as a plugin that no replica has compiled."""
    manifest = json.loads((REPOSITORY / "plugins/formatter/redact/plugin.json").read_text())
    manifest |= {"name": name, "version": str(time.time_ns())}
    manifest["config"] |= {"words": [word], "replacement": "*"}
    return built_in_code("redact") + custom_section(SECTION, json.dumps(manifest).encode())


def spread(replicas, change, has_it):
    """Makes a change, and returns the seconds from the first replica that has it to the last."""

    def when(replica):
        until(lambda: has_it(replica))
        return time.monotonic()

    assert not any(map(has_it, replicas))
    with ThreadPoolExecutor() as pool:
        times = pool.map(when, replicas)
        change()
        times = list(times)
    return max(times) - min(times)


def test_replicas_that_start_at_once_take_a_folder_s_file_once(replicas):
    for replica in replicas:
        found = replica.ok("GET", "/admin/plugins/found")
        assert (found["state"], found["number"]) == ("serving", 1)
        assert found["settings"] == {"max_held_bytes": 99}


def test_a_plugin_and_each_change_to_it_reach_every_replica(door, replicas):
    key = door.tenant("plugins")
    plugin = "/admin/plugins/mask"
    changes = [
        ("add", "POST", "/admin/plugins", masking("mask", "Hello"), "* there."),
        ("configure", "PATCH", plugin, {"settings": {"replacement": "#"}}, "# there."),
        ("upgrade", "POST", "/admin/plugins", masking("mask", "there"), "Hello #."),
        ("roll back", "POST", f"{plugin}/rollback", {}, "# there."),
        ("unbind", "PUT", "/admin/bindings", {"formatters": []}, "Hello there."),
        ("bind", "DELETE", "/admin/bindings", None, "# there."),
        ("remove", "DELETE", plugin, None, "Hello there."),
    ]
    for name, *request, expected in changes:
        seconds = spread(
            replicas,
            lambda request=request: door.ok(*request),
            lambda replica, expected=expected: text(replica, key) == expected,
        )
        print(f"\n{name}: on all replicas {seconds:.2f} s after the first", end="")


@pytest.mark.parametrize("area", ["admin", "tenant"])
def test_every_replica_has_compiled_a_large_plugin_before_any_serves_it(
    door, replicas, database, area
):
    key = door.tenant(f"large-{area}", may_upload=True)
    who = {"key": key} if area == "tenant" else {}
    file = masking("large", "Hello") + custom_section(b"padding", bytes(1 << 20))
    cached = f"cache/compiled*/{hashlib.sha256(file).hexdigest()}-*"
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(replicas[0].ok, "POST", f"/{area}/plugins", file, **who)
        until(lambda: text(replicas[0], key) == "* there." or (adding.done() and adding.result()))
        assert all(any(replica.data.parent.glob(cached)) for replica in replicas)
    until(lambda: {text(replica, key) for replica in replicas} == {"* there."})
    door.ok("DELETE", f"/{area}/plugins/large", **who)

    broken = file.replace(b"sconce:", b"nobody:")
    assert door.call("POST", f"/{area}/plugins", broken, **who)[0] == 422
    assert query(database, "SELECT COUNT(*) FROM upcoming_files") == "0"


@pytest.mark.slow
def test_a_plugin_in_python_reaches_every_replica_and_holds_up_no_change(
    door, replicas, database, tmp_path
):
    sconce("plugin", "new", tmp_path / "snake", "--kind=api", "--lang=python").check_returncode()
    file = Path(sconce("plugin", "build", tmp_path / "snake").stdout.strip()).read_bytes()
    key = door.tenant("snake")

    def add():
        with ThreadPoolExecutor() as pool:
            adding = pool.submit(replicas[0].ok, "POST", "/admin/plugins", file)
            ready = "SELECT ready FROM upcoming_files"
            until(lambda: query(database, ready))
            for turn, replica in enumerate(replicas):
                replica.ok("PATCH", "/admin/plugins/rerank", {"enabled": turn == 2})
            assert query(database, ready) == "0"
            adding.result()

    seconds = spread(
        replicas,
        add,
        lambda replica: replica.call("POST", "/snake/ask", {"question": "Hi"}, key)[0] == 200,
    )
    print(f"\nadd, in Python: on all replicas {seconds:.2f} s after the first", end="")


def test_grants_mounts_canaries_and_own_plugins_are_shared(door, replicas):
    first, second, third = replicas
    key, other = first.tenant("owner", may_upload=True), second.tenant("other")
    first.ok("POST", "/tenant/plugins", masking("own", "Hello"), key)
    until(lambda: {text(replica, key) for replica in replicas} == {"* there."})
    assert text(third, other) == "Hello there."

    second.ok("PATCH", "/admin/plugins/anthropic", {"mount": [{"at": "/claude"}]})
    ask = {"model": "script", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    until(lambda: third.call("POST", "/claude/v1/messages", ask, other)[0] == 200)

    third.ok("POST", "/admin/plugins?canary=50", masking("redact", "there"))
    until(lambda: text(first, other) == "Hello *.")
    until(lambda: text(first, other) == "Hello there.")
    first.ok("DELETE", "/admin/plugins/redact/canary")
    first.ok("PATCH", "/admin/plugins/later", {"grant": ["key-value"]})
    assert second.ok("GET", "/admin/plugins/redact")["canary"] is None
    assert second.ok("GET", "/admin/plugins/later")["grants"] == ["key-value"]

    stored = first.ok("POST", "/v1/responses", {"model": "script", "input": "Hi"}, other)
    assert second.ok("GET", f"/v1/responses/{stored['id']}", key=other) == stored
    third.ok("DELETE", "/admin/tenants/owner")
    until(lambda: first.chat(key)[0] == 401)
    assert text(first, first.tenant("owner", may_upload=True)) == "Hello there."


def test_a_key_works_everywhere_until_it_is_revoked(door, replicas):
    key = door.tenant("revoked")
    until(lambda: all(replica.chat(key)[0] == 200 for replica in replicas))
    seconds = spread(
        replicas,
        lambda: door.ok("DELETE", f"/admin/keys/{key}"),
        lambda replica: replica.chat(key)[0] == 401,
    )
    print(f"\nrevocation: on all replicas {seconds:.2f} s after the first", end="")


def test_changes_on_all_replicas_at_once_are_all_kept(door, replicas):
    door.tenant("contested")
    limits = {"weight": 2, "kv_bytes": 1 << 30, "monthly_tokens": 4}

    def change(replica, limit):
        replica.ok("PATCH", "/admin/tenants/contested", {limit: limits[limit]})
        for number in range(3):
            grant = f"http=https://{limit.replace('_', '')}{number}.invalid"
            replica.ok("PATCH", "/admin/plugins/contested", {"grant": [grant]})
            replica.ok("PUT", "/admin/bindings", {"tenant": "contested", "model": limit})
        return replica.call("POST", "/admin/tenants", {"name": "twin"})[0]

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(change, replicas, limits)) == [201, 409, 409]
    for replica in replicas:
        assert limits.items() <= replica.ok("GET", "/admin/tenants/contested").items()
        assert len(replica.ok("GET", "/admin/plugins/contested")["grants"]) == 9
        bindings = replica.ok("GET", "/admin/bindings")["bindings"]
        assert {binding["model"] for binding in bindings} == set(limits)


def test_models_are_each_replica_s_own(door, replicas):
    replicas[0].ok("PUT", "/admin/aliases/fast", {"model": "script"})
    aliases = [replica.ok("GET", "/admin/models")["aliases"] for replica in replicas]
    assert aliases == [{"fast": "script"}, {}, {}]


@pytest.mark.parametrize("shares", [(4, 4, 4), (12, 0, 0), (10, 1, 1), "nginx"], ids=str)
@pytest.mark.parametrize(
    "setting, limit",
    [("requests_per_minute", 120), ("tokens_per_minute", 900), ("monthly_tokens", 900)],
)
def test_a_limit_holds_across_the_fleet(door, replicas, setting, limit, shares):
    key = door.tenant(f"t{time.time_ns()}", **{setting: limit})
    doors = [door] * 12
    if shares != "nginx":
        doors = [each for each, share in zip(replicas, shares, strict=True) for _ in range(share)]
    began = time.monotonic()
    with Load(doors, key) as load:
        load.wait_for(120, 429)
    # A minute's worth at once, and what is earned back meanwhile.
    minutes = (time.monotonic() - began) / 60 if "minute" in setting else 0
    allowed = limit * (1 + minutes)
    used = load.statuses()[200] if "requests" in setting else load.tokens()
    print(f"\n{setting}, clients {shares}: {used} of {allowed:.0f}, {used / allowed:.1%}", end="")
    assert 0.9 * allowed <= used <= 1.1 * allowed


def test_a_limit_that_is_used_up_outlasts_a_replica(door, replicas):
    key = door.tenant("spent", tokens_per_minute=10)
    assert replicas[0].chat(key, "slow")[0] == 200
    replicas[1].stop()
    replicas[1].start()
    replicas[1].wait()
    assert replicas[1].chat(key)[0] == 429


def test_a_rolling_restart_fails_no_request(door, replicas):
    key = door.tenant("rolling")
    with Load([door] * 8, key) as load:
        for replica in replicas:
            load.wait_for(50)
            replica.stop()
            replica.start()
            replica.wait()
        load.wait_for(50)
    print(f"\nrolling restart: {dict(load.statuses())}", end="")
    assert set(load.statuses()) == {200}
    until(lambda: total(door, "rolling") == (len(load.outcomes), load.tokens()))


def start_batch(door, key, size, say="slow"):
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{door.port}/v1", api_key=key, max_retries=0)
    body = {"model": "script", "messages": [{"role": "user", "content": say}]}
    lines = [
        {"custom_id": str(n), "method": "POST", "url": CHAT, "body": body} for n in range(size)
    ]
    content = "\n".join(map(json.dumps, lines)).encode()
    file = client.files.create(file=("in.jsonl", content), purpose="batch")
    batch = client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    return client, batch.id


def check_batch(client, batch, size):
    until(lambda: time.sleep(0.2) or client.batches.retrieve(batch).status == "completed")
    output = client.files.content(client.batches.retrieve(batch).output_file_id).text
    rows = [json.loads(row) for row in output.splitlines()]
    assert [row["custom_id"] for row in rows] == list(map(str, range(size)))
    replies = {row["response"]["body"]["choices"][0]["message"]["content"] for row in rows}
    assert replies == {"la" * 200}


def jobs(database, tenant, condition):
    theirs = f"tenant_id = (SELECT id FROM tenants WHERE name = '{tenant}')"
    return int(query(database, f"SELECT COUNT(*) FROM jobs WHERE {theirs} AND {condition}"))


def test_a_killed_replica_and_a_frozen_one_lose_no_job(door, replicas, database):
    key, (survivor, killed, frozen) = door.tenant("jobs"), replicas
    client, batch = start_batch(survivor, key, 36)
    until(lambda: all(replica.gauge("sequences_running") > 0 for replica in replicas))
    began = time.monotonic()
    killed.kill()
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        with Load([survivor], key, pause=0.5) as load:
            check_batch(client, batch, 36)
        seconds = time.monotonic() - began
        results = "SELECT md5(string_agg(data::text, '' ORDER BY name)) FROM jobs"
        before = query(database, results)
    finally:
        frozen.process.send_signal(signal.SIGCONT)
        killed.start()
        killed.wait()
    until(lambda: frozen.gauge("sequences_running") == 0)
    assert query(database, results) == before
    again = jobs(database, "jobs", "attempts > 1")
    print(f"\nkill -9: 36 of 36 jobs done within {seconds:.0f} s; {again} ran twice", end="")
    assert again > 0 and set(load.statuses()) == {200}


def test_a_batch_is_cancelled_through_another_replica(door, replicas, database):
    key = door.tenant("cancelled")
    client, batch = start_batch(replicas[0], key, 300)
    replicas[1].ok("POST", f"/v1/batches/{batch}/cancel", {}, key)
    until(lambda: client.batches.retrieve(batch).status == "cancelled")
    assert jobs(database, "cancelled", "state = 'cancelled'") > 0
    assert jobs(database, "cancelled", "ended_at_millis IS NULL") == 0


def test_jobs_that_are_removed_stop_on_every_replica(door, replicas):
    start_batch(door, door.tenant("removed"), 12, "endless")
    until(lambda: all(replica.gauge("sequences_running") > 0 for replica in replicas))
    door.ok("DELETE", "/admin/tenants/removed")
    until(lambda: not any(replica.gauge("sequences_running") for replica in replicas), 30)


@contextmanager
def stopped(server):
    server.control("stop", "--mode=immediate")
    try:
        yield
    finally:
        server.control("start")


@contextmanager
def hung(server):
    """Every connection stays open, and nothing answers."""
    main = int((Path(server.pg_ctl).parent / "data/postmaster.pid").read_text().split()[0])
    backends = query(server.url, "SELECT pid FROM pg_stat_activity WHERE usename = 'sconce'")

    def send(number):
        for process in [main, *map(int, backends.split())]:
            with suppress(ProcessLookupError):
                os.kill(process, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@pytest.mark.parametrize("outage", [stopped, hung])
def test_inference_outlasts_an_outage_and_usage_catches_up(
    door, replicas, server, database, outage
):
    name = outage.__name__
    key, batch_key = door.tenant(name), door.tenant(f"{name}-jobs")
    limited = door.tenant(f"{name}-limited", monthly_tokens=900)
    client, batch = start_batch(door, batch_key, 16)
    with Load([door] * 4, key) as load:
        load.wait_for(20)
        with outage(server):
            before = len(load.outcomes)
            until(lambda: all(replica.gauge("database_down") for replica in replicas))
            until(lambda: all(replica.gauge("usage_behind") for replica in replicas))
            status, answer = door.call("POST", "/admin/tenants", {"name": "never"})
            assert (status, answer["error"]["code"]) == (503, "store_unreachable")
            door.ok("GET", "/ready")
            door.ok("POST", "/v1/responses", {"model": "script", "input": "Hi"}, batch_key)
            with Load(replicas, limited) as capped:
                until(lambda: capped.tokens() >= 810)
                capped.wait_for(30, 429)
            during = len(load.outcomes) - before
    began = time.monotonic()
    assert set(load.statuses()) == {200} and during > 0
    assert 810 <= capped.tokens() <= 990
    expected = (len(load.outcomes), load.tokens())
    stored = "SELECT SUM(generations), SUM(prompt_tokens + output_tokens) FROM daily_usage"
    until(lambda: query(database, f"{stored} WHERE tenant = '{name}'") == "{}|{}".format(*expected))
    seconds = time.monotonic() - began
    until(
        lambda: (
            not any(each.gauge("usage_behind") or each.gauge("database_down") for each in replicas)
        )
    )
    for replica in replicas:
        assert total(replica, name) == expected
    until(lambda: min(month(replica, key) for replica in replicas) >= expected[1])
    check_batch(client, batch, 16)
    print(
        f"\ndatabase {name}: {during} requests served meanwhile, none failed; a budget of 900 gave "
        f"{capped.tokens()}; usage exact {seconds:.1f} s after",
        end="",
    )


def test_a_replica_that_restarts_in_an_outage_waits_and_keeps_its_usage(tmp_path, server, model):
    late = Replica(tmp_path, server.new_database(), model)
    with running(late):
        key = late.tenant("late")
        with stopped(server):
            text(late, key)
            until(lambda: late.gauge("usage_behind"))
            text(late, key)
            late.stop()
            left = (late.data / "unstored-usage.json").read_bytes()
            late.start()
            until(lambda: "waiting for the database" in late.log.read_text())
            assert not is_listening(late.port)
        late.wait()
        assert total(late, "late") == (2, 12)
        # As if it had died before it removed the file.
        late.stop()
        (late.data / "unstored-usage.json").write_bytes(left)
        late.start()
        late.wait()
        assert total(late, "late") == (2, 12)


def test_the_password_is_shown_nowhere(door, replicas, database, tmp_path):
    password = database.split(":")[2].partition("@")[0]
    shown = [replica.log.read_text() for replica in replicas]
    shown.append(json.dumps(door.ok("GET", "/admin/audit")))
    shown.append(sconce("serve", "--help", env=replicas[0].environment).stdout)
    config = tmp_path / "sconce.toml"
    for wrong, cause in [
        (database + "x", "does not exist"),
        (database.replace(password, password + "x"), "password authentication failed"),
        (database.replace(password, f"1/{password}"), "percent-encoded"),
        (f"{database}?pasword={password}", "not one of"),
    ]:
        config.write_text(f'database = "{wrong}"')
        for words in [
            ["serve", "--config", config, "--port=0", "--data-dir", tmp_path],
            ["store", "backup", tmp_path / "backup.db", "--database", wrong],
        ]:
            run = sconce(*words, env=os.environ | {"SCONCE_LOG": "trace"})
            assert run.returncode == 1 and cause in run.stderr, run.stderr
            shown += [run.stdout, run.stderr]
    assert not any(password in each for each in shown)
