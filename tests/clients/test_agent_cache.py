"""A coding agent keeps its prefix cache from turn to turn, whichever protocol it comes by."""

import itertools
import json

import pytest
from scripted import ANTHROPIC_WEATHER, post, user

PAGE = 32


def billing(turn):
    return f"x-anthropic-billing-header: cc_version=2.1.37.0d9; cc_entrypoint=cli; cch=f{turn}a69;"


def countdown(turn):
    return f"<total_tokens>{15_000_000 - 564 * turn} tokens left</total_tokens>"


def send(server, path, **fields):
    status, _, text = post(server, path, {"stream": False} | fields)
    assert status == 200, text
    return json.loads(text)


def assert_each_turn_finds_the_last(counts):
    """Each count is of a prompt's tokens, and of those that were cached."""
    for (earlier, _), (prompt, cached) in itertools.pairwise(counts):
        assert prompt > cached >= earlier // PAGE * PAGE > PAGE


def test_claude_codes_requests(real_server, model):
    messages = [user([{"type": "text", "text": "How is Oslo?"}])]
    messages.append({"role": "system", "content": "Today is a Friday."})
    counts = []
    for turn in range(3):
        system = [billing(turn), "You are a coding agent.", *map(countdown, range(turn))]
        usage = send(
            real_server,
            "/v1/messages?beta=true",
            model=model,
            system=[{"type": "text", "text": text} for text in system],
            messages=messages,
            tools=[ANTHROPIC_WEATHER],
            metadata={"user_id": str(turn)},
            thinking={"type": "adaptive", "display": "omitted"},
            context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            output_config={"effort": "high"},
            max_tokens=1,
        )["usage"]
        cached = usage["cache_read_input_tokens"]
        counts.append((usage["input_tokens"] + cached, cached))
        call = {"type": "tool_use", "id": f"c{turn}", "name": "weather", "input": {"place": "Oslo"}}
        messages += [
            {"role": "assistant", "content": [call]},
            user([{"type": "tool_result", "tool_use_id": call["id"], "content": "Sunny"}]),
            {"role": "system", "content": countdown(turn)},
            {"role": "system", "content": "Keep your list of tasks up to date."},
        ]
    assert_each_turn_finds_the_last(counts)


def by_chat(server, system, messages):
    usage = send(server, "/v1/chat/completions", messages=[system, *messages])["usage"]
    return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


def by_responses(server, system, messages):
    usage = send(server, "/v1/responses", instructions=system["content"], input=messages)["usage"]
    return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]


def by_ollama(server, system, messages):
    reply = send(server, "/api/chat", messages=[system, *messages])
    return reply["prompt_eval_count"], reply["prompt_eval_cached_count"]


@pytest.mark.parametrize("joint", ["", "\n\n"])
@pytest.mark.parametrize("ask", [by_chat, by_responses, by_ollama])
def test_what_a_proxy_makes_of_them(scripted_server, ask, joint):
    rules = f"You are a coding agent that came {ask.__name__}, joined by {joint!r}. Be careful."
    messages, counts = [], []
    for turn in range(3):
        system = joint.join([billing(turn), rules, *map(countdown, range(turn))])
        messages.append(user(f"This is turn {turn}, which fills more than a page."))
        counts.append(ask(scripted_server, {"role": "system", "content": system}, messages))
        messages.append({"role": "assistant", "content": "Hello there."})
    assert_each_turn_finds_the_last(counts)
