"""Text completions, and the tokenizer's routes."""

import openai
import pytest
from openai_support import SCRIPTS, connect, post

# The client calls the whole endpoint deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

PROMPT = "The capital of France is"


@pytest.fixture
def client(real_server):
    # The client's types lack the nulls that OpenAI sends too: for the first token's score, and for
    # `finish_reason` in a stream.
    return connect(real_server, strict=False)


@pytest.fixture
def scripted(serve):
    return connect(serve(**SCRIPTS), strict=False)


def test_the_four_forms_of_a_prompt(real_server, model):
    client = connect(real_server)
    ids = post(client, "/tokenize", prompt=PROMPT)["tokens"]
    for prompt, count in [(PROMPT, 1), ([PROMPT] * 2, 2), (ids, 1), ([ids] * 2, 2)]:
        reply = client.completions.create(model=model, prompt=prompt, max_tokens=1, temperature=0)
        assert [choice.text for choice in reply.choices] == [" Paris"] * count
        assert reply.usage.prompt_tokens == len(ids) * count

    with pytest.raises(openai.BadRequestError) as refused:
        client.completions.create(model=model, prompt=[ids, [1, 49152]])
    assert refused.value.param == "prompt[1][1]"


def test_a_prompt_is_scored_also_when_it_is_cached(client, model):
    prompt = "Café 🕯 " + "one two three four " * 10
    request = {"model": model, "prompt": prompt, "max_tokens": 0}
    cold = client.completions.create(**request, echo=True, logprobs=2)
    hit = client.completions.create(**request | {"max_tokens": 1})
    assert hit.usage.prompt_tokens_details.cached_tokens > 0
    warm = client.completions.create(**request, echo=True, logprobs=2)
    assert warm.choices == cold.choices

    (choice,) = warm.choices
    scores = choice.logprobs
    assert (choice.text, choice.finish_reason, warm.usage.completion_tokens) == (
        prompt,
        "length",
        0,
    )
    assert len(scores.tokens) == warm.usage.prompt_tokens
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    assert any(token.startswith("bytes:\\x") for token in scores.tokens)
    columns = scores.tokens, scores.token_logprobs, scores.top_logprobs, scores.text_offset
    for token, logprob, top, offset in list(zip(*columns, strict=True))[1:]:
        assert top[token] == logprob < 0
        assert len(top) in (2, 3)
        assert token.startswith("bytes:") or prompt.startswith(token, offset)

    (by_id,) = client.completions.create(**request, extra_body={"prompt_logprobs": 1}).choices
    own = [entry and next(iter(entry.values()))["logprob"] for entry in by_id.prompt_logprobs]
    assert (by_id.text, by_id.logprobs, own) == ("", None, scores.token_logprobs)


def test_a_harness_can_cut_off_the_last_score_even_if_the_model_ends(scripted):
    request = {"model": "agent", "prompt": "Silence", "echo": True, "logprobs": 1}
    (choice,) = scripted.completions.create(**request, max_tokens=1).choices
    assert choice.logprobs.tokens == [*"Silence", "<|end|>"]
    assert (choice.text, choice.finish_reason) == ("Silence", "stop")


def test_many_prompts_keep_their_order(scripted):
    prompts = [f"number {number}" for number in range(150)]
    reply = scripted.completions.create(model="parrot", prompt=prompts, n=2)
    assert [choice.index for choice in reply.choices] == list(range(300))
    assert [choice.text for choice in reply.choices] == [text for text in prompts for _ in "ab"]
    assert reply.usage.prompt_tokens == len("".join(prompts))


def test_length_markers_and_truncation(scripted):
    def text(model, prompt, **extra):
        return (
            scripted.completions.create(model=model, prompt=prompt, extra_body=extra)
            .choices[0]
            .text
        )

    assert text("parrot", "x" * 20) == "x" * 16
    assert text("agent", "Ponder") == "<think>Hmm.</think>Yes"
    assert text("agent", "Ponder", skip_special_tokens=True) == "Hmm.Yes"
    with pytest.raises(openai.BadRequestError, match="401.*400"):
        text("parrot", "x" * 401)
    assert text("parrot", "x" * 400 + "end", truncate_prompt_tokens=4) == "xend"
    assert text("parrot", "x" * 401, truncate_prompt_tokens=-1) == "x" * 16
    with pytest.raises(openai.BadRequestError, match="keep nothing"):
        text("parrot", "xyz", truncate_prompt_tokens=-1, max_tokens=400)
    for field, value in [
        ("suffix", "x"),
        ("best_of", 2),
        ("logprobs", 21),
        ("truncate_prompt_tokens", 0),
    ]:
        with pytest.raises(openai.BadRequestError) as refused:
            text("parrot", "x", **{field: value})
        assert refused.value.param == field


def test_tokenize_and_detokenize(client, model):
    text = "<|im_start|>Hello 🕯"
    vllm = post(client, "/tokenize", model=model, prompt=text, return_token_strs=True)
    assert vllm["tokens"][:2] == [1, 19556]
    assert vllm["token_strs"][:2] == ["<|im_start|>", "Hello"]
    assert (vllm["count"], vllm["max_model_len"]) == (len(vllm["tokens"]), 8192)
    assert post(client, "/detokenize", tokens=vllm["tokens"]) == {"prompt": text, "content": text}

    pieces = post(client, "/tokenize", content=text, with_pieces=True)["tokens"]
    assert pieces[1] == {"id": 19556, "piece": "Hello"}
    assert pieces[-1]["piece"][-1] == "🕯".encode()[-1]
    assert 1 not in post(client, "/tokenize", content=text, parse_special=False)["tokens"]

    messages = [{"role": "user", "content": "Hi"}]
    chat = client.chat.completions.create(model=model, messages=messages, max_tokens=0)
    assert post(client, "/tokenize", messages=messages)["count"] == chat.usage.prompt_tokens
    with pytest.raises(openai.BadRequestError, match="49152"):
        post(client, "/detokenize", tokens=[49152])
