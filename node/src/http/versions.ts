/** Rejects a framework that is older than the oldest supported version. */

import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { isAbsolute, join } from "node:path";
import { createTypeError } from "../errors.js";

/** `make proofs` tests exactly these. */
export const MIN_VERSIONS = { express: "4.18.0", fastify: "4.24.0", hono: "4.0.0", koa: "2.14.0" };

export type PackageName = keyof typeof MIN_VERSIONS;

const checkedImports = new Set<string>();

/** Throws if `version` of the package `name` is below the minimum. */
export function checkVersion(name: PackageName, version: string): void {
  const minimum = MIN_VERSIONS[name];
  if (version.localeCompare(minimum, "en", { numeric: true }) >= 0) return;
  throw createTypeError(
    "unsupported_version",
    `${name} ${version} is installed, and tidegate needs ${minimum} or later; upgrade ${name}`,
  );
}

/** Checks the package `name` that the module `importer` would load. A bundle has none to check. */
export function checkInstalledVersion(name: PackageName, importer: string): void {
  const key = `${name} ${importer}`;
  if (checkedImports.has(key)) return;
  const isFile = isAbsolute(importer) || importer.startsWith("file:");
  // A package's `exports` may hide its manifest from `require`.
  const manifest = createRequire(isFile ? importer : join(process.cwd(), "[eval]"))
    .resolve.paths(name)
    ?.map((directory) => join(directory, name, "package.json"))
    .find(existsSync);
  if (manifest) checkVersion(name, JSON.parse(readFileSync(manifest, "utf8")).version);
  checkedImports.add(key);
}
