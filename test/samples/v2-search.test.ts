import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseSearchResult } from "../../src/llm.js";
import { root } from "../support/helpers.js";
import { copySamples } from "./support.js";

test("a search of version 2 parses whole, with its branches' shares, and whorl search takes it as done", async () => {
  const { at, json, whorl } = copySamples();
  cpSync(join(root, "test/fixtures/samples/v2/search.jsonl"), at("search.jsonl"));
  const { inputs, tokenTexts, ...stored } = json("search.jsonl");
  const parsed = parseSearchResult(JSON.stringify(stored));
  expect(parsed).toMatchObject(stored);
  expect(parsed.nodes.filter(({ share }) => share !== null)).toHaveLength(8);
  const settings =
    "numTrees=2 maxCompletionLength=8 forksPerTree=2 branchesPerFork=2 ranking=surprisal distinctBranches=true";
  const flags = `--answer 3 --check numericAnswer --model model --set ${settings.replaceAll(" ", " --set ")}`;
  const result = await whorl("search", "What is 2 + 1?", ...flags.split(" "), "--out", "search.jsonl");
  expect(result).toMatchObject({ prompts: 1, resumed: 1, generatedTokens: stored.generatedTokens });
});
