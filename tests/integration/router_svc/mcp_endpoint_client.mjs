// Uses a router's /mcp through the official TypeScript client, and prints what it saw as JSON.
import { createRequire } from "node:module";

const [modulesDirectory, url, apiKey] = process.argv.slice(2);
const require = createRequire(`${modulesDirectory}/`);
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");

async function useEndpoint(mode) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  const requestInit = { headers: { Authorization: `Bearer ${apiKey}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  const { tools } = await client.listTools();
  const result = await client.callTool({ name: "a_b", arguments: { region: " 世界", count: 7 } });
  const unknownTool = await client.callTool({ name: "unknown" }).catch((error) => error);
  const revision = client.getNegotiatedProtocolVersion();
  await client.close();
  return [revision, {
    tools: tools.map((tool) => tool.name),
    skill: result.structuredContent._gateway.skill,
    unknownToolCode: unknownTool.code,
  }];
}

console.log(JSON.stringify(Object.fromEntries([await useEndpoint("auto"), await useEndpoint("legacy")])));
