// The first argument is the package to run on: `express` or `express4`.
import { rateLimit } from "tidegate/express";
import {
  contractFor,
  getCorsHeaders,
  HOST,
  port,
  prefix,
  ROUTES,
  site,
  trustProxy,
} from "./contract.mjs";

const { default: express } = await import(process.argv[2]);
const contract = contractFor(
  (req, name) => req.get(name),
  (res) => res.statusCode,
  (_req, res) => res.status(409).send("own"),
);
const ok = (_req, res) => res.json({ ok: true });

const app = express();
app.set("trust proxy", trustProxy);

const gate = rateLimit({
  ...site,
  limits: contract.limits,
  onDenied(req, res) {
    if (req.get("x-custom")) res.status(418).send("custom");
  },
});
app.use((req, res, next) => {
  const headers = getCorsHeaders(req.path, req.get("origin"));
  if (headers) res.set(headers);
  if (headers && req.method === "OPTIONS") res.sendStatus(204);
  else next();
});
app.use(gate);

function authenticate(req, res, next) {
  req.user = contract.authenticate(req);
  if (req.user) next();
  else res.sendStatus(401);
}

for (const route of ROUTES) {
  app.all(route, async (req, res) => {
    const [status, body] = await contract.answer(route, req, req.rateLimit, gate);
    res.status(status).json(body);
  });
}
app.all("/items/:item", rateLimit({ ...site, limits: ["3/hour"] }), ok);
app.all("/loose", rateLimit({ ...site, limits: ["10/hour"] }), ok);
app.all(
  "/account",
  authenticate,
  rateLimit({ ...site, limits: [{ rule: "2/hour", key: (req) => req.user }] }),
  ok,
);
const createLimit = (rule) => rateLimit({ ...site, limits: [rule] });
app.all("/refund", createLimit("1/hour"), ok);
app.all("/twin/a", createLimit("2/hour"), ok);
app.all("/twin/b", createLimit("2/hour"), ok);
app.all("/guarded/account", authenticate, ok);
app.all("/inline", (req, res) =>
  rateLimit({ ...site, limits: ["2/hour"] })(req, res, () => ok(req, res)),
);
app.all("/stream", (req, res) => contract.stream(req, res, req.rateLimit).pipe(res));

(prefix ? express().use(prefix, app) : app).listen(port, HOST);
