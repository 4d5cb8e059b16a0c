// Uses each of the helpers, as probes/python does.

import ms from "ms";
import {
  PluginError,
  context,
  files,
  inference,
  jobs,
  keyValue,
  outbound,
  route,
  text,
} from "sconce";

import { explode } from "./faults.js";

// Packages do these as they load.
const { random } = Math;
console.log("loaded", random() < 1, Date.now() > 0);

const decode = (bytes) => new TextDecoder().decode(bytes);

route("GET /files/{*path}", ({ params: { path }, query, headers }) => {
  const [whole, part] = [files.read("docs", path), files.read("docs", path, 1, 2)].map(decode);
  return [whole, part, files.size("docs", path), query.get("q"), headers["x-a"]];
});

route("GET /files/all", () => files.entries("docs"));

route("POST /try/{what}", async (request, response) => {
  const body = request.json();
  switch (request.params.what) {
    case "echo":
      return body.values;
    case "fields":
      return body.objects("list").map((one) => one.require("n", "integer", [0, 9]));
    case "setting":
      return context.config().get("count", "integer");
    case "random":
      return random();
    case "print":
      console.log("printed", 1);
      return context.tenant();
    case "modules":
      await new Promise((resolve) => setTimeout(resolve, ms("1ms")));
      return [/\p{L}+/u.exec("1 sconces")[0], (await import("./late.js")).WORD];
    case "throw":
      return explode();
    case "throw-late":
      response.events().send("a\nb");
      return explode();
    case "fail-late":
      response.events().send("a\nb");
      throw new PluginError(409, "late", "too late");
    case "busy":
      response.events();
      throw new PluginError(429, "busy", "wait", { retry_after: 1.5 });
    case "wrong-type":
      return inference.open().tokenize([text(5)]);
    case "count":
      keyValue.set("gone", "x", 60_000);
      keyValue.delete("gone");
      keyValue.set("stays", "x", null);
      return [keyValue.updateJson("n", (n) => (n ?? 0) + 1), ...keyValue.keys()];
    case "fetch": {
      const reply = outbound.send("POST", body.require("url", "string"), { json: { a: "é" } });
      return [reply.status, reply.json().values];
    }
    case "submit":
      jobs.submit(Object.entries({ a: "good", b: "bad" }));
      return true;
    case "jobs": {
      const ended = [...jobs.find()].filter((job) => job.result || job.error);
      return ended.map((job) => job.error?.code ?? decode(job.result));
    }
    case "chats":
      return chats(body);
    case "cancel": {
      const both = [0, 1].map(() => inference.complete(inference.open(), [text("Hi")]));
      let [dropped, ended] = [null, []];
      for (const [index, event] of inference.interleave(both)) {
        both[(dropped ??= 1 - index)].cancel();
        if (event.type === "finished") ended.push(index === dropped);
      }
      return response.json(ended, 200, { "Content-Type": "application/x-own" });
    }
    case "vectors": {
      const model = inference.open("vectors");
      const [{ values }] = inference.embed(model, [[text("a")]]);
      return [values.length, inference.rank(model, "a", ["b", "c"]).length];
    }
  }
});

function chats(body) {
  const model = inference.open();
  const parts = [text("Hi"), inference.attachUrl(body.require("image", "string"))];
  const conversation = { messages: [{ role: "user", parts }] };
  // More than a request may hold at once.
  const texts = new Set(
    Array.from({ length: 130 }, () => inference.complete(model, [text("Hi")]).text()),
  );
  const both = [1, 2].map((n) =>
    inference.chat(model, conversation, { max_tokens: n, logprobs: 1 }),
  );
  const kinds = [[], []];
  for (const [index, event] of inference.interleave(both)) kinds[index].push(event.type);
  return [...texts, kinds, model.detokenize(model.tokenize([text("é")]))];
}

export function runJob(id, input) {
  if (decode(input) === "bad") throw PluginError.invalid("a bad job");
  return decode(input).toUpperCase();
}
