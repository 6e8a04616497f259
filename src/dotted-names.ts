import { isObject } from "./checks.js";

const deepest = 16;

function withField(options: unknown, path: readonly string[], value: unknown): unknown {
  const [name, ...rest] = path;
  if (name === undefined) return value;
  const fields = isObject(options) ? options : {};
  return { ...fields, [name]: withField(fields[name], rest, value) };
}

/** A copy of `options` with each setting made in turn. A name with dots, such as `lora.rank`, sets one field of an option. */
export function withSettings(options: object | undefined, settings: readonly (readonly [string, unknown])[]) {
  const apply = (earlier: unknown, [name, value]: (typeof settings)[number]) =>
    withField(earlier, name.split(".", deepest), value);
  return settings.reduce(apply, options ?? {}) as Record<string, unknown>;
}
