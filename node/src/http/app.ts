/** What the middleware of one app share, and the search that gives each of them its scope. */

import { type Handle, type OpenGate, ScopeKind } from "../addon.js";
import { log } from "../native.js";
import { addCounts, countDeclarationsBeforeApp, getDeclarationCount } from "./declaration.js";
import { isMount, type Placement, type Search } from "./framework.js";
import type { LimitSet } from "./limit-set.js";

/** Where a search found a middleware. */
export interface FoundScope<Request> {
  name: string;
  kind: ScopeKind;
  resolveName: ((request: Request) => string) | undefined;
  /** All the middleware in this scope, whose stored names depend on each other. */
  neighbours: LimitSet<Request>[];
}

const limitSetsByMiddleware = new WeakMap<object, unknown>();

/** Lets a search recognise `middleware`. */
export function bindMiddleware<Request>(middleware: object, limitSet: LimitSet<Request>): void {
  limitSetsByMiddleware.set(middleware, limitSet);
}

/** Mounts first, and then by text, so that the order of the app's routes does not matter. */
function precedes({ scope }: { scope: string }, other: { scope: string }): boolean {
  return isMount(scope) === isMount(other.scope) ? scope < other.scope : isMount(scope);
}

/** The placement that identifies each middleware: one that is in several has one budget. */
function choosePlacements<Request>(placements: Placement<Request>[]) {
  const chosen = new Map<LimitSet<Request>, Placement<Request>>();
  for (const placement of placements) {
    const limitSet = limitSetsByMiddleware.get(placement.handler as object) as LimitSet<Request>;
    if (!limitSet) continue;
    const other = chosen.get(limitSet);
    const first = other && !precedes(placement, other) ? other : placement;
    // Workers could resolve different placements, depending on their first request.
    chosen.set(limitSet, other ? { ...first, resolveScope: undefined } : first);
  }
  return chosen;
}

const apps = new WeakMap<object, App>();

export class App {
  /** A gate for each store, and for each name of a limit. */
  readonly gates = new Map<string, Handle<"Gate">>();
  /** The gates of middleware that are declared for each request, by their options. */
  readonly repeatedGates = new Map<string, OpenGate>();
  /** The number of declarations that precede its first request. */
  readonly initialCount = countDeclarationsBeforeApp();
  /** For the app and each nested one, the number of declarations that precede its last search. */
  readonly #searchedCounts = new WeakMap<object, number>();
  /** The rule that each `name` first stood beside, or `""` for `limits`; `null` once reported. */
  readonly #ruleByName = new Map<string, string | null>();

  /** The app that `identity` stands for. */
  static get(identity: object): App {
    const app = apps.get(identity) ?? new App();
    apps.set(identity, app);
    return app;
  }

  /** Whether a search of `root` could find the declaration with this `sequenceNumber` anew. */
  needsSearch(root: object, sequenceNumber: number): boolean {
    return (this.#searchedCounts.get(root) ?? -1) < sequenceNumber;
  }

  /** Gives its scope to each middleware in the search of `root`, and returns those. */
  assignScopes<Request>(root: object, search: Search<Request>): LimitSet<Request>[] {
    this.#searchedCounts.set(root, getDeclarationCount());
    const chosen = choosePlacements(search.placements);
    const foundCounts = new Map<string, number>();
    for (const { declaration } of chosen.keys()) addCounts(foundCounts, declaration.descriptions);
    const neighboursByScope = new Map<string, LimitSet<Request>[]>();
    for (const [limitSet, { scope, isPartial, resolveScope }] of chosen) {
      // A second app could have the same scope, and workers would differ in which they see first.
      const mayHaveTwin =
        !search.hasHiddenHandlers && limitSet.declaration.hasPeersOutside(foundCounts);
      const neighbours = isPartial ? [] : (neighboursByScope.get(scope) ?? []);
      if (!isPartial) neighboursByScope.set(scope, neighbours);
      neighbours.push(limitSet);
      const kind = isPartial || mayHaveTwin ? ScopeKind.Partial : ScopeKind.Complete;
      limitSet.setScope(this, { name: scope, kind, resolveName: resolveScope, neighbours });
    }
    return [...chosen.keys()];
  }

  /** One name beside `limits` and a rule, or beside two rules, is likely meant as the application's. */
  recordName(name: string, rule: string): void {
    const rules = this.#ruleByName;
    if (!rules.has(name)) rules.set(name, rule);
    if (rules.get(name) === rule || rules.get(name) === null) return;
    rules.set(name, null);
    const cause = "beside rule names a limit, and all the limits of one name share a budget";
    const fix = "for the application's name, write { name, limits: [rule] }";
    log("warn", `the name ${JSON.stringify(name)} ${cause}; ${fix}`);
  }
}
