// A real OpenID Connect issuer. A client asks for the audience as `resource=urn:AUDIENCE`.
import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";

const path = createRequire(`${process.env.UCP_TOOLS}/node/`).resolve("oidc-provider");
const { default: Provider } = await import(path);
const port = Number(process.argv[2]);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const client = { client_id: "ci", client_secret: "s", grant_types: ["client_credentials"] };

new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  clients: [{ ...client, redirect_uris: [], response_types: [] }],
  extraTokenClaims: () => ({ groups: ["dev"] }),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, resource) => ({ scope: "api", audience: resource.slice(4), accessTokenFormat: "jwt" }),
    },
  },
}).listen(port, "127.0.0.1");
