// Lists a router's tools with an official TypeScript client, and calls some without arguments.
// Usage: node list_mcp_tools.cjs NODE_MODULES PACKAGE URL API_KEY [TOOL...]
const { createRequire } = require("node:module");

const [modulesDirectory, packageName, url, apiKey, ...calledNames] = process.argv.slice(2);
const requirePackage = createRequire(`${modulesDirectory}/`);
const isVersion1 = packageName.endsWith("/sdk");
const { Client } = requirePackage(isVersion1 ? `${packageName}/client/index.js` : packageName);
const { StreamableHTTPClientTransport } = requirePackage(
  isVersion1 ? `${packageName}/client/streamableHttp.js` : packageName,
);

function compilePatterns(key, value) {
  if (key === "pattern" && typeof value === "string") new RegExp(value, "u");
  return value;
}

async function listAndCallTools() {
  const options = isVersion1 ? {} : { versionNegotiation: { mode: { pin: "2026-07-28" } } };
  const client = new Client({ name: "test", version: "1.0.0" }, options);
  const requestInit = { headers: { Authorization: `Bearer ${apiKey}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  const names = [];
  let cursor;
  do {
    const page = await client.listTools(cursor ? { cursor } : undefined);
    JSON.stringify(page.tools, compilePatterns);
    names.push(...page.tools.map((tool) => tool.name));
    cursor = page.nextCursor;
  } while (cursor);
  for (const name of calledNames) {
    const result = await client.callTool({ name, arguments: {} });
    if (result.isError) throw new Error(result.content[0].text);
  }
  await client.close();
  console.log(JSON.stringify(names));
}

listAndCallTools();
