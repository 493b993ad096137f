/** Applies a request's decision to a framework's response. */

import { native } from "../native.js";
import { HEADER_NAMES, type RequestState, type SetHeader } from "./request-state.js";

const DENIAL_HEADERS = native.getDenialHeaders();

/** How to change a framework's `Response`. */
export interface Responder<Response> {
  /** Looked up once, since each property access on an Express response is slow. */
  getHeaderSetter(response: Response): SetHeader<Response>;
  removeHeader(response: Response, name: string): void;
  /** Node's own response, whose `finish` event comes only if the client did not abort. */
  getRawResponse(response: Response): { once(event: "finish", listener: () => void): unknown };
}

/** Sets the headers, and schedules `countWhen` for when the response has finished. */
export function applyHeaders<Response>(
  responder: Responder<Response>,
  response: Response,
  state: RequestState,
): void {
  if (state.body !== undefined) prepareDenial(responder, response);
  state.setHeaders(response, responder.getHeaderSetter(response));
  const applyConditions = state.takeConditions();
  if (applyConditions)
    responder.getRawResponse(response).once("finish", () => applyConditions(response));
}

/** What access logs show for a client that disconnected in a queue, as nginx's do. */
export const DISCONNECTED_STATUS = 499;

/** The type of a denial's default body. A response from `onDenied` has its own. */
export const DENIAL_CONTENT_TYPE = new Map(DENIAL_HEADERS).get("Content-Type") as string;

/** Sets the headers of every denial, and drops an earlier stage's, which a 503 must not show. */
export function prepareDenial<Response>(
  { getHeaderSetter, removeHeader }: Omit<Responder<Response>, "getRawResponse">,
  response: Response,
): void {
  for (const name of HEADER_NAMES) removeHeader(response, name);
  for (const [name, value] of DENIAL_HEADERS) {
    if (name !== "Content-Type") getHeaderSetter(response).call(response, name, value);
  }
}
