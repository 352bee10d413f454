// Follows the LimitRanges of all namespaces with the official informer, and over
// WebSocket. It prints a line for each list and each event.
import { CoreV1Api, KubeConfig, makeInformer, setHeaderOptions } from "@kubernetes/client-node";
import WebSocket from "ws";

const path = "/api/v1/limitranges";
const config = new KubeConfig();
config.loadFromFile(process.argv[2]);

function print(way, type, { metadata }) {
  console.log(way, type, `${metadata.namespace}/${metadata.name}`);
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

const api = config.makeApiClient(CoreV1Api);
const informer = makeInformer(config, path, () => {
  console.log("list");
  // Version 2 of the client, which needs a newer Node.js than Debian's, lists
  // under another User-Agent than it watches. This makes version 1 do so too.
  return api.listLimitRangeForAllNamespaces({}, setHeaderOptions("User-Agent", "lister"));
});
for (const [verb, type] of Object.entries({ add: "ADDED", update: "MODIFIED", delete: "DELETED" })) {
  informer.on(verb, (object) => print("informer", type, object));
}
informer.on("error", fail);
await informer.start();

const { server } = config.getCurrentCluster();
const options = { origin: server };
await config.applyToHTTPSOptions(options);
const socket = new WebSocket(`${server.replace("https:", "wss:")}${path}?watch=true`, options);
socket.on("message", (message) => {
  const { type, object } = JSON.parse(message);
  print("websocket", type, object);
});
socket.on("error", fail);
socket.on("close", fail);
