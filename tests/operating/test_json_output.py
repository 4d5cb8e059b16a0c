"""What holds for every command: `--json`, and completion. The commands are read from the help."""

import json
import os
import re
import shlex
import subprocess

import pytest
from plugin_files import write_plugin
from programs import program
from publishing import docker_registry
from servers import serving

SCRIPT = {"chat_template": "{{ messages[0].content }}", "replies": [{"text": "Hello"}]}

# They print no result.
WITHOUT_JSON = {"serve", "completions"}

# They need a toolchain, a hub or real weights, so here they need only have the flag.
NOT_RUN = {"pull", "bench", "plugin build", "plugin dev", "plugin test"}

# It needs PostgreSQL, and test_store.py runs it.
NOT_RUN |= {"store move"}

# Every other command, in an order that works. A new one needs a line here.
SESSION = """
doctor
chat --prompt Hi
tenant add acme
tenant list
tenant show acme
tenant set acme --weight 2
model load script:script.json --name second
model list
model alias other second
model default script
model unalias other
model unload second
plugin new fresh --kind sampler
plugin keygen ours
plugin sign 1.wasm --key ours.key
plugin verify 1.wasm --key ours.pub
plugin push 1.wasm {registry}/demo:1
plugin add {registry}/demo:1
plugin add 2.wasm
plugin list
plugin logs demo
plugin inspect demo
plugin configure demo size=1
plugin grant demo key-value
plugin revoke demo key-value
plugin mount demo /old
plugin unmount demo /old
plugin disable demo
plugin enable demo
plugin rollback demo
plugin canary demo 10 --number 2
plugin abort demo
plugin canary demo 10 --number 2
plugin promote demo
plugin remove demo
binding set --tenant acme --template jinja
binding list
binding show --tenant acme
binding remove --tenant acme
usage
audit
trace
key add acme
key list
key revoke {key}
store backup backup.db
store restore backup.db --data-dir restored
tenant remove acme
""".strip().splitlines()


def sconce(*words, **options):
    command = [os.environ["SCONCE_BIN"], *words]
    return subprocess.check_output(command, input="", text=True, timeout=300, **options)


def walk(*path):
    text = sconce(*path, "-h")
    listed = re.search(r"^Commands:\n((?: .*\n)+)", text, re.MULTILINE)
    if not listed:
        yield " ".join(path), text
    for name in re.findall(r"^  (\S+)", listed[1] if listed else "", re.MULTILINE):
        if name != "help":
            yield from walk(*path, name)


@pytest.fixture(scope="module")
def helps():
    """The help of each command that has no subcommands."""
    return dict(walk())


def test_every_command_has_the_flag_and_a_line_in_the_session(helps):
    assert {name for name, text in helps.items() if " --json " not in text} == WITHOUT_JSON
    run = {name for name in helps for line in SESSION if f"{line} ".startswith(f"{name} ")}
    assert set(helps) - run - WITHOUT_JSON - NOT_RUN == set()


def test_every_command_prints_one_json_value(tmp_path):
    for version in "12":
        write_plugin(tmp_path / f"{version}.wasm", version)
    with serving(tmp_path, script=SCRIPT) as server, docker_registry(tmp_path / "oci") as registry:
        env = {"SCONCE_DATA_DIR": str(server.data_dir), "HOME": str(tmp_path)}
        known = {"registry": registry}
        for line in SESSION:
            words = shlex.split(line.format(**known))
            answer = json.loads(sconce(*words, "--json", cwd=tmp_path, env=env))
            # What is removed leaves nothing to show.
            assert answer is None or isinstance(answer, dict), line
            known = (answer or {}) | known


def complete(script, *words, cwd=None):
    """What bash offers for the last of these words."""
    commands = f"""
        source {shlex.quote(str(script))}
        COMP_WORDS=(sconce {shlex.join(words)}) COMP_CWORD={len(words)}
        [[ $(complete -p sconce) =~ -F\\ ([^ ]+) ]] || exit 1
        "${{BASH_REMATCH[1]}}" sconce "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return subprocess.check_output([program("bash"), "-c", commands], text=True, cwd=cwd).split()


def test_bash_completes_commands_flags_values_and_files(helps, tmp_path):
    script = tmp_path / "sconce.bash"
    script.write_text(sconce("completions", "bash"))
    for name in helps:
        *path, last = name.split()
        assert last in complete(script, *path, last[:2])
    assert complete(script, "serve", "--trusted-k") == ["--trusted-key"]
    assert complete(script, "plugin", "push", "--js") == ["--json"]
    assert complete(script, "serve", "--auth", "re") == ["required"]
    assert complete(script, "serve", "--config", "sco", cwd=tmp_path) == ["sconce.bash"]


@pytest.mark.parametrize("shell", ["zsh", "fish", "elvish", "powershell"])
def test_the_other_shells_have_scripts(shell):
    assert "trusted-key" in sconce("completions", shell)
