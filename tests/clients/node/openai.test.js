// The official Node client. test_openai_node.py starts the servers and runs this.

import assert from "node:assert/strict";
import test from "node:test";

import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const connect = (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey: "unused", maxRetries: 0 });
const real = connect(process.env.REAL_URL);
const scripted = connect(process.env.SCRIPTED_URL);

const QUESTION = "What is the capital of France?";
const Place = z.object({ city: z.enum(["Oslo", "Rome"]) });
const ask = (content, fields) => ({ messages: [{ role: "user", content }], temperature: 0, ...fields });

test("the chat stream helper adds up to the whole reply", async () => {
  const request = ask(QUESTION, { max_tokens: 10, n: 2, logprobs: true });
  const whole = await real.chat.completions.create(request);
  const stream = real.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
  const gathered = await stream.finalChatCompletion();
  const essence = (choice) => [choice.message.content, choice.finish_reason, choice.logprobs.content];
  assert.match(whole.choices[1].message.content, /Paris/);
  assert.deepEqual(gathered.choices.map(essence), whole.choices.map(essence));
  assert.equal(gathered.usage.total_tokens, whole.usage.total_tokens);
});

test("the parse helpers give objects", async () => {
  const response_format = zodResponseFormat(Place, "place");
  const chat = await real.chat.completions.parse(ask("Name a city.", { response_format, max_tokens: 40 }));
  Place.parse(chat.choices[0].message.parsed);

  const text = { format: zodTextFormat(Place, "place") };
  const response = await real.responses.parse({ input: "Name a city.", text, max_output_tokens: 40 });
  Place.parse(response.output_parsed);
});

test("runTools makes a whole round trip", async () => {
  const cities = [];
  const weather = ({ city }) => (cities.push(city), "17 degrees");
  const tools = [zodFunction({ name: "weather", parameters: Place, function: weather })];
  const runner = scripted.chat.completions.runTools(ask("Two cities", { tools, stream: true }));
  assert.equal(await runner.finalContent(), "It is mild.");
  assert.deepEqual(cities, ["Oslo", "Rome"]);
});

test("the responses stream helper gathers text, and the response is stored", async () => {
  const stream = real.responses.stream({ input: QUESTION, temperature: 0, max_output_tokens: 10 });
  let snapshot;
  stream.on("response.output_text.delta", (event) => (snapshot = event.snapshot));
  const { id, output } = await stream.finalResponse();
  assert.match(snapshot, /Paris/);
  assert.equal(output[0].content[0].text, snapshot);
  assert.equal((await real.responses.retrieve(id)).output_text, snapshot);
  await real.responses.delete(id);
  await assert.rejects(real.responses.retrieve(id), OpenAI.NotFoundError);
});

test("the responses stream helper gathers thinking and calls", async () => {
  const tools = [zodResponsesFunction({ name: "weather", parameters: Place })];
  const first = await scripted.responses.stream({ input: "How warm?", tools }).finalResponse();
  const [thinking, call] = first.output;
  assert.equal(thinking.content[0].text, "Ask.");
  assert.deepEqual(call.parsed_arguments, { city: "Oslo" });

  const input = [{ type: "function_call_output", call_id: call.call_id, output: "17 degrees" }];
  const second = await scripted.responses.create({ input, tools, previous_response_id: first.id });
  assert.equal(second.output_text, "It is mild.");
});

test("completions, embeddings and models", async () => {
  const request = { prompt: "The capital of France is", temperature: 0, max_tokens: 1, echo: true };
  let text = "";
  for await (const chunk of await real.completions.create({ ...request, stream: true })) {
    text += chunk.choices[0].text;
  }
  assert.equal(text, "The capital of France is Paris");

  const { data } = await scripted.embeddings.create({ input: ["aa"] });
  assert.deepEqual(data[0].embedding, [0, 1, 0, 0, 0, 0, 0, 0]);

  const [first] = (await real.models.list()).data;
  assert.deepEqual(await real.models.retrieve(first.id), first);
});

test("errors are typed", async () => {
  const failure = (promise) => promise.then(assert.fail, (error) => error);
  const invalid = await failure(real.chat.completions.create(ask("Hi", { top_p: 7, stream: true })));
  assert.ok(invalid instanceof OpenAI.BadRequestError);
  assert.equal(invalid.param, "top_p");
  await assert.rejects(real.responses.create({ model: "absent", input: "Hi" }), OpenAI.NotFoundError);

  for (const start of [
    () => real.chat.completions.stream(ask("Hi", { model: "breaks" })),
    () => real.responses.stream({ model: "breaks", input: "Hi" }),
  ]) {
    const partWay = await failure(start().done());
    assert.ok(partWay instanceof OpenAI.APIError);
    assert.equal(partWay.code, "model_failed");
  }
});
