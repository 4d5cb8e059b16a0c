"""What the official `openai` client raises when a tenant is refused."""

import secrets

import openai
import pytest
from openai_support import connect


@pytest.fixture
def client_with(shared_server):
    def make(*settings):
        name = secrets.token_hex(4)
        shared_server.run("tenant", "add", name, *settings)
        return connect(shared_server, shared_server.run("key", "add", name))

    return make


def chat(client, **fields):
    messages = [{"role": "user", "content": "hi"}]
    return client.chat.completions.create(model="endless", messages=messages, **fields)


def test_a_key_works_until_it_is_revoked(shared_server, client_with):
    client = client_with()
    stream = chat(client, stream=True)
    next(stream)
    shared_server.run("key", "revoke", client.api_key)
    with pytest.raises(openai.APIError, match="has been revoked"):
        list(stream)
    for refused in [client, connect(shared_server, "unused")]:
        with pytest.raises(openai.AuthenticationError) as raised:
            refused.models.list()
        assert raised.value.code == "invalid_api_key"


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("--requests-per-minute=1", "rate_limit_exceeded"),
        ("--tokens-per-minute=1", "rate_limit_exceeded"),
        ("--monthly-tokens=5", "insufficient_quota"),
    ],
)
def test_a_limit_is_a_rate_limit_error(client_with, setting, code):
    client = client_with(setting)
    assert chat(client, max_tokens=3).usage.total_tokens == 5
    with pytest.raises(openai.RateLimitError) as raised:
        chat(client, max_tokens=3)
    assert raised.value.code == code
    assert int(raised.value.response.headers["retry-after"]) >= 1
    assert raised.value.request_id.startswith("req_")


def test_the_client_waits_out_a_limit_on_concurrency(client_with):
    client = client_with("--concurrent-requests=1")
    with chat(client, stream=True), pytest.raises(openai.RateLimitError):
        chat(client, max_tokens=1)
    with chat(client.with_options(max_retries=30), stream=True, max_tokens=100):
        reply = chat(client.with_options(max_retries=30), max_tokens=1)
    assert reply.choices[0].message.content == "la"


def test_what_a_tenant_may_not_use(client_with):
    with pytest.raises(openai.NotFoundError):
        chat(client_with("--models=another"), max_tokens=1)
    with pytest.raises(openai.PermissionDeniedError):
        chat(client_with("--plugins=jinja"), max_tokens=1)
