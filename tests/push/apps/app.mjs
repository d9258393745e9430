// An application on the CloudEvents SDK. It takes single events and batches.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { HTTP } from "cloudevents";

createServer(async (request, response) => {
  try {
    const events = HTTP.toEvent({ headers: request.headers, body: await text(request) });
    for (const event of [events].flat()) {
      event.validate();
      console.log(JSON.stringify(event));
    }
    response.writeHead(204).end();
  } catch (error) {
    response.writeHead(400).end(String(error));
  }
}).listen(process.env.PORT, "127.0.0.1");
