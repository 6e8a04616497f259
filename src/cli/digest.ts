import { createHash } from "node:crypto";

export function digestOf(...parts: unknown[]): string {
  const json = JSON.stringify(parts, (_, value) => (typeof value === "bigint" ? String(value) : value));
  return createHash("sha256").update(json).digest("hex");
}
