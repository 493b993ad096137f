// Usage: node scripts/pack-platform.mjs PLATFORM LIBRARY DESTINATION
// Packs the two npm packages that a registry would serve to one platform: one that holds only
// LIBRARY, and the main one, which holds no library and lets npm choose among the platforms'.

import { execSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const PLATFORMS = [
  "linux-x64",
  "linux-arm64",
  "linux-x64-musl",
  "linux-arm64-musl",
  "darwin-x64",
  "darwin-arm64",
  "win32-x64",
];

const [platform, library, destination] = process.argv.slice(2);
if (!PLATFORMS.includes(platform)) {
  throw new Error(`unknown platform "${platform}"; write one of ${PLATFORMS.join(", ")}`);
}

/** `files` maps each path in the package to where it is now. */
function pack(manifest, files) {
  const directory = mkdtempSync(join(tmpdir(), "tidegate-"));
  const licences = { "LICENSE-MIT": "LICENSE-MIT", "LICENSE-APACHE": "LICENSE-APACHE" };
  for (const [path, source] of Object.entries({ ...files, ...licences })) {
    cpSync(source, join(directory, path), { recursive: true });
  }
  writeFileSync(join(directory, "package.json"), JSON.stringify(manifest, null, 2));
  const env = { ...process.env, npm_config_pack_destination: resolve(destination) };
  execSync("npm pack --silent", { cwd: directory, env, stdio: "inherit" });
  rmSync(directory, { recursive: true });
}

const { scripts, devDependencies, ...main } = JSON.parse(readFileSync("package.json", "utf8"));
const { version, license } = main;
const optionalDependencies = Object.fromEntries(
  PLATFORMS.map((name) => [`tidegate-${name}`, version]),
);
pack({ ...main, optionalDependencies }, { "node/dist": "node/dist", "README.md": "README.md" });

const [os, cpu, libc = "glibc"] = platform.split("-");
pack(
  {
    name: `tidegate-${platform}`,
    description: `The native library of tidegate for ${platform}`,
    version,
    license,
    main: "tidegate.node",
    os: [os],
    cpu: [cpu],
    libc: os === "linux" ? [libc] : undefined,
  },
  { "tidegate.node": library },
);
