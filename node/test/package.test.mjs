// The package as a user gets it.
import assert from "node:assert/strict";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { ROOT, run } from "./support/run.mjs";

const PLATFORM = `${process.platform}-${process.arch}`;
const BINARY = `node/tidegate.${PLATFORM}.node`;
const USE = `for (const name of ["express", "fastify", "koa", "hono"]) require("tidegate/" + name);
  new (require("tidegate").Limiter)("5/s").hit("key").remaining`;

const scratch = fs.mkdtempSync(join(tmpdir(), "tidegate-"));
after(() => fs.rmSync(scratch, { recursive: true }));

/** An app that has the package's JavaScript, and no binary. */
function appWithoutBinary() {
  const app = fs.mkdtempSync(join(scratch, "app-"));
  for (const part of ["package.json", "node/dist"]) {
    fs.cpSync(join(ROOT, part), join(app, "node_modules/tidegate", part), { recursive: true });
  }
  return app;
}

const use = async (cwd) => (await run(process.execPath, ["--print", USE], { cwd })).stdout.trim();

test("a platform's own package is found, and no framework is needed", async () => {
  const app = appWithoutBinary();
  const own = join(app, "node_modules", `tidegate-${PLATFORM}`);
  fs.cpSync(join(ROOT, BINARY), join(own, "tidegate.node"));
  fs.writeFileSync(join(own, "package.json"), '{ "main": "tidegate.node" }');
  assert.equal(await use(app), "4");
});

test("without a binary that loads, the error says what to do", async () => {
  const app = appWithoutBinary();
  const advice = new RegExp(`no native library that works on ${PLATFORM}.*as external.*npm pack`);
  await assert.rejects(use(app), { stderr: advice });
  fs.writeFileSync(join(app, "node_modules/tidegate", BINARY), "built for another system");
  await assert.rejects(use(app), { stderr: advice });
});

test("a framework older than the minimum is an error at start-up", async () => {
  const app = appWithoutBinary();
  fs.cpSync(join(ROOT, BINARY), join(app, "node_modules/tidegate", BINARY));
  const versions = { express: "4.17.3", fastify: "4.9.2", koa: "2.13.4", hono: "3.12.0" };
  for (const [name, version] of Object.entries(versions)) {
    fs.mkdirSync(join(app, "node_modules", name));
    fs.writeFileSync(join(app, "node_modules", name, "package.json"), JSON.stringify({ version }));
  }
  const source = `for (const name of ${JSON.stringify(Object.keys(versions))}) {
    try { require("tidegate/" + name).rateLimit("5/s"); } catch (error) { console.log(error.code, error.message); }
  }`;
  const { stdout } = await run(process.execPath, ["--eval", source], { cwd: app });
  for (const [name, version] of Object.entries(versions)) {
    assert.ok(stdout.includes(`unsupported_version ${name} ${version} is installed`), stdout);
  }
});

test("the ErrorCode type has each of the core's codes", () => {
  const read = (path) => fs.readFileSync(join(ROOT, path), "utf8");
  const [variants] = read("crates/tidegate/src/error.rs").match(/enum ErrorCode \{.*?\n\}/s);
  const toCode = (variant) => variant.replace(/\B[A-Z]/g, "_$&").toLowerCase();
  const codes = variants.match(/(?<=^ {4})\w+(?=,)/gm).map(toCode);
  const missing = codes.filter((code) => !read("node/src/errors.ts").includes(`| "${code}"`));
  assert.deepEqual(missing, ["no_connect_info"]);
});

test("the types fit import, require and each framework, and refuse mistakes", async () => {
  const checked = await run("npx", ["--no", "--", "tsc", "-p", "node/test/types"]).catch(
    (error) => error,
  );
  assert.deepEqual([checked.stdout, checked.code], ["", undefined]);
});
