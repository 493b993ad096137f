// npm's `prepare` step: builds the package for `npm pack` and for an install from a git URL.
// TIDEGATE_PROFILE=dev builds without optimising. CARGO_BUILD_TARGET must be unset or this host.
import { execFileSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { fileURLToPath } from "node:url";

const root = dirname(dirname(fileURLToPath(import.meta.url)));
const { INIT_CWD = root, TIDEGATE_PROFILE = "release", npm_command: command } = process.env;

function buildLibrary() {
  const options = ["--locked", "--package=tidegate-node", `--profile=${TIDEGATE_PROFILE}`];
  const output = execFileSync(
    "cargo",
    ["build", ...options, "--message-format=json-render-diagnostics"],
    { cwd: root, stdio: ["ignore", "pipe", "inherit"], encoding: "utf8", maxBuffer: 2 ** 28 },
  );
  const messages = output
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const artifact = messages.findLast(({ target }) => target?.kind.includes("cdylib"));
  return artifact.filenames.find((file) => /\.(so|dylib|dll)$/.test(file));
}

function build() {
  const addon = join(root, "node", `tidegate.${process.platform}-${process.arch}.node`);
  const library = buildLibrary();
  // A new file, since a running process may have the old one mapped.
  rmSync(addon, { force: true });
  copyFileSync(library, addon);
  execFileSync(process.execPath, [join(root, "node", "declare.mjs"), library], {
    stdio: "inherit",
  });
  const npm = [process.env.npm_execpath, "run", "--silent", "build"];
  execFileSync(process.execPath, npm, { cwd: root, stdio: ["ignore", 2, 2] });
}

// npm also runs this after installing the checkout's own tools, when nothing needs building yet.
const installsTools =
  !["pack", "publish"].includes(command) && (INIT_CWD + sep).startsWith(root + sep);

try {
  if (!installsTools) build();
} catch (error) {
  if (error.code !== "ENOENT" || error.path !== "cargo") throw error;
  console.error("Building tidegate needs Rust: install it with rustup, or use a packed tarball.");
  process.exitCode = 1;
}
