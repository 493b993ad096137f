/** The hooks that run a middleware's stages in Fastify, and send its denials. */

import type { FastifyReply, FastifyRequest } from "fastify";
import type { LimitSet } from "../http/limit-set.js";
import { toError } from "../http/middleware.js";
import { HookResponse } from "../http/on-denied.js";
import { RequestDecision, type RequestState } from "../http/request-state.js";
import { applyHeaders, DENIAL_CONTENT_TYPE, type Responder } from "../http/respond.js";
import { logFailure } from "../native.js";
import { findCorsHook, type Hook } from "./routing.js";

/** Runs for a denied request. Unless it calls `reply.send`, from a callback too, the default body is sent. */
export type OnDenied = (
  request: FastifyRequest,
  reply: FastifyReply,
  decision: RequestDecision,
) => unknown;

type Done = Parameters<Hook>[2];
export type Run = (request: FastifyRequest, state: RequestState) => Promise<void> | undefined;

const responder: Responder<FastifyReply> = {
  getHeaderSetter: (reply) => reply.header,
  removeHeader: (reply, name) => reply.removeHeader(name),
  getRawResponse: (reply) => reply.raw,
};

/** The headers that describe a response which a denial replaces. */
const REPLACED_HEADER = /^(content-(?!security)|(etag|last-modified|location|www-authenticate)$)/;

function sendDefaultBody(reply: FastifyReply, { body = "" }: RequestState): void {
  // A buffer is sent as it is, whatever the route's serializer.
  reply.header("Content-Type", DENIAL_CONTENT_TYPE).send(Buffer.from(body));
}

async function runOnDenied(
  reply: FastifyReply,
  state: RequestState,
  onDenied: OnDenied,
): Promise<void> {
  const response = new HookResponse(onDenied, 1);
  // `reply.sent` stays false while `onSend` hooks run, so the call itself is watched.
  const { send } = reply;
  reply.send = (...args) => {
    // Fastify discards a second response by itself.
    response.begin();
    return send.apply(reply, args);
  };
  const result = onDenied(reply.request, reply, state.decision);
  // Awaiting a reply waits until it is sent, which it may never be.
  if (result !== reply) await result;
  if (reply.sent) return;
  await response.finish(() => sendDefaultBody(reply, state));
}

function sendDenial(reply: FastifyReply, done: Done, state: RequestState, gateHook?: OnDenied) {
  const { request } = reply;
  const onDenied = (state.onDenied as OnDenied | undefined) ?? gateHook;
  function send(): void {
    reply.code(state.status);
    if (onDenied) runOnDenied(reply, state, onDenied).catch((error) => done(toError(error)));
    else sendDefaultBody(reply, state);
  }

  // The denial skips the hooks after this one, and without CORS headers a browser hides it.
  const lacksCors = request.headers.origin && !reply.hasHeader("access-control-allow-origin");
  const corsHook = lacksCors && request.method !== "OPTIONS" && findCorsHook(request);
  if (corsHook) corsHook(request, reply, send);
  else send();
}

/** A request hook that calls `run`, and then continues or denies. */
export function createHook(run: Run, onDenied?: OnDenied): Hook {
  function applyDecision(reply: FastifyReply, done: Done, state: RequestState): void {
    applyHeaders(responder, reply, state);
    if (state.body === undefined) done();
    else sendDenial(reply, done, state, onDenied);
  }

  return function rateLimit(request, reply, done) {
    const state = RequestDecision.getState(request.rateLimit);
    request.rateLimit = state.decision;
    // An earlier hook has responded without waiting for its reply, which a store call has delayed.
    if (state.isAnswered) return;
    let pending: Promise<void> | undefined;
    try {
      pending = run(request, state);
    } catch (error) {
      pending = Promise.reject(error);
    }
    if (!pending) return applyDecision(reply, done, state);
    pending.then(
      () => state.isDisconnected || applyDecision(reply, done, state),
      (error) => applyDecision(reply, () => done(toError(error)), state),
    );
  };
}

/**
 * An `onSend` hook that applies the limits which a response has preceded, such as a 401 or a 404,
 * and replaces the response if they deny.
 */
export function createResponseHook(
  limitSet: LimitSet<FastifyRequest>,
  isPreflight: (request: FastifyRequest) => boolean,
  onDenied?: OnDenied,
) {
  const reportFailure = (error: unknown) => logFailure("a response was not counted", error);

  return function rateLimit(
    request: FastifyRequest,
    reply: FastifyReply,
    payload: unknown,
    done: Done,
  ): void {
    const state = RequestDecision.getState(request.rateLimit);
    // Anyone can send a preflight's headers, so one that fails, as with a 401, counts.
    const isSuccess = reply.statusCode < 300 && !(payload instanceof Error);
    if (!limitSet.hasPendingStage(state) || (isSuccess && isPreflight(request))) {
      done();
      return;
    }
    request.rateLimit = state.decision;

    function finish(): void {
      Reflect.deleteProperty(reply, "sent");
      if (state.body === undefined) {
        applyHeaders(responder, reply, state);
        done();
        return;
      }
      Object(payload).destroy?.();
      for (const name of Object.keys(reply.getHeaders())) {
        if (REPLACED_HEADER.test(name)) reply.removeHeader(name);
      }
      applyHeaders(responder, reply, state);
      sendDenial(reply, done, state, onDenied);
    }

    let pending: Promise<void> | undefined;
    try {
      pending = limitSet.runAnswered(request, state);
    } catch (error) {
      reportFailure(error);
    }
    if (pending) {
      // Fastify would otherwise go on to the next hook of a request that has its response.
      Object.defineProperty(reply, "sent", { value: true, configurable: true });
      pending.catch(reportFailure).then(finish).catch(done);
    } else {
      finish();
    }
  };
}

/** Runs `hook` for one `reply` with no route. An `onSend` hook for those would slow every request. */
export function runBeforeSend(reply: FastifyReply, hook: ReturnType<typeof createResponseHook>) {
  const { send } = reply;
  reply.send = (payload) => {
    reply.send = send;
    hook(reply.request, reply, payload, (error) => void reply.send(error ?? payload));
    return reply;
  };
}
