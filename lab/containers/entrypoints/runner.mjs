// In place of n8n's launcher: trades the shared token for a grant, and runs n8n's own JavaScript runner with it.
import { spawnSync } from "node:child_process";
import { setTimeout } from "node:timers/promises";

const { N8N_RUNNERS_TASK_BROKER_URI: broker, N8N_RUNNERS_AUTH_TOKEN: token } = process.env;

for (;;) {
  try {
    const answer = await fetch(`${broker}/runners/auth`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ token }),
    });
    const env = { ...process.env, N8N_RUNNERS_GRANT_TOKEN: (await answer.json()).data.token };
    spawnSync(process.execPath, [process.argv[2]], { env, stdio: "inherit" });
  } catch (error) {
    console.log(`No grant from ${broker}: ${error.cause ?? error}`);
  }
  await setTimeout(2000);
}
