// Serves the streams of a JSON file in turn, and writes each event by itself. It prints its port, and ends with its stdin.
// usage: node streaming_server.js STREAMS PEM
const fs = require("fs");
const [streams, pem] = process.argv.slice(2).map((file) => fs.readFileSync(file));
const prepared = JSON.parse(streams).map((events) => events.map((event) => Buffer.from(event)));
let served = 0;

const server = require("https").createServer({ key: pem, cert: pem }, (request, response) => {
  const events = prepared[served++ % prepared.length];
  const write = (at) => (at < events.length ? response.write(events[at], () => write(at + 1)) : response.end());
  response.setHeader("Content-Type", "text/event-stream");
  request.resume().on("end", () => write(0));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.resume().on("end", () => process.exit());
