// Lists a namespace's ConfigMaps, with one client, for each line of standard input.
import { createInterface } from "node:readline";
import { CoreV1Api, KubeConfig } from "@kubernetes/client-node";

const config = new KubeConfig();
config.loadFromFile(process.argv[2]);
const api = config.makeApiClient(CoreV1Api);
for await (const namespace of createInterface({ input: process.stdin })) {
  const listed = await api.listNamespacedConfigMap({ namespace });
  console.log("listed", ...listed.items.map((item) => item.metadata.name));
}
