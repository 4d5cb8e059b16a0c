// Answers `{"question": "..."}` in server-sent events.

import { inference, route, text } from "sconce";

route("POST /my-plugin/ask", (request, response) => {
  const body = request.json();
  const question = { role: "user", parts: [text(body.require("question", "string"))] };
  const model = inference.open(body.get("model", "string"));
  // The rest goes on as options, so `max_tokens` and every sampler's options just work.
  const options = body.without("question", "model");
  const generation = inference.chat(model, { messages: [question] }, options);

  const events = response.events();
  for (const event of generation) {
    if (event.type === "text") events.send({ text: event.text });
    if (event.type === "finished") events.send({ reason: event.reason }, "done");
  }
});
