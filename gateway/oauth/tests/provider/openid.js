// The provider itself: its keys, clients and grants.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createLocalJWKSet, jwtVerify } from "jose";
import Provider, { errors } from "oidc-provider";

/** @import { AsymmetricSigningAlgorithm, JWK, KoaContextWithOIDC, ResourceServer } from "oidc-provider" */

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const LIFETIME_SECONDS = 7200;

/**
 * One private key of each kind.
 * @returns {JWK[]}
 */
export function generateKeys() {
  const pairs = [
    generateKeyPairSync("rsa", { modulusLength: 2048 }),
    ...["P-256", "P-384", "P-521"].map((namedCurve) => generateKeyPairSync("ec", { namedCurve })),
    generateKeyPairSync("ed25519"),
  ];
  return pairs.map(({ privateKey }) => ({ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }));
}

/**
 * @param {string} issuer
 * @param {JWK[]} keys The first key of each kind signs; all are published.
 * @returns {Provider}
 */
export function createProvider(issuer, keys) {
  const noBrowser = { redirect_uris: [], response_types: [] };
  const provider = new Provider(issuer, {
    jwks: { keys },
    cookies: { keys: [randomUUID()] },
    ttl: { AccessToken: LIFETIME_SECONDS, ClientCredentials: LIFETIME_SECONDS },
    clients: [
      { ...noBrowser, client_id: "coder-app", token_endpoint_auth_method: "none", grant_types: ["password"] },
      // The secret has characters that HTTP Basic must encode.
      { ...noBrowser, client_id: "warden", client_secret: "s3cret:+/%", grant_types: ["client_credentials", EXCHANGE] },
    ],
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      resourceIndicators: { enabled: true, getResourceServerInfo: resourceServer },
    },
    formats: {
      customizers: {
        jwt(ctx, _token, jwt) {
          const { claims = "{}", header = "{}" } = parameters(ctx);
          jwt.header = overlay({}, header);
          jwt.payload = overlay(jwt.payload, claims);
          return jwt;
        },
      },
    },
  });

  provider.on("server_error", (_ctx, error) => console.error(error));
  provider.registerGrantType("password", (ctx) => issue(ctx, parameters(ctx).username), [
    "username",
    "resource",
    "scope",
    "alg",
    "claims",
    "header",
  ]);

  const published = createLocalJWKSet({
    keys: keys.map(({ kty, kid, crv, n, e, x, y }) => ({ kty, kid, crv, n, e, x, y })),
  });
  provider.registerGrantType(
    EXCHANGE,
    async (ctx) => {
      const { subject_token: token = "", subject_token_type: type } = parameters(ctx);
      const subject = await jwtVerify(token, published, { issuer }).catch(() => undefined);
      if (!subject || type !== ACCESS_TOKEN) {
        throw new errors.InvalidGrant("the subject token is not an access token from this provider");
      }
      await issue(ctx, subject.payload.sub, { issued_token_type: ACCESS_TOKEN });
    },
    ["subject_token", "subject_token_type", "resource", "audience", "scope"],
  );
  return provider;
}

/**
 * Answers a grant with an access token for a user.
 * @param {KoaContextWithOIDC} ctx
 * @param {string | undefined} accountId
 * @param {Record<string, string>} [extra] More members for the answer.
 * @returns {Promise<void>}
 */
async function issue(ctx, accountId, extra) {
  const { client, provider } = ctx.oidc;
  const { resource, scope = "", grant_type: gty = "" } = parameters(ctx);
  if (!client || !accountId || !resource) {
    throw new errors.InvalidRequest("a user and a resource are required");
  }
  const token = new provider.AccessToken({ client, accountId, scope, gty, grantId: randomUUID() });
  token.resourceServer = resourceServer(ctx, resource);
  ctx.oidc.entity("AccessToken", token);
  ctx.body = { access_token: await token.save(), token_type: "Bearer", expires_in: LIFETIME_SECONDS, ...extra };
}

/**
 * Every resource is known, and has every scope.
 * @param {KoaContextWithOIDC} ctx
 * @param {string} resource
 * @returns {ResourceServer}
 */
function resourceServer(ctx, resource) {
  const { audience = resource, scope = "", alg = "RS256" } = parameters(ctx);
  const sign = { alg: /** @type {AsymmetricSigningAlgorithm} */ (alg) };
  return { audience, scope, accessTokenFormat: "jwt", jwt: { sign } };
}

/**
 * @param {KoaContextWithOIDC} ctx
 * @returns {Record<string, string | undefined>}
 */
function parameters(ctx) {
  return /** @type {Record<string, string | undefined>} */ (ctx.oidc.params);
}

/**
 * @param {Record<string, unknown>} base
 * @param {string} changes A JSON object, in which null removes a member.
 * @returns {Record<string, unknown>}
 */
function overlay(base, changes) {
  const entries = Object.entries({ ...base, ...JSON.parse(changes) });
  return Object.fromEntries(entries.map(([name, value]) => [name, value ?? undefined]));
}
