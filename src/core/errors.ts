/** What went wrong, for programs to act on. A code never changes its meaning. */
export type ErrorCode =
  | "INVALID_ARGUMENT"
  | "UNKNOWN_OPTION"
  | "NON_FINITE"
  | "INVALID_ENV"
  | "ENV_FAILED"
  | "UNSUPPORTED_MODEL"
  | "INVALID_MODEL"
  | "INVALID_DATA"
  | "REWARD_FAILED"
  | "SERVER_FAILED"
  | "NOT_FOUND"
  | "CONFLICT"
  | "ABORTED"
  | "BUSY"
  | "DISPOSED"
  | "OUT_OF_MEMORY"
  | "DEVICE_UNAVAILABLE"
  | "DEVICE_FAILED"
  | "ADDON_UNAVAILABLE"
  | "PACKAGE_UNAVAILABLE"
  | "CHECKPOINT_TRUNCATED"
  | "CHECKPOINT_CORRUPT"
  | "CHECKPOINT_FOREIGN"
  | "CHECKPOINT_TOO_NEW"
  | "IO_FAILED"
  | "INTERNAL";

/** whorl/env and whorl/infer each hold a copy of the class, and this marks the errors of every copy. */
const brand = Symbol.for("whorl.error");

/** Every error that whorl throws. With the code `ABORTED` its name is "AbortError", as in Node's own APIs. */
export class WhorlError extends Error {
  /** What went wrong. Unlike the message, it never changes between releases. */
  readonly code: ErrorCode;

  /** `options.cause` is the error that led to this one. */
  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = code === "ABORTED" ? "AbortError" : "WhorlError";
    this.code = code;
    Object.defineProperty(this, brand, {});
  }

  /** @internal */
  static override [Symbol.hasInstance](value: unknown): boolean {
    // biome-ignore-start lint/complexity/noThisInStatic: a subclass inherits this, and has only its own instances
    if (Object.getPrototypeOf(this) === Error) return brand in Object(value);
    return Function.prototype[Symbol.hasInstance].call(this, value);
    // biome-ignore-end lint/complexity/noThisInStatic: as above
  }
}

/** A short account of any value, for an error message. */
export function describe(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value.length > 80 ? `${value.slice(0, 80)}...` : value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  const named = `${/^[AEIO]/.test(kind) ? "an" : "a"} ${kind === "Object" || kind === "Array" ? kind.toLowerCase() : kind}`;
  return "length" in value && typeof value.length === "number" ? `${named} of length ${value.length}` : named;
}

export function refuse(
  name: string,
  expected: string,
  value: unknown,
  code: ErrorCode = "INVALID_ARGUMENT",
): WhorlError {
  return new WhorlError(code, `${name} must be ${expected}; got ${describe(value)}`);
}

export function messageOf(error: unknown): string {
  if (error instanceof Error) return error.message;
  return typeof error === "string" ? error : describe(error);
}

/** What `read` returns, or undefined if it throws. */
export function unlessFailing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export function ioFailure(action: string, path: string, cause: unknown): WhorlError {
  // Node words it "ENOENT: no such file or directory, open 'path'". Its path is worth repeating only if it is another.
  const [, code, meaning, other = path] = /^(E[A-Z]+): ([^,]+), \w+(?: '(.*)')?$/s.exec(messageOf(cause)) ?? [];
  const reason = code && other === path ? `${meaning} (${code})` : messageOf(cause);
  return new WhorlError("IO_FAILED", `Could not ${action} ${path}: ${reason}`, { cause });
}
