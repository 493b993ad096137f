/** The limits of one middleware, and the scope under which those with no name are stored. */

import { type LimitConfig, type OpenStage, type ScopeConfig, ScopeKind } from "../addon.js";
import { createError } from "../errors.js";
import { native } from "../native.js";
import { App, type FoundScope } from "./app.js";
import { type CallSite, Declaration, isRepeatedCallSite } from "./declaration.js";
import { APP_SCOPE, isMount } from "./framework.js";
import type { Gate } from "./gate.js";
import { toLimitConfig } from "./options.js";
import type { RequestState } from "./request-state.js";
import { Stage } from "./stage.js";
import type { Limit } from "./types.js";

/** The scope of a middleware whose route is unknown or does not identify it. */
const UNROUTED_SCOPE = "middleware";
/** Leaves space for the rest of a stored name. */
const MAX_SCOPE_LENGTH = 1000;

function shortenScope(name: string): string {
  if (name.length <= MAX_SCOPE_LENGTH) return name;
  return `${name.slice(0, MAX_SCOPE_LENGTH - 32)}${native.getKeyId(name)}`;
}

export class LimitSet<Request> {
  early: Stage<Request> | undefined;
  late: Stage<Request> | undefined;
  /** The function that the framework calls. */
  middleware: object = this;
  readonly declaration: Declaration;
  readonly hasNames: boolean;
  readonly #configs: LimitConfig[];
  #found: [app: App, scope: FoundScope<Request>] | undefined;
  #isRegistered = false;
  /** The scope that every request must show, if other processes derive the stored name from theirs. */
  #requiredScope: string | undefined;
  #needsPreparation = true;

