// The reports hold the defaults that the doc comments state, so a default that changes in the code alone fails here.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkSettings } from "../../src/algorithms/grpo/options.js";
import { settingsFor } from "../../src/algorithms/ppo/options.js";
import { settingChecks as searchChecks } from "../../src/algorithms/search/options.js";
import { vectorizeChecks } from "../../src/envs/vector/vectorizer.js";
import { serverChecks } from "../../src/io/http/pool-options.js";
import { marketChecks } from "../../src/tasks/trading/options.js";
import { tuned } from "../../src/tasks/trading/trainer-options.js";
import { root } from "../support/helpers.js";

const folder = join(root, "api");
const reports = readdirSync(folder).map((file) => readFileSync(join(folder, file), "utf8"));

/** The members of an interface whose default begins with a value, as in "Default 0: all". */
function statedDefaults(name: string): [string, unknown][] {
  const [body] = new RegExp(`^interface ${name}\\b[^]*?^}`, "m").exec(reports.join("\n"));
  const stated = /\/\/ Default (-?\d[\d.e-]*?|".*?"|\[.*?\]|true|false|null)(?:[.,:]|\sfor)(?:\s.*)?\s+(\w+)\?/g;
  return [...body.matchAll(stated)].map(([, value, member]) => [member, JSON.parse(value)]);
}

const byChecks = (checks) => (member: string) => checks[member](undefined, member);
const byValues = (values) => (member: string) => values[member];

test.each([
  ["PpoHyperparameters", byValues(settingsFor([], {}))],
  ["NetworkOptions", byValues(settingsFor([], {}))],
  ["VectorizeOptions", byChecks(vectorizeChecks)],
  ["RunOptions", byValues(checkSettings({}))],
  ["LossOptions", byValues(checkSettings({}))],
  ["GrowOptions", byChecks(searchChecks)],
  ["ValueOptions", byChecks(searchChecks)],
  ["DecidingOptions", byChecks(searchChecks)],
  ["ServerOptions", byChecks(serverChecks)],
  ["Costs", byChecks(marketChecks)],
  ["MarketOptions", byChecks(marketChecks)],
  ["LearningOptions", byValues(tuned)],
])("%s has the defaults that its comments state", (name, actual) => {
  const stated = statedDefaults(name);
  expect(stated.length).toBeGreaterThan(1);
  expect(stated.map(([member]) => [member, actual(member)])).toEqual(stated);
});
