// npm's oidc-provider with one client. Arguments: its module's path, a port, the redirect URI and a JWK.
// Its sign-in page takes a POST of `email` and `amr`, and consent is given without asking.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const [path, port, redirectUri, key] = process.argv.slice(2);
const { default: Provider } = await import(path);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "hitl", client_secret: "client-s3cret", redirect_uris: [redirectUri] }],
  jwks: { keys: [JSON.parse(key)] },
  cookies: { keys: ["only for tests"] },
  claims: { openid: ["sub"], email: ["email", "email_verified"], amr: null },
  features: { devInteractions: { enabled: false }, claimsParameter: { enabled: true } },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: sub, email_verified: true }),
  }),
  async loadExistingGrant({ oidc }) {
    const grant = new provider.Grant({ clientId: "hitl", accountId: oidc.session.accountId });
    grant.addOIDCScope("openid email");
    await grant.save();
    return grant;
  },
});
const protocol = provider.callback();

createServer(async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return protocol(request, response);
  if (request.method === "GET") return response.end("Who are you?");
  const form = new URLSearchParams(await text(request));
  const login = { accountId: form.get("email"), amr: form.getAll("amr"), ts: +form.get("at") };
  await provider.interactionFinished(request, response, { login });
}).listen(port, "127.0.0.1");
