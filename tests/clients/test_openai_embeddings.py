"""Embeddings, and reranking beside them."""

import json
import math
from pathlib import Path

import openai
import pytest
from openai_support import SCRIPTS, connect, post

DOCUMENTS = ["nothing", {"text": "a wall candle"}, "a candle", "none"]


@pytest.fixture
def scripted(serve):
    return connect(serve(**SCRIPTS))


def vectors(client, input, model="embedder", **fields):
    fields.setdefault("encoding_format", "float")
    reply = client.embeddings.create(model=model, input=input, **fields)
    assert [entry.index for entry in reply.data] == list(range(len(reply.data)))
    return [entry.embedding for entry in reply.data]


def reference(name):
    """What sentence-transformers computes."""
    return json.loads((Path(__file__).parents[1] / "fixtures" / name).read_text(encoding="utf-8"))


def test_a_real_model_embeds_as_in_sentence_transformers(real_server):
    cases = reference("all-minilm.json")
    for form in ["text", "ids"]:
        # One text is too long, and sentence-transformers cuts it unasked.
        inputs, extra = [case[form] for case in cases], {"truncate": True}
        ours = vectors(connect(real_server), inputs, model="", extra_body=extra)
        for vector, case in zip(ours, cases, strict=True):
            assert vector == pytest.approx(case["output"], abs=1e-3)


def test_a_real_model_ranks_as_in_sentence_transformers(real_server):
    cases = reference("ms-marco-minilm.json")
    body = {"query": cases[0]["query"], "documents": [case["text"] for case in cases]}
    results = post(connect(real_server), "/v1/rerank", **body, use_activation=False)["results"]
    expected = sorted((case["output"][0] for case in cases), reverse=True)
    assert [cases[result["index"]]["output"][0] for result in results] == expected
    assert [result["relevance_score"] for result in results] == pytest.approx(expected, abs=0.01)


def test_the_four_forms_of_input(scripted):
    one, other = vectors(scripted, ["abc", "aa"])
    assert other == [0, 1, 0, 0, 0, 0, 0, 0]
    assert vectors(scripted, "abc") == vectors(scripted, list(b"abc")) == [one]
    assert vectors(scripted, [list(b"abc"), list(b"aa")]) == [one, other]


def test_the_client_decodes_base64(serve, scripted):
    # It asks for base64 by itself, and its types have only the decoded form.
    reply = connect(serve(**SCRIPTS), strict=False).embeddings.create(model="", input=["abc", "d"])
    assert (reply.model, reply.usage.prompt_tokens) == ("embedder", 4)
    assert reply.data[0].embedding == pytest.approx(vectors(scripted, "abc")[0], abs=1e-7)


def test_dimensions_and_truncation(scripted):
    assert vectors(scripted, "abc", dimensions=2) == [[0, 1]]
    cut = vectors(scripted, "a" * 64 + "b", extra_body={"truncate_prompt_tokens": -1})
    assert cut == vectors(scripted, "a")
    with pytest.raises(openai.BadRequestError) as refused:
        vectors(scripted, "a" * 65)
    assert refused.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": []}, "input"),
        ({"input": [1, 100_000]}, "input[1]"),
        ({"model": "agent"}, "model"),
        ({"dimensions": 9}, "dimensions"),
        ({"encoding_format": "int8"}, "encoding_format"),
        ({"extra_body": {"truncate_prompt_tokens": 5}}, "truncate_prompt_tokens"),
    ],
)
def test_a_refusal_names_the_field(scripted, fields, param):
    with pytest.raises(openai.BadRequestError) as refused:
        vectors(scripted, **{"input": "a"} | fields)
    assert refused.value.param == param


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_rerank_puts_the_best_first(scripted, path):
    reply = post(scripted, path, query="wall candle", documents=DOCUMENTS)
    assert (reply["model"], reply["usage"]["total_tokens"]) == ("ranker", 76)
    assert [result["index"] for result in reply["results"]] == [1, 2, 0, 3]
    best = reply["results"][0]
    assert best["document"] == {"text": "a wall candle"}
    assert best["relevance_score"] == pytest.approx(1 / (1 + math.exp(-1)))


def test_rerank_options(scripted):
    def results(**fields):
        body = {"query": "wall candle", "documents": DOCUMENTS} | fields
        return post(scripted, "/v1/rerank", **body)["results"]

    bare = results(top_n=1, return_documents=False, use_activation=False)
    assert bare == [{"index": 1, "relevance_score": 1}]
    assert results(documents=[]) == []
    assert len(results(documents=["x" * 100], max_tokens_per_doc=4096)) == 1
    for fields, cause in [
        ({"documents": ["x" * 100]}, "64"),
        ({"documents": ["a", 1]}, r"documents\[1\]"),
        ({"query": None}, "query"),
        ({"model": "embedder"}, "rank"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            results(**fields)
