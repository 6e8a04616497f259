import { checkOptions, defined, isObject, object, oneOf, optional, satisfying } from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { type Catalog, resolveNames } from "./catalog.js";
import type { Field } from "./kinds/kind.js";
import { fieldsOf, type JobSpec, kindNames, kindOf } from "./kinds/table.js";

const mostSpecBytes = 65_536;
/** A tool's JSON Schema begins 6 levels down, and each object within it takes 2 more. */
const deepestSpec = 32;

/** A copy of plain JSON data without its undefined fields, so that it is the same once it has been stored. */
function plainCopy(value: unknown, name: string, budget: { values: number }, depth = 0): unknown {
  if (--budget.values < 0) throw tooLong();
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  if (Number.isFinite(value)) return (value as number) + 0; // JSON has no -0
  if (depth >= deepestSpec) throw refuse(name, `nested at most ${deepestSpec} deep`, value);
  if (Array.isArray(value))
    return Array.from(value, (entry, index) => plainCopy(entry, `${name}[${index}]`, budget, depth + 1));
  if (!isObject(value) || ![Object.prototype, null].includes(Object.getPrototypeOf(value)))
    throw refuse(name, "a finite number, a string, a boolean, null, or an array or plain object of those", value);
  const given = Object.entries(value).filter(([, field]) => field !== undefined);
  return Object.fromEntries(
    given.map(([key, field]) => [key, plainCopy(field, depth > 0 ? `${name}.${key}` : key, budget, depth + 1)]),
  );
}

const tooLong = () => new WhorlError("INVALID_ARGUMENT", `spec must take at most ${mostSpecBytes} bytes as JSON`);

const kind = oneOf(kindNames);
const text = satisfying<string>("a string that is not empty", (value) => typeof value === "string" && value !== "");
const options = (value: unknown = {}, name: string) =>
  Object.keys(object(value, name)).length > 0 ? value : undefined;

const checkOf = (field: Field) => (field.type === "object" ? options : field.optional ? optional(text) : text);

/** The spec in the one form that is stored and compared, with no unset field. Names and options are not yet checked. */
export function plainSpec(spec: unknown): JobSpec {
  const copy = object(plainCopy(spec, "spec", { values: mostSpecBytes }), "spec");
  if (Buffer.byteLength(JSON.stringify(copy)) > mostSpecBytes) throw tooLong();
  const fields = fieldsOf({ kind: kind(copy.kind, "kind") }).map(([name, field]) => [name, checkOf(field)]);
  return defined(checkOptions<JobSpec>(copy, { kind, ...Object.fromEntries(fields), options })) as JobSpec;
}

/** Refuses all that can be told without running a user's code, reading data or loading a model. */
export async function checkJobSpec(spec: unknown, catalog: Catalog): Promise<JobSpec> {
  const plain = plainSpec(spec);
  await kindOf(plain).checkOptions(await resolveNames(plain, catalog));
  return plain;
}
