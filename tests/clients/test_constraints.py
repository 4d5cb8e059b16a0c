"""Every finished reply fits its constraint, as a validator that we did not write judges it."""

import json
import random
import re

import jsonschema
import openai
import pytest

# Pieces that straddle JSON's own, and characters that it must escape.
PIECES = [
    *'{}[]",: \n\t\\/-+.eE0123456789abcuxyzé日😀\x01',
    *['{"', '":', '": "', '",', '"}', '"]', '"},', "}]", "[]", "{}", '""', ", ", "\n  ", "  "],
    *["true", "false", "null", "\\n", '\\"', "\\u00", "61", "12", "0.5", "name", "<|end|>"],
]
CLOSERS = {'"', "}", "]", '",', '"}', ",", "<|end|>"}
NAMES = ["a", "name", "é", 'q"', "x/y", "type", "format"]
PATTERNS = [r"^[a-c]{2,4}$", r"^\d+-\d$", "ab", r'^"\\/$']


def random_step(rng):
    return {"logits": {piece: rng.gauss(2 * (piece in CLOSERS), 2) for piece in PIECES}}


def random_schema(rng, depth):
    low = rng.randint(0, 3)
    leaves = [
        {"type": rng.choice(["string", "number", "integer", "boolean", "null"])},
        {"type": ["string", "null"], "minLength": low, "maxLength": low + rng.randint(0, 3)},
        {"type": "string", "pattern": rng.choice(PATTERNS)},
        {"type": "string", "format": rng.choice(["uuid", "ipv4", "path"])},
        {"type": "integer", "minimum": -7 * low, "exclusiveMaximum": 40, "multipleOf": low + 1},
        {"type": "number", "exclusiveMinimum": low - 0.5, "maximum": low + 2.25},
        {"enum": rng.sample(["a", "ab", "<|end|>", 'é"\n', 1, 12, None, [1], {"k": True}], 3)},
        {"$ref": "#/$defs/tree"},
        {},
    ]
    if depth == 0:
        return rng.choice(leaves)
    inner = [random_schema(rng, depth - 1) for _ in range(3)]
    names = rng.sample(NAMES, 3)
    record = {
        "type": "object",
        "properties": dict(zip(names, inner, strict=True)),
        "required": names[:low],
        "additionalProperties": rng.choice([False, True, {"type": "integer"}]),
    }
    tagged = [
        {"type": "object", "properties": {"tag": {"const": tag}, "v": one}, "required": ["tag"]}
        for tag, one in zip("abc", inner, strict=True)
    ]
    return rng.choice(
        [
            record,
            record,
            {"type": "array", "items": inner[0], "minItems": low, "maxItems": low + 2},
            {"type": "array", "prefixItems": inner, "items": False, "minItems": low},
            {"anyOf": inner},
            {"oneOf": tagged},
            {"allOf": [record, {"required": [names[2]]}]},
            rng.choice(leaves),
        ]
    )


@pytest.fixture(scope="module")
def babble(serve):
    """Returns the reply of a model with random logits, or None if it ran out of tokens."""
    rng = random.Random(0)
    replies = [{"tokens": [random_step(rng) for _ in range(97)], "repeat": True}]
    server = serve(babbler={"chat_template": "go", "replies": replies})
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)

    def babble(constraint, seed):
        samplers = [{}, {"top_k": 3}, {"mirostat": 2}, {"xtc_probability": 0.5}]
        choice = client.chat.completions.create(
            model="babbler",
            messages=[{"role": "user", "content": "go"}],
            seed=seed,
            max_tokens=250,
            extra_body={"constraint": constraint, **samplers[seed % 4]},
        ).choices[0]
        return choice.message.content if choice.finish_reason == "stop" else None

    return babble


def test_every_finished_reply_validates_against_its_schema(babble):
    rng = random.Random(1)
    tree = {"type": "array", "items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/tree"}]}}
    finished = 0
    for index in range(80):
        schema = {"$defs": {"tree": tree}, **random_schema(rng, rng.randint(1, 2))}
        checker = jsonschema.FormatChecker(["uuid", "ipv4"])
        validator = jsonschema.Draft202012Validator(schema, format_checker=checker)
        for seed in range(4 * index, 4 * index + 4):
            if (reply := babble({"json_schema": schema}, seed)) is not None:
                validator.validate(json.loads(reply))
                finished += 1
    assert finished > 240


@pytest.mark.parametrize("regex", [r"(\d{1,3}\.){3}\w", r'[^"]{2}"é+(日|😀)', r"(ab|a)*/\s?x"])
def test_every_finished_reply_matches_its_regex(babble, regex):
    replies = [reply for seed in range(12) if (reply := babble({"regex": regex}, seed))]
    assert len(replies) > 8
    assert all(re.fullmatch(regex, reply) for reply in replies), replies