  constructor(
    readonly gate: Gate<Request>,
    callSite: CallSite,
    readonly limits: Limit<Request, never>[],
  ) {
    this.#configs = limits.map(toLimitConfig);
    this.hasNames = limits.some(({ name }) => name !== undefined);
    if (!isRepeatedCallSite(callSite)) this.registerProvisionally();
    this.declaration = new Declaration(callSite, gate.application, this.#configs);
    gate.addLimitSet(this);
  }

  /** Runs both stages. The result is a promise if that takes waiting. */
  run(request: Request, state: RequestState): Promise<void> | undefined {
    const pending = this.runEarly(request, state);
    if (!this.late) return pending;
    if (pending) return pending.then(() => this.runLate(request, state));
    return this.runLate(request, state);
  }

  runEarly(request: Request, state: RequestState): Promise<void> | undefined {
    if (this.#needsPreparation) this.#prepare(request);
    return this.early?.run(request, state);
  }

  runLate(request: Request, state: RequestState): Promise<void> | undefined {
    if (state.body !== undefined || state.isDisconnected) return undefined;
    return this.late?.run(request, state);
  }

  /** Whether the request is admitted so far, and has not reached this middleware's last stage. */
  hasPendingStage(state: RequestState): boolean {
    const stage = this.late ?? this.early;
    return state.body === undefined && stage !== undefined && !state.hasEntered(stage);
  }

  /** Runs the stages that a response has preceded, leaving out limits with a `key` callback. */
  runAnswered(request: Request, state: RequestState): Promise<void> | undefined {
    state.isAnswered = true;
    return this.early && state.hasEntered(this.early)
      ? this.runLate(request, state)
      : this.run(request, state);
  }

  /** Validates the limits, and makes the named ones known to the gate's methods. */
  registerProvisionally(): void {
    this.#createStages({ name: UNROUTED_SCOPE, kind: ScopeKind.Provisional, isAppWide: false });
  }

  /** Records where a search of `app` found the middleware. Registration waits until it is needed. */
  setScope(app: App, scope: FoundScope<Request>): void {
    if (this.#found || this.#isRegistered) return;
    this.#found = [app, scope];
    if (!scope.resolveName) this.gate.unregisteredSets.add(this);
    if (!this.hasNames) return;
    try {
      this.gate.join(app);
    } catch {
      // It throws again at its own first request, which is the one that should fail.
    }
  }

  /** Registers the limits in the scope that a search found, together with their neighbours. */
  registerInScope(request?: Request): void {
    for (const neighbour of this.#found?.[1].neighbours ?? []) {
      try {
        neighbour.#registerFound(request);
      } catch (error) {
        if (neighbour === this) throw error;
      }
    }
  }

  #registerFound(request: Request | undefined): void {
    if (!this.#found || this.#isRegistered) return;
    const [app, { name, kind, resolveName }] = this.#found;
    if (resolveName && !request) return;
    this.gate.join(app);
    const resolved = resolveName && request ? resolveName(request) : name;
    this.#register({ name: resolved, kind, isAppWide: isMount(name) });
    this.gate.unregisteredSets.delete(this);
  }

  #prepare(request: Request): void {
    if (this.#requiredScope !== undefined) {
      this.#checkScope(request);
    } else if (!this.#isRegistered) {
      const identity = this.gate.framework.getApp(request);
      if (identity && !this.#found) this.#search(identity, request);
      if (this.#found) this.registerInScope(request);
      else this.#registerAtPosition(identity, request);
    }
    this.#needsPreparation = this.#requiredScope !== undefined;
  }

  #search(identity: object, request: Request): void {
    const { framework } = this.gate;
    const { callSite, sequenceNumber } = this.declaration;
    const app = App.get(identity);
    for (const root of framework.listEnteredApps?.(request) ?? [identity]) {
      const needsSearch = app.needsSearch(root, isRepeatedCallSite(callSite) ? 0 : sequenceNumber);
      if (framework.search && needsSearch) app.assignScopes(root, framework.search(root));
    }
  }

  /** Registers a middleware that no search finds: it is wrapped, in Hono, or made by a request. */
  #registerAtPosition(identity: object | undefined, request: Request): void {
    const { gate, declaration } = this;
    const { scope, isMounted, owner } = gate.framework.getPosition(request, this.middleware);
    const isAppWide = scope === undefined || isMount(scope);
    const ownerIdentity = identity ?? owner;
    const app = ownerIdentity && App.get(ownerIdentity);
    if (app && !isMounted && declaration.isMadeByRequest(app.initialCount)) {
      declaration.markRepeated();
      gate.joinRepeated(app);
      // Calls of one helper with different callbacks are different declarations.
      const callbacks = this.limits.map(({ skip, rule, key, cost }) =>
        [skip, rule, key, cost].filter((option) => typeof option === "function"),
      );
      const callSite = `${declaration.callSite.id} ${callbacks}`;
      const name = scope ?? UNROUTED_SCOPE;
      this.#register({ name, kind: ScopeKind.Repeated, callSite, isAppWide });
      return;
    }
    gate.join(identity && app);
    // The middleware may be on other routes too, so its route is used only where it is needed.
    const needsScope = scope !== undefined && (scope === APP_SCOPE || !declaration.isUnique());
    const name = needsScope ? scope : UNROUTED_SCOPE;
    this.#register({ name, kind: ScopeKind.Partial, isAppWide });
    if (needsScope && scope !== APP_SCOPE && native.isGateShared(gate.open.handle)) {
      this.#requiredScope = scope;
    }
  }

  #checkScope(request: Request): void {
    const { scope } = this.gate.framework.getPosition(request, this.middleware);
    if (scope === this.#requiredScope) return;
    const scopes = [this.#requiredScope, scope ?? APP_SCOPE].map((name) => JSON.stringify(name));
    const cause = `a limit with no name is on both ${scopes.join(" and ")}, and another has the same options`;
    const effect = "the processes that share the store cannot tell them apart";
    throw createError(false, "invalid_option", `${cause}, so ${effect}; give it a name`);
  }

  #register(scope: ScopeConfig): void {
    this.#createStages({ ...scope, name: shortenScope(scope.name) });
    this.#isRegistered = true;
  }

  #createStages(scope: ScopeConfig): void {
    const { gate, limits } = this;
    const { early, late } = native.createStages(gate.open.handle, scope, this.#configs);
    const createStage = (open: OpenStage | undefined) => open && new Stage(gate, open, limits);
    this.early = createStage(early);
    this.late = createStage(late);
  }
}
