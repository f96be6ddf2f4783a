// A program on the generated client. The test runs it with the API's URL and its key.
import createClient from "openapi-fetch";
import type { paths } from "./rtq.js";

declare const process: { argv: string[] };
const [baseUrl, key] = process.argv.slice(2);
const api = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${key}` } });

const customer = { id: "9007199254740993" };
const created = await api.POST("/v1/tasks", {
  params: { header: { "Idempotency-Key": "from-node" } },
  body: { handler: "charge", id: "node/1", kwargs: { customer, amount: "0.10000000000000000001" } },
});
const task = await api.GET("/v1/tasks/{id}", {
  params: { path: { id: created.data!.id }, query: { wait: 30 } },
});
const refused = await api.POST("/v1/tasks", {
  body: { handler: "charge", args: [customer, 1], timeout: "2h" },
});
console.log(JSON.stringify([task.data?.state, task.data?.result, refused.error?.error.field]));

export function mistakes() {
  // @ts-expect-error There is no such handler.
  api.POST("/v1/tasks", { body: { handler: "chrage" } });
  // @ts-expect-error The amount is missing.
  api.POST("/v1/tasks", { body: { handler: "charge", kwargs: { customer } } });
  const gold = { id: 1, plan: "gold" } as const;
  // @ts-expect-error There is no such plan.
  api.POST("/v1/tasks", { body: { handler: "charge", kwargs: { customer: gold, amount: 1 } } });
}
