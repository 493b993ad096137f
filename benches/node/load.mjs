// The milliseconds that it takes to load one package.
import { createRequire } from "node:module";
import { finish, settings } from "./method.mjs";

const home = settings.name === "tidegate" ? "./" : "./peers/";
const require = createRequire(new URL(home, import.meta.url));
const start = performance.now();
require(settings.name);
finish(performance.now() - start);
