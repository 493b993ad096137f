/** Reads a request for a group of limits, and has the core decide them in one call. */

import { type OpenStage, RefundCause, RequestSlot } from "../addon.js";
import { awaitTask, entryPoints, native, values as sharedValues } from "../native.js";
import { startTimer, type Trigger, waitForFirst } from "../timers.js";
import {
  bindCallback,
  type Callback,
  invokeCallbacks,
  type LimitInput,
  tolerateFailure,
} from "./callbacks.js";
import type { Framework, RequestHeaders } from "./framework.js";
import { type EnteredStage, type RequestState, readTail } from "./request-state.js";
import type { Limit } from "./types.js";

// Local constants, unlike imports, let the compiler reach these directly.
const values = sharedValues;
const { checkStage, setInput } = entryPoints;

/** What a stage needs from its gate. */
export type StageGate<Request> = EnteredStage["gate"] & {
  readonly framework: Framework<Request>;
  /** Whether some requests are outside all its limits. */
  readonly exemptsAny: boolean;
};

/** The parts of a request that a stage's limits need. */
interface RequestFields {
  headers: RequestHeaders;
  method: string | undefined;
  path: string | undefined;
  mount: string | undefined;
  address: string | undefined;
  forwardedFor: string | undefined;
  route: string | undefined;
  trustsEveryone: boolean;
  hasOtherForwarding: boolean;
}

function joinHeader(value: string | string[] | undefined): string | undefined {
  return Array.isArray(value) ? value.join(", ") : value;
}

export class Stage<Request> implements EnteredStage {
  readonly id: number;
  readonly gate: StageGate<Request>;
  /** In the core's order. */
  readonly limits: Limit<Request, never>[];
  readonly hasConditions: boolean;
  readonly #open: OpenStage;
  readonly #callbacks: Callback<Request>[];
  /** The limits that count by a header or have a callback. */
  readonly #inputLimits: { limitIndex: number; header: string | undefined }[];
  readonly #matchesAll: boolean;

  constructor(gate: StageGate<Request>, open: OpenStage, declared: Limit<Request, never>[]) {
    this.id = open.id;
    this.gate = gate;
    this.limits = open.limits.map(({ declarationIndex }) => declared[declarationIndex]);
    this.hasConditions = this.limits.some(({ countWhen }) => countWhen);
    this.#open = open;
    this.#callbacks = open.callbacks.map((callback) => bindCallback(callback, this.limits));
    const withCallbacks = new Set(open.callbacks.map(({ limitIndex }) => limitIndex));
    this.#inputLimits = open.limits
      .map(({ header }, limitIndex) => ({ limitIndex, header }))
      .filter(({ header, limitIndex }) => header || withCallbacks.has(limitIndex));
    this.#matchesAll = !open.needsMethod && !open.needsPath && !gate.exemptsAny;
  }

