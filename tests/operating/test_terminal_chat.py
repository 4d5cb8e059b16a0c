"""`sconce chat`, in a pseudo-terminal and in a pipe."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from publishing import PATIENCE_SECONDS, until
from servers import serving

PLAIN = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"
THINK, UNTHINK = {"marker": "<think>"}, {"marker": "</think>"}
HOSTILE = "a\x1b]0;title\x07b\x9b2Jc\rd\u202ee\x08\tf\ng"

SCRIPTS = {
    "actor": {
        "chat_template": "{{ messages[-1].content }}",
        "markers": ["<|end|>", "<think>", "</think>"],
        "replies": [
            {"when": "ponder", "tokens": [THINK, "One\n", "two", UNTHINK, "Yes"]},
            {"when": "hostile", "tokens": [THINK, *HOSTILE, UNTHINK, *HOSTILE]},
            {"when": "fail", "tokens": ["So", " far", {"logits": "nan"}]},
            {"text": "Hello there."},
        ],
    },
    "echo": {"chat_template": PLAIN, "replies": [{"echo": True}]},
    "endless": {
        "chat_template": PLAIN,
        "context_length": 100_000,
        "step_ms": 20,
        "replies": [{"text": " on", "repeat": True}],
    },
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("chat"), "--alias=parrot=echo", **SCRIPTS) as server:
        yield server


@pytest.fixture
def env(tmp_path):
    """Of a user who has no server running."""
    (tmp_path / "tmp").mkdir()
    env = {key: value for key, value in os.environ.items() if not key.startswith("SCONCE_")}
    env.pop("NO_COLOR", None)
    folders = {"XDG_STATE_HOME": "state", "SCONCE_DATA_DIR": "none", "TMPDIR": "tmp"}
    return env | {"TERM": "xterm"} | {key: str(tmp_path / name) for key, name in folders.items()}


def piped(env, *words, text=""):
    command = [os.environ["SCONCE_BIN"], "chat", *map(str, words)]
    done = subprocess.run(
        command,
        input=text.encode(),
        env=env,
        capture_output=True,
        check=False,
        timeout=PATIENCE_SECONDS,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


class Terminal:
    def __init__(self, process, device):
        self.process, self.device, self.unread = process, device, b""

    def expect(self, text):
        """Returns all that was printed before the text."""
        while text.encode() not in self.unread:
            assert select.select([self.device], [], [], PATIENCE_SECONDS)[0], self.unread
            self.unread += os.read(self.device, 1 << 16)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def press(self, keys):
        """Types at the next prompt, and waits until the editor has let go of the terminal."""
        self.expect(">>> ")
        os.write(self.device, keys.encode())
        self.expect("\x1b[?2004l")

    def answer(self):
        """What is printed up to the next prompt, as it came."""
        return self.expect("\x1b[?2004h").replace("\r\n", "\n").strip("\n")

    def say(self, line):
        self.press(f"{line}\r")
        return re.sub(r"\x1b\[\d+m", "", self.answer()).strip()


@contextmanager
def terminal(env, *words):
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 400, 0, 0))
    # A new session's first terminal is the one whose Ctrl-C it gets.
    shell = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(theirs)]
    with subprocess.Popen(
        [*shell, os.environ["SCONCE_BIN"], "chat", *map(str, words)],
        env=env,
        stdin=theirs,
        start_new_session=True,
    ) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)


def test_a_conversation_and_its_commands(server, env, tmp_path):
    with terminal(env, "parrot", "--data-dir", server.data_dir, "--system=Be brief") as chat:
        first = "[system]Be brief[user]Hi"
        assert chat.say("Hi") == first
        assert chat.say("More") == f"{first}[assistant]{first}[user]More"
        chat.say("/undo")
        chat.say("/system none")
        assert chat.say("/retry") == "[user]Hi"
        assert chat.say(f"/save {tmp_path}/saved.json") == "Saved 2 messages."
        chat.say("/clear")
        assert chat.say("/retry") == "error: nothing has been said yet"
        for typed, sent in [
            ("/etc/hosts is?", "/etc/hosts is?"),
            ("//help", "/help"),
            ("\x1b[200~two\rlines\x1b[201~", "two\nlines"),
        ]:
            assert chat.say(typed) == f"[user]{sent}"
            chat.say("/clear")
        chat.press("one\\\r")
        chat.expect("... ")
        os.write(chat.device, b"more\r")
        chat.expect("[user]one\r\nmore")
        chat.say(f"/load {tmp_path}/saved.json")

        # A message that fails leaves no trace.
        chat.say("/set temperature=-1")
        assert "temperature" in chat.say("Lost")
        chat.say("/set temperature=null")
        assert chat.say("Again") == "[user]Hi[assistant][user]Hi[user]Again"

        assert chat.say("/model").split() == ["actor", "echo", "endless", "parrot"]
        assert "no model named `acter`; it has [actor, " in chat.say("/model acter")
        assert "is no command" in chat.say("/halp")
        assert "cannot load" in chat.say(f"/load {tmp_path}")
        chat.say("/model actor")
        assert chat.say("ponder") == "| One\n| two\nYes"
        chat.say("/reasoning")
        assert chat.say("ponder") == "Yes"
        assert chat.say("fail").startswith("So far\nerror: ")
        chat.press("\x04")
        assert chat.process.wait(PATIENCE_SECONDS) == 0


def test_typed_lines_come_back_in_the_next_chat(server, env, tmp_path):
    for flags, lines in [([], ["Kept", " Private"]), (["--no-history"], ["Hidden"])]:
        with terminal(env, "--url", server.url, *flags) as chat:
            for line in lines:
                assert chat.say(line) == "Hello there."
    assert (tmp_path / "state/sconce/chat-history").stat().st_mode & 0o777 == 0o600
    with terminal(env, "echo", "--url", server.url) as chat:
        assert chat.say("\x1b[A") == "[user]Kept"


def test_ctrl_c_stops_the_reply_and_not_the_chat(server, env):
    def is_idle():
        with urllib.request.urlopen(f"{server.url}/metrics") as page:
            return 'sconce_sequences_running{model="endless"} 0' in page.read().decode()

    with terminal(env, "endless", "--url", server.url) as chat:
        for _ in range(2):
            chat.press("Go\r")
            chat.expect("on on on")
            assert not is_idle()
            os.write(chat.device, b"\x03")
            chat.expect("Stopped.")
            until(is_idle)
        chat.press("Half a thought\x03")
        chat.say("/model echo")
        assert re.fullmatch(r"(\[user]Go\[assistant] ?on( on)+){2}\[user]Hi", chat.say("Hi"))


def test_a_model_cannot_command_the_terminal(server, env):
    shown = r"a\u{1b}]0;title\u{7}b\u{9b}2Jcd\u{202e}e\u{8}" + "\tf\ng"
    margined = "| " + shown.replace("\n", "\n| ")
    with terminal(env | {"NO_COLOR": "1"}, "--url", server.url) as chat:
        chat.press("hostile\r")
        assert chat.answer() == f"{margined}\n{shown}"
    assert piped(env, "--url", server.url, text="hostile") == (0, f"{shown}\n", f"{margined}\n")

    _, exact, _ = piped(env, "--url", server.url, "--json", text="hostile")
    assert exact.removesuffix("\n").isprintable()
    reply = json.loads(exact)
    assert (reply["content"], reply["reasoning"], reply["model"]) == (HOSTILE, HOSTILE, "actor")
    assert reply["finish_reason"] == "stop" and reply["usage"]["completion_tokens"] > 0


def test_a_pipe_is_one_message_and_gets_the_answer_alone(server, env):
    env |= {"SCONCE_URL": f"{server.url}/v1/"}
    sent = piped(env, "echo", "-p", "Sum up", text="\ufeffone\r\n/exit\r\n")
    assert sent == (0, "[user]Sum up\n\none\n/exit\n", "")
    assert piped(env, text="ponder") == (0, "Yes\n", "| One\n| two\n")
    assert piped(env, "--hide-reasoning", text="ponder") == (0, "Yes\n", "")
    status, answer, note = piped(env, "--set=max_tokens=1", text="Hi")
    assert (status, answer) == (0, "Hello\n") and "cut off" in note
    assert piped(env, text="fail")[:2] == (1, "So far\n")
    for words, text, expected in [
        ([], "\n", "nothing to send"),
        (["owner/missing"], "Hi", "no model named `owner/missing`"),
        (["--url", f"{server.url}/elsewhere"], "Hi", "the `openai` plugin"),
    ]:
        status, answer, error = piped(env, *words, text=text)
        assert (status, answer) == (1, "") and expected in error


def test_a_reader_that_leaves_ends_the_reply(server, env):
    line = f'set -o pipefail; "$SCONCE" chat endless -p Go --url {server.url} | head -c 9'
    done = subprocess.run(
        ["bash", "-c", line],
        env=env | {"SCONCE": os.environ["SCONCE_BIN"]},
        input=b"",
        capture_output=True,
        check=False,
        timeout=PATIENCE_SECONDS,
    )
    assert (done.returncode, done.stdout.count(b"on"), done.stderr) == (0, 3, b"")


def test_a_server_that_needs_a_key(env, tmp_path):
    with serving(tmp_path, actor=SCRIPTS["actor"]) as server:
        key = server.run("key", "add", "default")
        env |= {"SCONCE_DATA_DIR": str(server.data_dir)}
        for words in [[], ["actor"], ["--api-key=wrong"]]:
            assert "give a key in SCONCE_API_KEY" in piped(env, *words, text="Hi")[2]
        assert piped(env | {"SCONCE_API_KEY": key}, text="Hi")[1] == "Hello there.\n"
        assert piped(env, f"--api-key={key}", text="Hi")[1] == "Hello there.\n"


def test_it_starts_a_server_that_ends_with_it(env, tmp_path):
    assert "no server is running; name a model" in piped(env, text="Hi")[2]
    script = tmp_path / "own.json"
    script.write_text(json.dumps(SCRIPTS["echo"]))
    assert piped(env, f"script:{script}", text="Hi")[:2] == (0, "[user]Hi\n")
    status, _, error = piped(env, f"script:{script}", "--", "--context-length=4", text="Hi")
    assert status == 1 and "4" in error
    assert "missing.json" in piped(env, f"script:{tmp_path}/missing.json", text="Hi")[2]
    assert not list((tmp_path / "tmp").iterdir())

    script.write_text(json.dumps(SCRIPTS["endless"]))
    with terminal(env, f"script:{script}") as chat:
        for _ in range(2):
            chat.press("Go\r")
            chat.expect("on on")
            os.write(chat.device, b"\x03")
            chat.expect("Stopped.")
        assert list((tmp_path / "tmp").iterdir())
        chat.process.send_signal(signal.SIGHUP)
        until(lambda: not list((tmp_path / "tmp").iterdir()))


@pytest.mark.parametrize("end", [b"data: [DONE]\r\n\r\n", b""])
def test_a_stream_is_read_however_it_is_cut(env, end):
    events = ': ping\r\n\r\ndata:{"choices": [{"delta":\r\ndata: {"content": "€"}}]}\r\n\r\n'

    class ByteByByte(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            chunks = [b"1\r\n%c\r\n" % byte for byte in events.encode() + end]
            self.wfile.write(b"".join(chunks) + b"0\r\n\r\n")

    with HTTPServer(("127.0.0.1", 0), ByteByByte) as mock:
        threading.Thread(target=mock.handle_request, daemon=True).start()
        status, answer, error = piped(env, f"--url=127.0.0.1:{mock.server_port}", text="Hi")
    assert (status, answer, "broke off" in error) == (0 if end else 1, "€\n", not end)
