// An Express app with a limited login and a limited API. Run it with `node examples/express_app.mjs`.
import express from "express";
import { rateLimit } from "tidegate/express";

const app = express();

app.post("/login", rateLimit("5/minute"), (_request, response) => {
  response.json({ message: "Welcome" });
});

app.use(
  "/api",
  rateLimit({
    limits: [
      // Without the limit by address, each invented API key would bring a new budget.
      { rule: "1000/minute" },
      { rule: "5/s burst 20", key: "header:X-API-Key" },
    ],
  }),
);

app.get("/api/tides", (_request, response) => {
  response.json({ high: "06:12", low: "12:31" });
});

app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1");
