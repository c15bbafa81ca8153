// One session of an official TypeScript SDK. It reads a plan on standard input, and prints what it saw as JSON.

import { json } from "node:stream/consumers";

interface Plan {
  sdk: "sdk" | "client";
  /** Whether to look for the stateless era, which only `@modelcontextprotocol/client` can. */
  negotiate: boolean;
  url: string;
  token: string;
  calls: { name: string; arguments: Record<string, unknown> }[];
}

async function connect(plan: Plan) {
  const identity = { name: "warden-tests", version: "1" };
  const url = new URL(plan.url);
  const options = { requestInit: { headers: { Authorization: `Bearer ${plan.token}` } } };
  if (plan.sdk === "sdk") {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    const [client, transport] = [new Client(identity), new StreamableHTTPClientTransport(url, options)];
    await client.connect(transport);
    return { client, transport };
  }
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const client = new Client(identity, plan.negotiate ? { versionNegotiation: { mode: "auto" } } : {});
  const transport = new StreamableHTTPClientTransport(url, options);
  await client.connect(transport);
  return { client, transport };
}

const plan = (await json(process.stdin)) as Plan;
const { client, transport } = await connect(plan);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const call of plan.calls) {
  results.push(await client.callTool(call));
}
console.log(JSON.stringify({ revision: transport.protocolVersion, tools, results }));
await transport.terminateSession();
await client.close();
