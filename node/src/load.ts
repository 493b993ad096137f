/** Finds the native library for this platform. */

import { existsSync } from "node:fs";
import { join } from "node:path";

type Addon = typeof import("./addon.js");

const PLATFORM = `${process.platform}-${process.arch}`;

/** Linux has a package for each C library, and npm installs the one that fits. */
const PACKAGES = [`tidegate-${PLATFORM}`];
if (process.platform === "linux") PACKAGES.push(`tidegate-${PLATFORM}-musl`);

/** Loads the library that was built in or packed with this package, or else a platform's own. */
export function loadAddon(): Addon {
  // An ES module bundle has no `__dirname`.
  const directory = typeof __dirname === "string" ? __dirname : "";
  const packed = join(directory, "..", `tidegate.${PLATFORM}.node`);
  const { version } = require("../../package.json");
  const failures: string[] = [];
  for (const specifier of directory && existsSync(packed) ? [packed, ...PACKAGES] : PACKAGES) {
    try {
      const addon: Addon = require(specifier);
      if (addon.VERSION === version) return addon;
      failures.push(`${specifier} is version ${addon.VERSION}, not ${version}`);
    } catch (error) {
      failures.push(String((error as Error).message).split("\n")[0]);
    }
  }
  const message = [
    `tidegate has no native library that works on ${PLATFORM}.`,
    "In a bundle, mark `tidegate` as external, since a bundler leaves that library out",
    "(esbuild: --external:tidegate; webpack: externals; Next.js: serverExternalPackages).",
    `Otherwise install the package ${PACKAGES.join(" or ")} if there is one for version ${version},`,
    "or install Rust, run `npm pack` in a clone of tidegate on this platform,",
    "and install the tarball that it makes.",
  ].join(" ");
  const tried = failures.map((failure) => `\n  ${failure}`).join("");
  throw Object.assign(new Error(message + tried), { code: "unsupported_platform" });
}
