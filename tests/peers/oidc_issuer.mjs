// A real OpenID Connect issuer. A client asks for the audience as `resource=urn:AUDIENCE`.
// People sign in through the client `ucp`, with any name; their tokens live for the seconds of the second argument.
import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";

const path = createRequire(`${process.env.UCP_TOOLS}/node/`).resolve("oidc-provider");
const { default: Provider } = await import(path);
const port = Number(process.argv[2]);
const life = Number(process.argv[3] ?? 600);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const machine = { client_id: "ci", client_secret: "s", grant_types: ["client_credentials"] };
const people = {
  client_id: "ucp",
  token_endpoint_auth_method: "none",
  grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
};

const issuer = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  clients: [machine, people].map((client) => ({ ...client, redirect_uris: [], response_types: [] })),
  extraTokenClaims: () => ({ groups: ["dev"] }),
  claims: { openid: ["sub", "groups"] },
  findAccount: (_, name) => ({ accountId: name, claims: () => ({ sub: name, groups: ["dev"] }) }),
  ttl: { AccessToken: life, IdToken: life },
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource) => ({ scope: "api", audience: resource.slice(4), accessTokenFormat: "jwt" }),
    },
  },
});
issuer.on("refresh_token.consumed", () => console.log("refreshed a token"));
issuer.listen(port, "127.0.0.1");
