// The files that a GGUF's metadata comes from, with a tokenizer of each kind.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer } from "../../src/llm/files/tokenizer.js";
import { writeGguf } from "../../src/llm/gguf/save.js";
import { mutateJson } from "../mutations/json.js";
import { fileSample, jsonBytes } from "../sample.js";
import { tinyModel } from "../tiny-model.js";

const mutate = mutateJson("Split Metaspace Prepend NFC Unigram byte_fallback ignore_merges yarn llama3 ▁".split(" "));

function samplesOf(folder: string, steps: object, model: object) {
  tinyModel(folder, { config: { rope_scaling: { rope_type: "yarn", factor: 2 } } });
  const path = join(folder, "tokenizer.json");
  writeFileSync(path, jsonBytes({ ...JSON.parse(readFileSync(path, "utf8")), ...steps, model }));
  const save = async () =>
    writeGguf("model.gguf", { source: folder, folder, tokenizer: await Tokenizer.load(folder) }, undefined);
  return ["tokenizer.json", "tokenizer_config.json", "config.json"].map((name) =>
    fileSample(join(folder, name), readFileSync(join(folder, name)), mutate, save),
  );
}

const bpe = { type: "BPE", vocab: { a: 0, b: 1, ab: 2, "▁": 3, "<0x0A>": 4 }, merges: [["a", "b"]] };
const metaspace = { type: "Metaspace", replacement: "▁", prepend_scheme: "first", split: false };

export const samples = [
  ...samplesOf("bytes", {}, { ...bpe, merges: ["a b"] }),
  ...samplesOf("pieces", { pre_tokenizer: metaspace }, { ...bpe, byte_fallback: true }),
];
