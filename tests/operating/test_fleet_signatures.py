"""Each replica checks by its own keys what another has stored."""

import json

from plugin_files import is_served, write_plugin
from publishing import publisher
from replicas import TOKEN, Replica, postgres, running
from servers import until


def test_a_replica_runs_only_what_its_own_keys_have_signed(tmp_path):
    with postgres() as database, publisher(tmp_path) as user:
        for name in ["ours", "theirs"]:
            user.plugin("keygen", name)
        lax = Replica(tmp_path / "lax", database.url)
        strict = Replica(tmp_path / "strict", database.url, f"--trusted-key={tmp_path}/ours.pub")
        with running(lax, strict):
            user.env |= {"SCONCE_URL": f"127.0.0.1:{lax.port}", "SCONCE_ADMIN_TOKEN": TOKEN}
            lax.ok("POST", "/admin/tenants", {"name": "acme", "may_upload": True})
            write_plugin(tmp_path / "p.wasm")
            for key, expected in [
                (None, "is not signed"),
                ("theirs", "not by a trusted key"),
                ("ours", '"state": "serving"'),
            ]:
                if key:
                    user.plugin("sign", "p.wasm", f"--key={key}.key")
                for flags, query in [([], ""), (["--tenant=acme"], "?tenant=acme")]:
                    assert user.json("add", "p.wasm", *flags)["state"] == "serving"
                    path = f"/admin/plugins/demo{query}"
                    until(lambda p=path, e=expected: e in json.dumps(strict.call("GET", p)))
                assert is_served(f"http://127.0.0.1:{strict.port}") == (key == "ours")

            # Nor does an unsigned version get in as a canary.
            user.plugin("add", write_plugin(tmp_path / "q.wasm", "2.0"), "--canary=50")
            until(lambda: len(strict.ok("GET", "/admin/plugins/demo")["versions"]) == 2)
            plugin = strict.ok("GET", "/admin/plugins/demo")
            assert "version 2 of `demo` is not signed" in plugin["problem"]
            assert not any(version["compiled"] for version in plugin["versions"][1:])
            user.plugin("abort", "demo")
            until(lambda: is_served(f"http://127.0.0.1:{strict.port}"))
