"""Files and batches, through the official client."""

import json
import time

import openai
import pytest

CHAT = "/v1/chat/completions"
SCRIPT = {
    "chat_template": "{{ messages[0].content }}",
    "tasks": ["generate", "embed"],
    "step_ms": 2,
    "replies": [{"when": "slow", "tokens": ["la"] * 300}, {"echo": True}],
}


@pytest.fixture(scope="module")
def server(serve):
    return serve("--max-jobs", "2", "--job-queue", "2000", script=SCRIPT)


def connect(server, tenant):
    server.run("tenant", "add", tenant)
    key = server.run("key", "add", tenant)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, _strict_response_validation=True
    )


@pytest.fixture
def client(server):
    return connect(server, f"t{time.time_ns()}")


def line(custom_id, content="Hi", **changes):
    body = {"model": "script", "messages": [{"role": "user", "content": content}]}
    request = {"custom_id": custom_id, "method": "POST", "url": CHAT, "body": body}
    return json.dumps(request | changes, ensure_ascii=False)


def submit(client, content, endpoint=CHAT, **fields):
    content = content.encode() if isinstance(content, str) else content
    file = client.files.create(file=("in.jsonl", content), purpose="batch")
    return client.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window="24h", **fields
    )


def ended(client, batch):
    for _ in range(3000):
        batch = client.batches.retrieve(batch.id)
        if batch.status not in ["in_progress", "cancelling"]:
            return batch
        time.sleep(0.02)
    pytest.fail("the batch never ended")


def rows(client, file_id):
    content = client.files.content(file_id).content
    assert client.files.retrieve(file_id).bytes == len(content)
    return [json.loads(row) for row in content.split(b"\n")[:-1]]


def answers(client, batch):
    found = rows(client, ended(client, batch).output_file_id)
    assert {row["response"]["status_code"] for row in found} == {200}
    replies = [openai.types.chat.ChatCompletion(**row["response"]["body"]) for row in found]
    return [
        (row["custom_id"], reply.choices[0].message.content)
        for row, reply in zip(found, replies, strict=True)
    ]


def test_a_batch_answers_each_line_in_order(client):
    asked = [(f"a/{99 - number}", f"é {number}") for number in range(30)]
    batch = submit(client, "\n".join(line(*pair) for pair in asked), metadata={"a": "b"})
    assert (batch.status, batch.request_counts.total) == ("in_progress", 30)
    assert answers(client, batch) == asked
    batch = client.batches.retrieve(batch.id)
    assert (batch.status, batch.metadata, batch.error_file_id) == ("completed", {"a": "b"}, None)
    assert batch.request_counts.completed == 30 and batch.completed_at >= batch.created_at
    with pytest.raises(openai.ConflictError):
        client.batches.cancel(batch.id)


def test_files_as_people_write_them_give_the_same_results(client):
    asked = [("a", "é\u2028"), ("b", "two")]
    first, second = (line(*pair) for pair in asked)
    for content in [
        f"{first}\n{second}",
        f"\ufeff{first}\n\ufeff{second}\n",
        f"{first}\r\n{second}\r\n",
        f"{first}\r{second}\r",
        f"\ufeff\r\n \t\n{first}  \n\n\n{second}\r\n\r\n",
        f"{first}\r\n{second}\r\n".encode("utf-16"),
    ]:
        batch = submit(client, content)
        assert (answers(client, batch), batch.request_counts.total, batch.errors) == (
            asked,
            2,
            None,
        )


def test_a_bad_line_is_reported_with_its_number_and_the_others_run(client):
    lines = [line("a"), "", "{oops", line("a"), line("u", url="/v1/embeddings"), line(7), "[]"]
    lines += [line("m", body={"model": "absent", "messages": []}), line("z")]
    batch = submit(client, "\n".join(lines).encode() + b"\n\xff\n")
    assert [(error.line, error.param) for error in batch.errors.data] == [
        (3, None), (4, "custom_id"), (5, "url"), (6, "custom_id"), (7, None), (10, None),
    ]  # fmt: skip
    assert answers(client, batch) == [("a", "Hi"), ("z", "Hi")]
    batch = client.batches.retrieve(batch.id)
    assert (batch.status, batch.request_counts.failed) == ("completed", 7)
    failed = {row["line"]: row for row in rows(client, batch.error_file_id)}
    assert [row["custom_id"] for row in failed.values()] == [None, "a", "u", None, None, "m", None]
    assert failed[3]["error"]["message"].startswith("line 3: it is not valid JSON")
    assert failed[8]["response"]["status_code"] == 404
    assert failed[8]["response"]["body"]["error"]["code"] == "model_not_found"


