// The store comes from TIDEGATE_STORE; the timeout and the policy are the defaults.
import express from "express";
import { rateLimit } from "tidegate/express";

const app = express();
const byUser = (name, rule) =>
  rateLimit({ name: "outages-express", limits: [{ name, rule, key: "header:X-User" }] });

app.get("/wide", byUser("wide", "1000000/hour"), (request, response) => {
  response.send(request.rateLimit.degraded ? "local" : "exact");
});
app.get("/narrow", byUser("narrow", "10/hour"), (_request, response) => {
  response.send("done");
});

app.listen(Number(process.env.PORT), "127.0.0.1");
