"""A whole tool round trip in each protocol, with the choice to call left to the model."""

import json

import openai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from scripted import anthropic_client, ollama_client, user

QUESTION = user("What is the temperature in Oslo?")
MOST_TOKENS = 48
CITY = {"properties": {"city": {"type": "string"}}, "required": ["city"], "type": "object"}
ABOUT = {"name": "get_temperature", "description": "Get the current temperature in a city."}
FUNCTION = ABOUT | {"parameters": CITY}


def get_temperature(city: str) -> str:
    """Get the current temperature in a city."""
    return {"Oslo": "17 degrees Celsius"}[city]


def openai_client(served):
    return openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused")


def test_openai_chat(large):
    def ask(*messages):
        tools = [{"type": "function", "function": FUNCTION}]
        reply = openai_client(large).chat.completions.create(
            model=large.model, messages=messages, tools=tools, temperature=0, max_tokens=MOST_TOKENS
        )
        return reply.choices[0]

    first = ask(QUESTION)
    (call,) = first.message.tool_calls
    assert (call.function.name, first.finish_reason) == ("get_temperature", "tool_calls")
    output = get_temperature(**json.loads(call.function.arguments))
    last = ask(
        QUESTION, first.message, {"role": "tool", "tool_call_id": call.id, "content": output}
    )
    assert "17" in last.message.content and last.finish_reason == "stop"


def test_openai_responses(large):
    def ask(item, **fields):
        return openai_client(large).responses.create(
            model=large.model,
            input=[item],
            tools=[{"type": "function", "strict": False} | FUNCTION],
            temperature=0,
            max_output_tokens=MOST_TOKENS,
            **fields,
        )

    first = ask(QUESTION)
    (call,) = first.output
    assert call.name == "get_temperature"
    output = get_temperature(**json.loads(call.arguments))
    result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
    last = ask(result, previous_response_id=first.id)
    assert "17" in last.output_text and last.status == "completed"


def test_anthropic(large):
    def ask(*messages):
        with anthropic_client(large).messages.stream(
            model=large.model,
            messages=messages,
            tools=[ABOUT | {"input_schema": CITY}],
            max_tokens=MOST_TOKENS,
            extra_body={"temperature": 0},
        ) as stream:
            return stream.get_final_message()

    first = ask(QUESTION)
    (call,) = first.content
    assert (call.name, first.stop_reason) == ("get_temperature", "tool_use")
    output = get_temperature(**call.input)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": output}
    last = ask(QUESTION, first.to_param(), user([result]))
    assert "17" in last.content[0].text and last.stop_reason == "end_turn"


def test_ollama(large):
    def ask(*messages):
        options = {"temperature": 0, "num_predict": MOST_TOKENS}
        client = ollama_client(large)
        return client.chat(large.model, messages, tools=[get_temperature], options=options)

    first = ask(QUESTION)
    (call,) = first.message.tool_calls
    assert call.function.name == "get_temperature"
    output = get_temperature(**call.function.arguments)
    result = {"role": "tool", "tool_name": call.function.name, "content": output}
    last = ask(QUESTION, first.message, result)
    assert "17" in last.message.content and last.done_reason == "stop"


@pytest.mark.parametrize("protocol", ["openai", "anthropic", "ollama"])
def test_langchain(large, protocol):
    usual = {"model": large.model, "temperature": 0}
    keyed = usual | {"api_key": "unused", "max_tokens": MOST_TOKENS}
    chat = {
        "openai": lambda: ChatOpenAI(base_url=f"{large.url}/v1", **keyed),
        "anthropic": lambda: ChatAnthropic(base_url=large.url, **keyed),
        "ollama": lambda: ChatOllama(
            base_url=large.url, num_predict=MOST_TOKENS, validate_model_on_init=True, **usual
        ),
    }[protocol]()
    agent = create_agent(chat, [get_temperature])
    outcome = agent.invoke({"messages": [QUESTION]}, {"recursion_limit": 4})
    _, asked, result, answer = outcome["messages"]
    assert asked.tool_calls[0]["args"] == {"city": "Oslo"}
    assert result.content == "17 degrees Celsius"
    assert "17" in answer.text and not answer.tool_calls