@pytest.mark.parametrize(
    "url, body, kind",
    [
        ("/v1/completions", {"prompt": "Hi", "stream": True}, "text_completion"),
        ("/v1/responses", {"input": "Hi"}, "response"),
        ("/v1/embeddings", {"input": "Hi"}, "list"),
    ],
)
def test_each_endpoint_runs_in_a_batch(client, url, body, kind):
    batch = ended(client, submit(client, line("a", url=url, body=body), endpoint=url))
    [row] = rows(client, batch.output_file_id)
    assert row["response"]["body"]["object"] == kind


def test_cancelling_keeps_what_ran_and_names_what_did_not(client):
    batch = submit(client, "\n".join(line(str(number), "slow") for number in range(1500)))
    with pytest.raises(openai.RateLimitError, match="the queue is full"):
        submit(client, "\n".join(line(str(number)) for number in range(1500)))
    assert [listed.id for listed in client.batches.list()] == [batch.id]
    assert client.batches.cancel(batch.id).cancelling_at
    batch = ended(client, batch)
    done, failed = rows(client, batch.output_file_id), rows(client, batch.error_file_id)
    assert batch.status == "cancelled" and {row["error"]["code"] for row in failed} == {
        "batch_cancelled"
    }
    assert [row["custom_id"] for row in done + failed] == list(map(str, range(1500)))


def test_a_batch_that_fills_the_storage_says_so_and_goes_on_when_there_is_room(serve):
    client = connect(serve("--job-storage", "16KB", "--max-jobs", "1", script=SCRIPT), "a")
    content = "\n".join(line(str(number)) for number in range(12))
    first, second = ended(client, submit(client, content)), submit(client, content)
    while not (second := client.batches.retrieve(second.id)).errors:
        assert second.status == "in_progress"
    assert second.errors.data[0].code == "job_storage_full"
    client.files.delete(first.output_file_id)
    assert len(answers(client, second)) == 12 and not client.batches.retrieve(second.id).errors


def test_files_are_kept_listed_and_deleted(client):
    content = bytes(range(256)) * 9000
    large = client.files.create(file=('a "b".bin', content), purpose="batch")
    assert (large.filename, large.bytes) == ('a "b".bin', len(content))
    assert client.files.content(large.id).content == content
    batch = ended(client, submit(client, line("a")))
    everything = {large.id, batch.input_file_id, batch.output_file_id}
    assert {file.id for file in client.files.list(limit=1)} == everything
    assert [file.id for file in client.files.list(purpose="batch_output")] == [batch.output_file_id]
    for file_id in everything:
        assert client.files.delete(file_id).deleted
        with pytest.raises(openai.NotFoundError):
            client.files.content(file_id)
    assert not list(client.files.list())
    assert client.batches.retrieve(batch.id).request_counts.completed == 1


def test_what_cannot_be_a_batch_is_refused(client):
    for make, param in [
        (lambda: client.files.create(file=b"a", purpose="fine-tune"), "purpose"),
        (lambda: submit(client, "\r\n\n"), "input_file_id"),
        (lambda: submit(client, "1\n" * 50_001), "input_file_id"),
        (lambda: submit(client, line("a"), endpoint="/v1/moderations"), "endpoint"),
    ]:
        with pytest.raises(openai.BadRequestError) as refusal:
            make()
        assert refusal.value.param == param


def test_no_tenant_sees_another_s(server, client):
    batch, other = ended(client, submit(client, line("a"))), connect(server, "other")
    assert not list(other.batches.list()) and not list(other.files.list())
    for reach, name in [
        (other.batches.retrieve, batch.id),
        (other.batches.cancel, batch.id),
        (other.files.content, batch.output_file_id),
        (other.files.delete, batch.input_file_id),
    ]:
        with pytest.raises(openai.NotFoundError):
            reach(name)
