import assert from "node:assert/strict";
import test from "node:test";
import Provider from "oidc-provider";
import { scriptedModel } from "./model.mjs";
import { file, inspect, listen, menu, press, Stage, see, visit } from "./stage.mjs";

test("people sign in at an OIDC issuer, and get the role of their teams", async (context) => {
  const issuer = await listen(context);
  const settings = `[oidc]\nissuer = "${issuer.url}"\naudience = "skillpen"\nclient_id = "console"\nclient_secret_env = "SECRET"\nadmin_teams = ["leads"]\nuser_teams = ["staff"]\n`;
  const stage = await Stage.start(context, () => settings, { SECRET: "a+b c%" });
  const provider = new Provider(issuer.url, {
    clients: [{ client_id: "console", client_secret: "a+b c%", redirect_uris: [`${stage.url}/console/oidc/callback`] }],
    claims: { profile: ["groups"], email: ["email"] },
    pkce: { required: () => true },
    findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, email: `${id}@example.com`, groups: [id] }) }),
  });
  issuer.on("request", provider.callback());
  const signIn = async (name) => {
    const page = await stage.open("/console/sessions");
    // The issuer's own pages ask for a web font.
    await page.route(
      (url) => url.hostname !== "127.0.0.1",
      (route) => route.abort(),
    );
    await visit(page, "Sign in with your organisation");
    await page.locator("[name=login]").fill(name);
    await page.locator("[name=password]").fill("any");
    await page.keyboard.press("Enter");
    await press(page, "Continue");
    return page;
  };

  const lead = await signIn("leads");
  await lead.getByRole("heading", { name: "Sessions" }).waitFor();
  await see(lead, "leads@example.com");
  assert.equal(new URL(lead.url()).hash, "");
  assert.ok((await menu(lead)).includes("Audit"));
  const member = await signIn("staff");
  await see(member, "staff@example.com");
  assert.ok(!(await menu(member)).includes("Audit"));
  await see(await signIn("guests"), "none of the teams");
  await press(lead, "Sign out");
  await lead.getByLabel("Token").waitFor();
  await lead.goto("/console/oidc/callback?code=stolen&state=other");
  await see(lead, "did not begin in this browser");
  await inspect(lead, "sign-in-oidc");
});

test("what another port gets from the browser signs nobody in, and a new tab stays signed in", async (context) => {
  const stage = await Stage.start(context);
  const page = await stage.signIn();
  let cookie;
  const other = await listen(context, (request, response) => {
    cookie ??= request.headers.cookie;
    response.setHeader("content-type", "text/html").end("Another port");
  });
  const tab = await page.context().newPage();
  await tab.goto(other.url);
  assert.match(cookie, /skillpen-console/);
  assert.equal((await fetch(`${stage.url}/api/v1/me`, { headers: { cookie } })).status, 401);
  await tab.goto(`${stage.url}/console/tokens#key=wrong`);
  await tab.getByRole("heading", { name: "Tokens" }).first().waitFor();
  await tab.reload();
  await see(tab, "Sign out");
});

test("a sign-in that has expired leads back to the page, with its draft and its files", async (context) => {
  const model = await scriptedModel(context, [["Got it."]]);
  const stage = await Stage.start(context, () => model);
  const page = await stage.signIn("/console/chat");
  await page.getByLabel("Message").fill("A long thought.");
  await page.getByLabel("Attach").setInputFiles(file("notes.txt", "notes"));
  await see(page, "notes.txt");
  stage.sql("UPDATE sign_ins SET expires_at = 1");
  await press(page, "Send");
  await see(page, "Your sign-in has ended");
  await page.getByLabel("Token").fill(stage.token);
  await press(page, "Sign in");
  await see(page, "notes.txt");
  assert.equal(await page.getByLabel("Message").inputValue(), "A long thought.");
  await press(page, "Send");
  await see(page, "Got it.");
  await page.getByRole("link", { name: "notes.txt", exact: true }).waitFor();
});
