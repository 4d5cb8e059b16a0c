"""`sconce store`, and the store that the first release wrote."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from replicas import REPOSITORY, Load, Replica, postgres, running, sconce

FIRST_RELEASE = REPOSITORY / "tests/fixtures/store-0.1.0.db"
ITS_KEY, ITS_REVOKED_KEY, ITS_RESPONSE = (
    "sk-sconce-925ac3876153135cb5f3042186da1375f18c9555ab44da3c",
    "sk-sconce-d14c2eec12dcdb0a17374ffdad3907a8396674fbb93d6fb3",
    "resp_01a2ae6985bf263f67b97ca74a71d497d8bbb4af02e3",
)


@pytest.fixture(scope="module")
def server():
    with postgres() as server:
        yield server


@pytest.fixture
def new(tmp_path_factory):
    """Makes a server, on SQLite or on a database."""
    script = tmp_path_factory.mktemp("model") / "script.json"
    script.write_text(json.dumps({"chat_template": "Hi", "replies": [{"text": "Hello"}]}))
    return lambda url=None: Replica(tmp_path_factory.mktemp("server"), url, f"script:{script}")


def store(replica, *words):
    """Runs the command with the variables of this server."""
    environment = replica.environment | {"SCONCE_DATA_DIR": str(replica.data)}
    return sconce("store", *words, env=environment)


def succeeds(run):
    assert run.returncode == 0, run.stderr
    return run.stdout


def fails(run, cause):
    assert run.returncode == 1 and cause in run.stderr, run.stderr


def check_first_release(replica):
    tenant = replica.ok("GET", "/admin/tenants/acme")
    assert (tenant["weight"], tenant["monthly_tokens"], tenant["may_upload"]) == (3, 10**12, True)
    assert replica.ok("GET", "/tenant", key=ITS_KEY)["id"] == tenant["id"]
    assert replica.call("GET", "/tenant", key=ITS_REVOKED_KEY)[0] == 401
    day = tenant["created_at"][:10]
    usage = replica.ok("GET", f"/admin/usage?from={day}&to={day}")["usage"]
    assert [row["generations"] for row in usage if row["model"] == "old"] == [2]
    assert replica.ok("GET", "/admin/audit?actor=tenant:acme")["entries"][0]["status"] == 201
    assert replica.ok("GET", "/admin/bindings")["bindings"][0]["samplers"] == ["standard"]
    openai = replica.ok("GET", "/admin/plugins/openai")
    assert openai["settings"] == {"keep_alive_ms": 0}
    own = replica.ok("GET", "/admin/plugins/plain-template?tenant=acme")
    assert (own["state"], own["number"], own["manifest"]["kind"]) == ("disabled", 1, "template")
    response = replica.ok("GET", f"/v1/responses/{ITS_RESPONSE}", key=ITS_KEY)
    assert response["output"][0]["content"][0]["text"] == "é"
    result = replica.ok(
        "POST", "/queue/prompt-result", {"id": "d4941585e05ecff212408c8b793dd705"}, ITS_KEY
    )
    assert result["output"][0]["generated_text"][1]["content"] == "é"
    assert "damaged" not in replica.log.read_text()


def test_the_first_release_s_store_serves_and_moves_to_postgres(new, server):
    alone, database = new(), server.new_database()
    alone.data.mkdir()
    shutil.copy(FIRST_RELEASE, alone.data / "store.db")
    copy = new()
    shutil.copytree(alone.data, copy.data)
    with running(copy):
        check_first_release(copy)
        assert copy.ok("GET", "/admin/models")["aliases"] == {"fast": "old"}
        fails(store(copy, "move", "--database", database), "stop it first")

    moved = store(alone, "move", "--database", database, "--json")
    assert all(json.loads(succeeds(moved))["rows"].values())
    assert "replicas do not share models" in moved.stderr
    fails(store(alone, "move", "--database", database), "already has data")
    replica = new(database)
    with running(replica):
        check_first_release(replica)


@pytest.mark.parametrize("kinds", [("sqlite", "postgres"), ("postgres", "sqlite")], ids=" to ".join)
def test_a_backup_is_taken_while_serving_and_restored(new, server, tmp_path, kinds):
    source, target = (new(server.new_database() if kind == "postgres" else None) for kind in kinds)
    file = tmp_path / "backups/today.db"
    file.parent.mkdir()
    with running(source):
        key = source.tenant("acme", weight=2)
        stored = source.ok("POST", "/v1/responses", {"model": "script", "input": "Hi"}, key)
        with Load([source] * 2, key) as load:
            load.wait_for(10)
            succeeds(store(source, "backup", file))
            load.wait_for(10)
        assert set(load.statuses()) == {200}
        source.tenant("later")
        fails(store(source, "backup", file), "exists")
        fails(store(source, "restore", file), "stop")
    assert list(file.parent.iterdir()) == [file] and file.stat().st_mode & 0o077 == 0
    taken = file.read_bytes()

    succeeds(store(target, "restore", file))
    fails(store(target, "restore", file), "already has data")
    assert file.read_bytes() == taken
    with running(target):
        assert target.ok("GET", "/tenant", key=key)["weight"] == 2
        assert target.ok("GET", f"/v1/responses/{stored['id']}", key=key) == stored
        assert target.call("GET", "/admin/tenants/later")[0] == 404


def test_what_is_no_store_is_refused(new, server, tmp_path):
    alone, file = new(), tmp_path / "file"
    fails(store(alone, "backup", file), "there is no store at")
    fails(store(new(server.new_database()), "backup", file), "holds no store")
    fails(store(alone, "move"), "--database")
    fails(store(alone, "restore", file), "cannot read")
    with closing(sqlite3.connect(file)) as other:
        other.execute("CREATE TABLE other (id)")
    fails(store(alone, "restore", file), "holds no store")
    file.write_bytes(FIRST_RELEASE.read_bytes()[:50_000])
    fails(store(alone, "restore", file), "damaged")


def tenant(replica, *words):
    command = ["tenant", *words, "acme", "--data-dir", replica.data]
    return succeeds(sconce(*command, env=replica.environment))


def test_a_name_that_the_server_lacks_gets_a_warning(new):
    alone = new()
    with running(alone):
        assert "the nearest is `script`" in tenant(alone, "add", "--models=scirpt")
        assert "the nearest is `jinja`" in tenant(alone, "set", "--plugins=openai,ginja")
        assert "nearest" not in tenant(alone, "set", "--models=script", "--plugins=jinja")
