/** Metrics and key digests. */

import { convertKey } from "./keys.js";
import { native } from "./native.js";
import type { Key } from "./types.js";

/** The counters of every limit in this process, as Prometheus text. Keys are never labels. */
export function metrics(): string {
  return native.renderMetrics();
}

/** The digest by which logs show a key: the first 128 bits of its SHA-256, in hex. */
export function keyId(key: Key): string {
  return native.getKeyId(convertKey(key));
}
