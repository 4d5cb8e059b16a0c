"""The web console's journeys. Each also fails on a logged error or a request to another origin."""

import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest
from console_support import chromium, opened, plugin_file
from playwright.sync_api import expect
from programs import program
from scripted import PLAIN, SCRIPTS, WEATHER, png
from servers import serving

SOURCES = Path(__file__).parents[2] / "host/server/console"
SECTIONS = ["Playground", "Metrics", "Models", "Plugins", "Tenants", "Usage"]
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;**a**"
LONG_WORD = "w" * 200

MODELS = {
    "actor": SCRIPTS["actor"],
    "seer": SCRIPTS["seer"],
    "echo": {"chat_template": PLAIN, "replies": [{"echo": True}]},
    "endless": {
        "chat_template": PLAIN,
        "context_length": 20_000,
        "step_ms": 50,
        "replies": [{"tokens": ["la "], "repeat": True}],
    },
    "breaks": {"chat_template": PLAIN, "replies": [{"tokens": ["So", " far", {"logits": "nan"}]}]},
}

NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {
        listen 127.0.0.1:PORT;
        location /llm/ {
            proxy_pass URL/;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $remote_addr;
        }
    }
}
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It stays open once keys are made. Its storage is so small that `openai` logs a warning."""
    flags = ["--auth=optional", "--plugin-storage=1KiB", "--plugin-config=jinja.write_tools=false"]
    with serving(tmp_path_factory.mktemp("console"), *flags, **MODELS) as server:
        yield server


@pytest.fixture
def console(browser, server):
    with opened(browser, server) as console:
        yield console


def answer(server, **headers):
    body = {"model": "actor", "messages": [{"role": "user", "content": "Hi"}]}
    reply = httpx.post(f"{server.url}/v1/chat/completions", json=body, headers=headers, timeout=90)
    return (
        reply.json()["choices"][0]["message"]["content"] if reply.is_success else reply.status_code
    )


def inspect(server, plugin):
    return json.loads(server.run("plugin", "inspect", plugin, "--json"))


def masking(folder, version, **more):
    """A formatter that puts its version in the place of "there"."""
    config = {"words": ["there"], "replacement": version, "max_held_bytes": 256}
    keys = {"name": "mask", "version": version, "kind": "formatter", "config": config}
    return plugin_file(folder, "redact", **{**keys, **more})


def test_the_binary_has_every_file_and_its_banner_names_the_address(server):
    assert server.process.stdout.readline() == f"Console: {server.url}/console/\n"
    files = [path for path in SOURCES.rglob("*.*") if path.name != "types.js"]
    assert SOURCES / "index.html" in files
    with httpx.Client(base_url=f"{server.url}/console/") as client:
        for path in files:
            assert client.get(str(path.relative_to(SOURCES))).content == path.read_bytes(), path
        assert client.get("absent.js").status_code == 404


def test_a_reply_streams_until_it_is_stopped(console, server):
    console.say("Sing", "endless")
    expect(console.reply).to_contain_text("la la la")
    console.press("Stop")
    expect(console.reply).to_contain_text("stopped")
    console.press("Trace")
    expect(console.card("Output")).to_contain_text("cancelled")


def test_reasoning_and_calls_are_apart_from_the_answer(console):
    console.say("ponder")
    expect(console.reply.locator(".answer")).to_have_text("Yes")
    expect(console.reply.locator(".reasoning p")).to_have_text("One two three")

    console.press("New chat")
    console.field("Tools").fill(json.dumps([WEATHER]))
    console.say("Make two calls")
    calls = console.page.get_by_role("group", name="Call to weather")
    expect(calls).to_contain_text(["Oslo", "Rome"])
    expect(console.reply.locator(".answer")).to_be_empty()
    results = console.field("Result of weather")
    results.first.fill("Rainy")
    results.last.fill("Sunny")
    with console.page.expect_request("**/chat/completions") as sent:
        console.press("Send results")
    expect(console.reply).to_contain_text("It is sunny.")
    _, asked, *answered = sent.value.post_data_json["messages"]
    assert [each["tool_call_id"] for each in answered] == [c["id"] for c in asked["tool_calls"]]


def test_options_reach_the_sampler_and_the_trace_shows_them(console):
    # A tenant's copy of a trace lacks the seed.
    console.sign_in("Models")
    console.go("Playground")
    console.field("System prompt").fill("Be brief.")
    console.field("Temperature").fill("0.35")
    console.field("Max tokens").fill("1")
    console.field("Seed").fill("9007199254740993")
    console.field("More fields").fill('{"own": 9007199254740995}')
    with console.page.expect_request("**/chat/completions") as sent:
        console.say("Hi")
    assert sent.value.post_data_json["seed"] == 9007199254740993
    assert sent.value.post_data_json["own"] == 9007199254740995
    expect(console.reply.locator(".answer")).to_have_text("Hello")
    expect(console.reply).to_contain_text("reached its limit")
    console.press("Trace")
    expect(console.card("Prompt")).to_contain_text("[system]Be brief.[user]Hi")
    expect(console.card("Sampling plan")).to_contain_text("standard · temperature0.35")
    expect(console.card("Sampling plan")).to_contain_text("seed9007199254740993")
    expect(console.card("Timeline")).to_contain_text(re.compile("openai.*jinja.*prefill"))


def test_a_refused_message_comes_back_with_its_image(console):
    console.refusals = {400}
    image = {"name": "dot.png", "mimeType": "image/png", "buffer": png()}
    with console.page.expect_file_chooser() as chooser:
        console.press("Attach an image")
    chooser.value.set_files(image)
    expect(console.page.get_by_alt_text("dot.png")).to_be_visible()
    console.say("What is it?")
    expect(console.page.get_by_role("alert")).to_contain_text("images")
    expect(console.field("Message")).to_have_value("What is it?")

    console.say("What is it?", "seer")
    expect(console.reply).to_contain_text("A dot.")
    sent = console.page.get_by_role("article", name="You").get_by_alt_text("dot.png")
    expect(sent).to_have_js_property("naturalWidth", 1)
    console.press("Trace")
    expect(console.card("Prompt")).to_contain_text("<image>")


def test_a_failure_in_mid_stream_keeps_the_text_and_says_why(console):
    console.say("Go", "breaks")
    expect(console.reply.get_by_role("alert")).to_contain_text("logits")
    expect(console.reply.locator(".answer")).to_have_text("So far")


def test_the_admin_token_is_checked_and_kept_nowhere(console):
    console.refusals = {401}
    console.go("Tenants")
    expect(console.page.get_by_role("main")).to_contain_text("admin-token")
    console.field("Admin token").fill("wrong")
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("alert")).to_contain_text("not this server’s admin token")
    console.sign_in("Tenants")
    assert console.page.context.storage_state(indexed_db=True) == {"cookies": [], "origins": []}
    assert console.page.evaluate("sessionStorage.length") == 0
    console.press("Sign out")
    expect(console.field("Admin token")).to_be_empty()


def test_a_plugin_is_reviewed_before_it_is_added_or_granted(console, server, tmp_path):
    console.refusals = {422}
    console.sign_in("Plugins")
    (tmp_path / "junk.wasm").write_text("junk")
    console.drop(tmp_path / "junk.wasm")
    expect(console.page.get_by_text("The file is not a WebAssembly file")).to_be_visible()

    asks = {"capabilities": ["key-value", "files=docs"], "optional_capabilities": ["http"]}
    keys = {"name": "ranker", "version": "1", "kind": "api", "routes": ["POST /rank"], **asks}
    console.drop(plugin_file(tmp_path, "rerank", **keys))
    expect(console.dialog).to_contain_text("POST /rank")
    expect(console.dialog).to_contain_text("Reads every file in a folder")
    expect(console.dialog.get_by_role("checkbox", checked=False)).to_have_count(3)
    console.press("Add")
    expect(console.field("Grant key-value")).to_be_focused()
    assert "ranker" not in server.run("plugin", "list")

    console.field("Grant key-value").check()
    console.field("Grant files=docs").check()
    console.submit("Add", {"Folder on the server": str(tmp_path), "Mount": "/beta"})
    added = inspect(server, "ranker")
    assert (added["state"], added["mounts"][0]["at"]) == ("serving", "/beta")
    assert added["grants"] == [f"files=docs:{tmp_path}", "key-value"]

    console.press("Grant http")
    console.field("It may be a private address").check()
    console.submit("Grant", {"Origin": server.url})
    console.press("Revoke key-value")
    expect(console.page.get_by_text("disable it first")).to_be_visible()
    console.press(f"Revoke http-private={server.url}")
    expect(console.card("Capabilities")).not_to_contain_text("http-private")
    console.press("Unmount /beta")
    expect(console.card("Routes")).to_contain_text("Served at the root")
    assert inspect(server, "ranker")["grants"] == added["grants"]


def test_a_plugin_is_tried_promoted_rolled_back_and_removed(console, server, tmp_path):
    console.sign_in("Plugins")
    console.drop(masking(tmp_path, "one"))
    console.submit("Add")
    assert answer(server) == "Hello one."

    with console.page.expect_file_chooser() as chooser:
        console.press("Upgrade")
    chooser.value.set_files(masking(tmp_path, "two"))
    expect(console.dialog).to_contain_text("one → two")
    console.submit("Upgrade", {"Canary percent": "10"})
    console.press("Change share")
    console.submit("Set the share", {"Percent of requests": "50"})
    answers = [answer(server) for _ in range(9)]
    tried = console.card("Canary").get_by_role("row").last.get_by_role("cell")
    expect(tried).to_have_text(["twocanary", "50%", str(answers.count("Hello two.")), "0"])

    console.press("Abort")
    console.press("Canary #2")
    console.submit("Set the share")
    console.press("Promote")
    expect(console.row("#2")).to_contain_text("current")
    assert answer(server) == "Hello two."
    console.press("Roll back")
    expect(console.row("#1")).to_contain_text("current")
    assert answer(server) == "Hello one."

    console.press("Edit settings")
    settings = json.loads(console.field("Settings").input_value())
    console.submit("Save", {"Settings": json.dumps({**settings, "replacement": "you"})})
    assert inspect(server, "mask")["settings"] == {"replacement": "you"}
    console.press("Disable")
    console.submit("Disable")
    assert answer(server) == "Hello there."
    console.press("Enable")
    expect(console.page.get_by_text("Enabled mask.")).to_be_visible()
    assert answer(server) == "Hello you."
    # The page may ask for it once more as it goes.
    console.refusals = {404}
    console.press("Remove")
    console.submit("Remove")
    expect(console.page).to_have_title("Plugins · Sconce")
    assert answer(server) == "Hello there."


def test_a_tenants_own_plugin_is_kept_apart(console, server, tmp_path):
    server.run("tenant", "add", "maker", "--may-upload")
    key = server.run("key", "add", "maker")
    console.sign_in("Plugins")
    console.field("Owner").select_option("maker")
    expect(console.page.get_by_text("There are no plugins here yet.")).to_be_visible()
    console.drop(masking(tmp_path, "own"))
    console.submit("Add")
    expect(console.page.get_by_text("of maker")).to_be_visible()
    assert answer(server, authorization=f"Bearer {key}") == "Hello own."
    assert answer(server) == "Hello there."


def test_a_signature_goes_with_its_plugin(browser, tmp_path):
    file = masking(tmp_path, "one")
    for words in [["keygen", "ours"], ["sign", file, "--key", "ours.key"]]:
        subprocess.run([os.environ["SCONCE_BIN"], "plugin", *words], cwd=tmp_path, check=True)
    with (
        serving(tmp_path, f"--trusted-key={tmp_path}/ours.pub", actor=MODELS["actor"]) as server,
        opened(browser, server) as console,
    ):
        console.refusals = {422}
        console.sign_in("Plugins")
        console.drop(file)
        console.press("Add")
        expect(console.dialog.get_by_role("alert")).to_contain_text("sign")
        console.press("Cancel")
        console.drop(file, Path(f"{file}.sigstore.json"))
        console.submit("Add")
        expect(console.row("#1")).to_contain_text("signed")


def test_a_plugins_log_is_followed(console, server):
    console.sign_in("Plugins")
    console.page.get_by_role("link", name="openai").click()
    expect(console.card("Logs")).to_contain_text("Nothing has been logged")
    body = {"model": "echo", "input": "a" * 1500}
    reply = httpx.post(f"{server.url}/v1/responses", json=body, timeout=90)
    expect(console.page.get_by_role("log")).to_contain_text(reply.headers["x-request-id"])
    expect(console.page.get_by_role("log")).to_contain_text("warn")


def test_a_model_is_loaded_named_and_unloaded(console, server, tmp_path):
    console.refusals = {422}
    script = tmp_path / "script.json"
    script.write_text(json.dumps({"chat_template": PLAIN, "replies": [{"text": "New here."}]}))
    console.sign_in("Models")
    console.press("Load a model")
    console.field("Source").fill(f"script:{tmp_path}/absent.json")
    console.press("Load")
    expect(console.dialog.get_by_role("alert")).to_contain_text("absent.json")
    console.submit("Load", {"Source": f"script:{script}", "Name": "org/new"})
    console.press("Add an alias")
    console.field("Model").select_option("org/new")
    console.submit("Add", {"Alias": "chat"})

    console.go("Playground")
    console.say("Hi", "chat")
    expect(console.reply).to_contain_text("New here.")
    console.go("Models")
    console.press("Make default: org/new")
    expect(console.row("org/new").first.locator(".badge")).to_have_text("default")
    console.press("Unload org/new")
    console.submit("Unload")
    expect(console.card("Aliases")).to_contain_text("not loaded")
    console.press("Remove chat")
    expect(console.card("Aliases").get_by_role("row")).to_have_count(0)


def test_a_tenant_gets_limits_and_a_key_and_its_usage_shows(console, server):
    console.sign_in("Tenants")
    console.press("Add a tenant")
    console.submit("Add", {"Name": "acme", "Tokens a month": "5000", "Models": "actor, echo"})
    console.press("Edit settings")
    console.submit("Save", {"Tokens a month": "", "KV cache in MiB": "1.5"})
    saved = json.loads(server.run("tenant", "show", "acme", "--json"))
    expected = {"models": ["actor", "echo"], "monthly_tokens": None, "kv_bytes": 3 << 19}
    assert expected.items() <= saved.items()

    console.press("Make a key")
    console.submit("Make the key", {"Label": "staging"})
    key = console.field("API key").input_value()
    console.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    console.submit("Copy and close")
    assert console.page.evaluate("navigator.clipboard.readText()") == key
    expect(console.row("staging")).to_contain_text(key[-4:])
    expect(console.page.locator("dialog")).to_have_count(0)
    assert key not in console.page.content()
    assert answer(server, authorization=f"Bearer {key}") == "Hello there."

    console.page.get_by_role("main").get_by_role("link", name="Usage").click()
    # The prompt is the 8 bytes of "[user]Hi", and the reply is two words and its end.
    expect(console.row("acme").get_by_role("cell")).to_have_text(
        ["acme", "actor", "1", "8", "0", "3"]
    )
    console.page.go_back()
    console.press(f"Revoke …{key[-4:]}")
    console.submit("Revoke")
    assert answer(server, authorization=f"Bearer {key}") == 401
    # The page may ask for it once more as it goes.
    console.refusals = {404}
    console.press("Remove")
    console.submit("Remove")
    assert "acme" not in server.run("tenant", "list")


def test_the_charts_follow_a_running_stream(console, server):
    console.say("Sing", "endless")
    console.go("Metrics")
    some = re.compile("[1-9]")
    expect(console.card("Queue").locator("b")).to_have_text(["1", "0"])
    answer(server)
    for title in ["Output throughput", "Time to first token", "Request duration", "KV cache"]:
        expect(console.card(title).locator("b").first).to_have_text(some)
        expect(console.card(title).locator("path").last).to_have_attribute("d", some)
    console.field("Model").select_option("actor")
    expect(console.card("Queue").locator("b")).to_have_text(["0", "0"])


def test_rates_and_quantiles_are_as_prometheus_defines_them(console):
    compute = r"""async () => {
        const { parse, quantile, rate } = await import("./metrics/samples.js");
        const sample = (at, tokens, ...counts) => ({ at, series: parse([
            `sconce_n_total{model="a\\"},b"} ${tokens}`,
            ...["1.0", "3.0", "+Inf"].map((le, i) =>
                `sconce_t_bucket{le="${le}",model="m"} ${counts[i]}`),
        ].join("\n")) });
        const [a, b] = [sample(0, 10, 5, 5, 5), sample(2000, 50, 7, 13, 15)];
        const restarted = sample(4000, 0, 0, 0, 0), model = 'a"},b';
        return [rate(a, b, "n_total", { model }), rate(b, restarted, "n_total", {}),
            ...[0.1, 0.5, 0.95].map((share) => quantile(a, b, "t", "", share)),
            quantile(b, b, "t", "", 0.5)];
    }"""
    assert console.page.evaluate(compute) == [20, None, 0.5, 2, 3, None]


def test_others_text_stays_text_and_fits_a_narrow_dark_screen(browser, server, tmp_path):
    text = HOSTILE + LONG_WORD
    (tmp_path / "m.json").write_text(json.dumps(MODELS["echo"]))
    server.run("model", "load", f"script:{tmp_path}/m.json", "--name", text[:250])
    server.run("key", "add", "default", "--label", text[:200])
    line = {"at": "2026-01-01T00:00:00Z", "level": "error", "text": text, "place": text}
    keys = {"name": "odd", "version": "<i>1</i>", "kind": "api", "routes": ["GET /<script>"]}
    file = plugin_file(tmp_path, "rerank", **keys, description=text, config={text: text})
    narrow = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}

    with opened(browser, server, **narrow) as console:
        page = console.page
        page.route("**/odd/logs?*", lambda route: route.fulfill(json={"lines": [line], "last": 1}))

        def check(place):
            expect(place).to_contain_text(HOSTILE)
            assert page.locator("body :is(script, i, [src=x])").count() == 0
            too_wide = """[...document.querySelectorAll("html, dialog .fields, .transcript")]
                .filter((box) => box.scrollWidth > box.clientWidth).length"""
            assert page.evaluate(too_wide) == 0

        console.say(text, text[:250])
        check(console.reply.locator(".answer"))
        console.press("Trace")
        expect(console.card("Timeline")).to_be_in_viewport(ratio=0.9)
        check(console.card("Prompt"))
        console.go("Metrics")
        check(console.field("Model"))
        console.sign_in("Models")
        check(console.card("Loaded"))
        console.go("Usage")
        check(console.card("By tenant and model"))
        console.go("Tenants")
        page.get_by_role("link", name="default").click()
        check(console.card("Keys"))
        console.go("Plugins")
        console.drop(file)
        check(console.dialog)
        console.submit("Add")
        check(console.card("Settings"))
        check(console.card("Logs"))
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 64


def test_the_keyboard_alone_is_enough(console):
    page, keyboard = console.page, console.page.keyboard
    focused = page.locator(":focus")

    def activate(role, name):
        target = page.get_by_role(role, name=name, exact=True).last
        expect(target).to_be_visible()
        for _ in range(60):
            if target.and_(focused).count():
                return keyboard.press("Enter")
            keyboard.press("Shift+Tab" if role == "link" else "Tab")
        pytest.fail(f"Tab does not reach {name}")

    expect(console.field("Model")).to_have_value("actor")
    expect(console.field("Message")).to_be_focused()
    keyboard.type("Hi\n")
    expect(page.get_by_role("status").filter(has_text="Reply: Hello there.")).to_be_attached()
    activate("tab", "Options")
    keyboard.press("ArrowRight")
    expect(console.card("Timeline")).to_be_visible()

    activate("link", "Tenants")
    expect(console.field("Admin token")).to_be_focused()
    keyboard.type(f"{console.token}\n")
    expect(focused).to_have_text("Tenants")
    activate("button", "Add a tenant")
    keyboard.press("Escape")
    expect(focused).to_have_text("Add a tenant")
    keyboard.type("\ntyped\n")
    expect(focused).to_have_text("typed")
    activate("button", "Edit settings")
    keyboard.type("77\n")
    expect(console.card("Settings")).to_contain_text("77")
    expect(focused).to_have_accessible_name("Edit settings")

    unnamed = re.compile(
        r"^ *- (button|link|textbox|combobox|spinbutton|checkbox)(?! \")", re.MULTILINE
    )
    for section in SECTIONS:
        activate("link", section)
        expect(page).to_have_title(f"{section} · Sconce")
        expect(page.locator(".loading")).to_have_count(0)
        assert not unnamed.search(page.locator("body").aria_snapshot()), section


def test_markup_and_other_pages_cannot_reach_the_console(browser, server):
    with browser.new_context() as window:
        page = window.new_page()
        page.goto(f"{server.url}/console/")
        assert page.evaluate("origin") == server.url
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")
        # A plugin's page has the server's origin only on a port that has no console.
        page.goto(f"{server.url}/v1/models")
        assert page.evaluate("origin") == "null"
        server.run("plugin", "mount", "gpt4all", ":0")
        page.goto(f"{server.port_of('gpt4all')}/models")
        assert page.evaluate("origin") == server.port_of("gpt4all")


def test_a_closed_server_behind_a_prefix_takes_a_key_and_then_goes_away(browser, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serving(tmp_path, "--auth=required", actor=MODELS["actor"]) as server:
        config = tmp_path / "nginx.conf"
        config.write_text(NGINX.replace("PORT", str(port)).replace("URL", server.url))
        command = [program("nginx"), "-p", tmp_path, "-c", config, "-e", "stderr"]
        with subprocess.Popen(command) as nginx, socket.socket() as probe:
            try:
                while nginx.poll() is None and probe.connect_ex(("127.0.0.1", port)):
                    time.sleep(0.05)
                with opened(browser, server, f"http://127.0.0.1:{port}/llm") as console:
                    console.refusals = {401, 502}
                    console.press("Enter a key")
                    console.submit(
                        "Use the key", {"Tenant’s key": server.run("key", "add", "default")}
                    )
                    console.say("Hi")
                    console.press("Trace")
                    expect(console.card("Output")).to_contain_text("Hello there.")
                    console.sign_in("Models")
                    expect(console.row("actor")).to_be_visible()
                    server.process.kill()
                    expect(console.page.get_by_role("banner")).to_contain_text("Disconnected")
                    expect(console.row("actor")).to_be_visible()
            finally:
                nginx.terminate()
