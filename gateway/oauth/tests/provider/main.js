// Serves the provider on loopback, prints its URL, and exits when standard input closes. See README.md.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import { parseArgs } from "node:util";
import { createProvider, generateKeys } from "./openid.js";

/** @import { AddressInfo } from "node:net" */

/**
 * What a path answers in the provider's place.
 * @typedef {object} Override
 * @property {string} path
 * @property {number} [status] Left out, the provider answers again.
 * @property {Record<string, string>} [headers]
 * @property {unknown} [body]
 * @property {string} [if_authorization] Only for requests whose Authorization header starts with this.
 */

const { values: options } = parseArgs({
  options: { tls: { type: "string" }, "token-file": { type: "string" } },
});
const pem = options.tls && readFileSync(options.tls);
const server = pem ? https.createServer({ cert: pem, key: pem }, serve) : http.createServer(serve);
await once(server.listen(0, "127.0.0.1"), "listening");
const issuer = `${pem ? "https" : "http"}://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`;

let keys = generateKeys();
let provider = createProvider(issuer, keys).callback();
/** @type {Map<string, Override>} */
const overrides = new Map();
/** @type {Record<string, number>} */
const requests = {};

console.log(issuer);
process.stdin.on("close", () => process.exit()).resume();

/**
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 * @returns {Promise<unknown>}
 */
async function serve(request, response) {
  const path = new URL(request.url ?? "/", issuer).pathname;
  if (path.startsWith("/test/")) {
    return control(path, request, response);
  }
  requests[path] = (requests[path] ?? 0) + 1;

  const { authorization = "" } = request.headers;
  const override = overrides.get(path);
  if (override?.status && authorization.startsWith(override.if_authorization ?? "")) {
    return response.writeHead(override.status, override.headers).end(JSON.stringify(override.body));
  }
  const tokenFile = options["token-file"];
  if (tokenFile && request.method === "GET" && authorization !== `Bearer ${readFileSync(tokenFile, "utf8").trim()}`) {
    return response.writeHead(401).end();
  }
  return provider(request, response);
}

/**
 * @param {string} path
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 * @returns {Promise<unknown>}
 */
async function control(path, request, response) {
  switch (path) {
    case "/test/requests":
      return response.end(JSON.stringify(requests));
    case "/test/rotate":
    case "/test/revoke":
      keys = [...generateKeys(), ...(path === "/test/rotate" ? keys : [])];
      provider = createProvider(issuer, keys).callback();
      return response.end("{}");
    case "/test/override": {
      const override = /** @type {Override} */ (await json(request));
      overrides.set(override.path, override);
      return response.end("{}");
    }
    default:
      return response.writeHead(404).end();
  }
}
