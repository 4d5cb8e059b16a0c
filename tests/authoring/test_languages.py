"""Plugins in Python and JavaScript, from the binary alone. Each build takes tens of seconds."""

import pytest
from projects import KINDS, chat, edit, post, walk_through

LANGUAGES = ["python", "js"]
SOURCES = {"python": "plugin.py", "js": "plugin.js"}


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=() if kind == "api" else pytest.mark.slow) for kind in KINDS]
)
def test_from_nothing_to_a_live_plugin(author, kind, lang):
    walk_through(author, kind, lang)


@pytest.mark.parametrize(
    ("lang", "program", "old"), [("python", "python3", "Python 3.8.10"), ("js", "node", "v18.20.0")]
)
def test_a_missing_or_old_interpreter_is_named(author, lang, program, old):
    project = author.new("demo", "api", lang)
    author.env["PATH"] = str(author.binary.parent)
    assert f"no `{program}` on the PATH" in author.refusal("plugin", "build", project)

    stand_in = author.binary.with_name(program)
    stand_in.write_text(f"#!/bin/sh\necho {old}\n")
    stand_in.chmod(0o755)
    said = author.refusal("plugin", "build", project)
    assert old in said and "or later" in said


@pytest.mark.parametrize(
    ("first_line", "expected"),
    [
        ("let = ;", ["plugin.js:1"]),
        ('import "node:fs";', ["node:fs", "none of Node's own modules"]),
        ('import "absent";', ["absent", "npm install"]),
    ],
)
def test_what_cannot_be_bundled_is_explained(author, first_line, expected):
    project = author.new("demo", "api", "js")
    edit(project / "plugin.js", "// Answers", f"{first_line}\n// Answers")
    said = author.refusal("plugin", "build", project)
    assert all(words in said for words in expected), said


@pytest.mark.slow
@pytest.mark.parametrize("lang", LANGUAGES)
def test_a_fault_at_build_is_shown_in_the_authors_terms(author, lang):
    project = author.new("demo", "api", lang)
    source = project / SOURCES[lang]
    sound = source.read_text()
    source.write_text(f"{sound}inference.open()\n")
    said = author.refusal("plugin", "build", project)
    assert "only during a request" in said
    assert f"at {source.name}:{len(sound.splitlines()) + 1}" in said
    assert ".sconce" not in said

    source.write_text(sound.replace("/demo/ask", "/demo/other"))
    assert "has the route `POST /demo/ask`" in author.refusal("plugin", "build", project)


POLICIES = {
    "python": """
def begin(turn, plan):
    plan.top_k(2)
    def second_likeliest(logits):
        logits.keep([logits.top(2)[1][0]])
        if turn.options().get("ban", str) == "fail":
            raise KeyError(turn.prompt_length())
        return False
    return second_likeliest
""",
    "js": """
export function begin(turn, plan) {
  plan.topK(2);
  return (logits) => {
    logits.keep([logits.top(2)[1][0]]);
    if (turn.options().get("ban", "string") === "fail")
      throw new Error(turn.promptLength());
    return false;
  };
}
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("lang", LANGUAGES)
def test_a_policy_chooses_tokens_and_its_exception_fails_one_request(author, lang):
    project = author.new("demo", "sampler", lang)
    (project / SOURCES[lang]).write_text(POLICIES[lang])
    built = author.build(project)
    with author.serving() as server:
        author.run("plugin", "add", built)
        body = {"messages": [{"role": "user", "content": "Toss"}], "ban": "fail"}
        assert post(f"{server.url}/v1/chat/completions", body)[0] == 500
        assert f"at {SOURCES[lang]}:7" in server.run("plugin", "logs", "demo")
        assert chat(server.url, "Toss", ban="") == "T"
