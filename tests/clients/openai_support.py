"""What the tests of the official `openai` client share."""

import openai


def connect(server, key="unused"):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        timeout=120,
        # Without this the client accepts replies that do not fit its own types.
        _strict_response_validation=True,
    )
