// An OAuth provider on loopback: node provider.mjs PORT TOOLS_DIRECTORY
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [port, tools] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(createRequire(`${tools}/`).resolve("oidc-provider")));

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "machine", client_secret: "made-up: secret+1", token_endpoint_auth_method: "client_secret_basic", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] },
    {
      client_id: "cli",
      application_type: "native",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
    {
      client_id: "bridge",
      client_secret: "made-up",
      application_type: "native", // allows a redirect URI on any loopback port
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/mcp/oauth/callback"],
    },
  ],
  // A user who signs in as finance.ada is in the group finance.
  claims: { email: ["email"], groups: ["groups"] },
  findAccount: (ctx, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.com`, groups: [sub.split(".")[0]] }) }),
  issueRefreshToken: (ctx, client) => client.grantTypeAllowed("refresh_token"),
  expiresWithSession: () => false,
  ttl: { ClientCredentials: (ctx) => (ctx.oidc.params.scope?.includes("short-lived") ? 1 : 600) },
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (ctx, audience) => ({ audience, scope: "mcp other short-lived", accessTokenFormat: "jwt" }),
    },
  },
});
provider.listen(Number(port), "127.0.0.1");