  /** Decides on `request`. Returns a promise if it waits for a callback, the store or a queue. */
  run(request: Request, state: RequestState): Promise<void> | undefined {
    const isRepeated = state.enterStage(this);
    const fields = this.#readFields(request);
    if (this.#callbacks.length === 0) return this.#check(request, fields, state, undefined);
    const skip = isRepeated || state.isAnswered || !this.#matchesAll;
    const inputs = this.limits.map(
      (): LimitInput => ({ skip, rule: undefined, key: undefined, cost: undefined }),
    );
    if (skip) {
      values[RequestSlot.IsAnswered] = state.isAnswered ? 1 : 0;
      this.#callNative(native.selectLimits, fields, state);
      for (const limitIndex of readTail()) inputs[limitIndex].skip = false;
    }
    const callbacks = state.isAnswered ? this.#callbacks.map(tolerateFailure) : this.#callbacks;
    const pending = invokeCallbacks(callbacks, request, inputs);
    if (pending) return pending.then(() => this.#check(request, fields, state, inputs));
    return this.#check(request, fields, state, inputs);
  }

  #readFields(request: Request): RequestFields {
    const { framework, open } = this.gate;
    const { needsMethod, needsPath, needsRoute, needsOrigin } = this.#open;
    const headers = framework.getHeaders(request);
    const fields: RequestFields = {
      headers,
      method: needsMethod ? framework.getMethod(request) : undefined,
      path: needsPath ? framework.getPath(request) : undefined,
      mount: needsPath ? framework.getMount(request) : undefined,
      address: undefined,
      forwardedFor: undefined,
      route: needsRoute ? framework.findRoute(request) : undefined,
      trustsEveryone: false,
      hasOtherForwarding: false,
    };
    if (!needsOrigin) return fields;
    fields.address = open.trustsProxies
      ? framework.getSocket(request)?.remoteAddress
      : framework.getClientAddress(request);
    fields.forwardedFor = joinHeader(headers["x-forwarded-for"]);
    if (fields.forwardedFor) {
      fields.trustsEveryone = !open.trustsProxies && framework.trustsEveryone(request);
    } else if (headers.forwarded ?? headers["x-real-ip"]) {
      fields.hasOtherForwarding = fields.address === framework.getSocket(request)?.remoteAddress;
    }
    return fields;
  }

  #callNative(call: typeof checkStage, fields: RequestFields, state: RequestState): void {
    const { address, forwardedFor, method, path, mount } = fields;
    values[RequestSlot.TrustsEveryone] = fields.trustsEveryone ? 1 : 0;
    values[RequestSlot.HasOtherForwarding] = fields.hasOtherForwarding ? 1 : 0;
    const stage = this.#open.handle;
    const { clientAddressHeader } = this.gate.open;
    if (clientAddressHeader || this.#open.needsRoute) {
      const clientHeader = clientAddressHeader && joinHeader(fields.headers[clientAddressHeader]);
      native.setOptionalFields(stage, fields.route, clientHeader);
    }
    const handle = state.toArgument();
    // Even an argument that is `undefined` takes time to read.
    if ((forwardedFor ?? handle ?? method ?? path ?? mount) === undefined) call(stage, address);
    else call(stage, address, forwardedFor, handle, method, path, mount);
  }

  #check(
    request: Request,
    fields: RequestFields,
    state: RequestState,
    inputs: LimitInput[] | undefined,
  ): Promise<void> | undefined {
    const { open, clock } = this.gate;
    const now = clock?.();
    values[RequestSlot.IsAnswered] = state.isAnswered ? 1 : 0;
    // An iterator is not optimised away here, and would cost 2% of the middleware.
    for (let index = 0; index < this.#inputLimits.length; index++) {
      const { limitIndex, header } = this.#inputLimits[index];
      const input = inputs?.[limitIndex];
      const key = header ? joinHeader(fields.headers[header]) : input?.key;
      setInput(this.#open.handle, limitIndex, input?.skip ?? false, key, input?.rule, input?.cost);
    }
    values[RequestSlot.HasNow] = now === undefined ? 0 : 1;
    values[RequestSlot.Now] = now ?? 0;
    this.#callNative(checkStage, fields, state);
    if (!open.isRemote) return this.#readResult(request, state);
    return Promise.resolve(awaitTask(() => this.#readResult(request, state)));
  }

  #readResult(request: Request, state: RequestState): Promise<void> | undefined {
    const delayMs = values[RequestSlot.StageDelayMs];
    state.readResult(this, this.gate.framework.lowercasesHeaders);
    if (state.body !== undefined) return state.refund(RefundCause.Denied);
    return delayMs === 0 ? undefined : this.#waitInQueue(request, state, delayMs);
  }

  async #waitInQueue(request: Request, state: RequestState, delayMs: number): Promise<void> {
    const socket = this.gate.framework.getSocket(request);
    const onClose: Trigger = (done) => {
      socket?.once("close", done);
      return () => socket?.off("close", done);
    };
    if (!socket?.destroyed) await waitForFirst(onClose, (done) => startTimer(delayMs, done));
    if (!socket?.destroyed) return;
    state.isDisconnected = true;
    await state.refund(RefundCause.Disconnected);
  }
}
