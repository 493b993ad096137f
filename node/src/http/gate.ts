/**
 * A gate: the options and the store of one `rateLimit()` call.
 *
 * `rateLimit()` cannot know which app it is for, so each call opens a gate of its own, which checks
 * its options. Before its first decision the gate joins its app: if another gate of that app has
 * the same store, this one is rebuilt on it, and the two share named budgets from then on.
 */

import type { Handle, OpenGate } from "../addon.js";
import { createClockReader } from "../arguments.js";
import { context, native } from "../native.js";
import type { App } from "./app.js";
import type { Framework } from "./framework.js";
import type { LimitSet } from "./limit-set.js";
import { toGateConfig } from "./options.js";
import type { StageGate } from "./stage.js";
import type { GateOptions } from "./types.js";

export class Gate<Request> implements StageGate<Request> {
  /** The limit's name, if it was given where the application's would stand. */
  nameBesideRule: string | undefined;
  readonly clock: (() => number) | undefined;
  readonly exemptsAny: boolean;
  /** The application's name and the store. */
  readonly application: [name: string | undefined, store: string | undefined];
  /** Those that have a scope, but have not yet been added to the native gate under it. */
  readonly unregisteredSets = new Set<LimitSet<Request>>();
  /** Those that were added before the gate joined an app; `undefined` from then on. */
  #initialSets: LimitSet<Request>[] | undefined = [];
  #open: OpenGate | undefined;

  constructor(
    readonly framework: Framework<Request>,
    readonly options: GateOptions<unknown>,
  ) {
    this.clock = createClockReader(options.clock);
    this.exemptsAny = options.exemptAddresses !== undefined || options.enabled === false;
    this.application = [options.name, options.store ?? process.env.TIDEGATE_STORE];
  }

  /** The native gate. A declaration that is repeated for each request never opens its own. */
  get open(): OpenGate {
    this.#open ??= native.openGate(context, toGateConfig(this.options));
    return this.#open;
  }

  /** The handle for the gate's methods, which cover all its limits whose scope is known. */
  getAdminHandle(): Handle<"Gate"> {
    for (const limitSet of this.unregisteredSets) limitSet.registerInScope();
    return this.open.handle;
  }

  addLimitSet(limitSet: LimitSet<Request>): void {
    this.#initialSets?.push(limitSet);
  }

  /** Joins `app`. A gate that serves two apps joins the first. */
  join(app: App | undefined): void {
    const limitSets = this.#initialSets;
    if (app && limitSets) {
      this.#share(app, limitSets);
      const name = this.nameBesideRule ?? this.options.name;
      if (name) app.recordName(name, this.nameBesideRule ? `${limitSets[0].limits[0].rule}` : "");
    }
    this.#initialSets = undefined;
  }

  /** Joins `app` as the same native gate that earlier requests declared with these options. */
  joinRepeated(app: App): void {
    if (!this.#initialSets) return;
    const key = JSON.stringify(toGateConfig(this.options));
    const known = app.repeatedGates.get(key);
    if (known) {
      [this.#open, this.#initialSets] = [known, undefined];
    } else {
      this.join(app);
      app.repeatedGates.set(key, this.open);
    }
  }

  #share(app: App, limitSets: LimitSet<Request>[]): void {
    const { timeoutMs, maxKeys, maxMemory } = this.options;
    const names = limitSets.flatMap(({ limits }) => limits.flatMap(({ name }) => name ?? []));
    // Redis joins equal names by itself. Elsewhere a name counts for more than the other options.
    const byName = this.open.isRemote ? [] : names.map((name) => [this.application, name]);
    const keys = [...byName, [this.application, timeoutMs, maxKeys, maxMemory]].map((key) =>
      JSON.stringify(key),
    );
    const sibling = keys.map((key) => app.gates.get(key)).find((handle) => handle !== undefined);
    if (sibling) {
      this.#open = native.openGate(context, toGateConfig(this.options), sibling);
      for (const limitSet of limitSets) if (limitSet.hasNames) limitSet.registerProvisionally();
    }
    for (const key of keys) if (!app.gates.has(key)) app.gates.set(key, this.open.handle);
  }
}
