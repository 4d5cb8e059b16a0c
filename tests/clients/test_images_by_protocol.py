"""Images in the Anthropic and Ollama protocols. The scripted model makes 40 tokens of each."""

import base64

import anthropic
import pytest
from scripted import anthropic_client, ollama_client, png, user


def test_anthropic_takes_them_in_messages_and_in_results(scripted_server):
    client = anthropic_client(scripted_server)
    data = base64.b64encode(png()).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}

    def tokens(*blocks):
        messages = [
            user([*blocks, {"type": "text", "text": "Hi"}]),
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]},
            user([{"type": "tool_result", "tool_use_id": "c", "content": list(blocks)}]),
        ]
        usage = client.messages.create(model="seer", max_tokens=1, messages=messages).usage
        count = client.messages.count_tokens(model="seer", messages=messages).input_tokens
        assert count == usage.input_tokens + usage.cache_read_input_tokens
        return count

    assert tokens(image) - tokens() >= 80
    with pytest.raises(anthropic.BadRequestError, match="image"):
        client.messages.create(model="actor", max_tokens=1, messages=[user([image])])


def test_ollama_takes_them_in_chat_and_in_generate(scripted_server):
    client = ollama_client(scripted_server)
    assert "vision" in client.show("seer").capabilities

    def tokens(*images):
        return [
            client.chat("seer", [user("Hi") | {"images": images}]).prompt_eval_count,
            client.generate("seer", "Hi", images=images).prompt_eval_count,
            client.generate("seer", "Hi", images=images, raw=True).prompt_eval_count,
        ]

    for without, with_two in zip(tokens(), tokens(png(), png()), strict=True):
        assert with_two - without >= 80
