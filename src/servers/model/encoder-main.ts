// The thread of an `Encoder`.
import { parentPort, workerData } from "node:worker_threads";
import { WhorlError } from "../../core/errors.js";
import { Tokenizer } from "../../llm/files/tokenizer.js";
import { encodeUnlessOverlong } from "./encode.js";
import type { Answer, Question, SetUp } from "./encoder.js";

const { tokenizer: data, ...others } = workerData as SetUp;
const facts = { ...others, tokenizer: Tokenizer.from(data) };

function answer({ json, templateTime }: Question): Answer {
  facts.tokenizer.templateTime = templateTime;
  try {
    return { result: encodeUnlessOverlong(JSON.parse(json), facts) };
  } catch (error) {
    // Cloning it would lose its code.
    if (error instanceof WhorlError) return { code: error.code, message: error.message };
    throw error;
  }
}

parentPort?.on("message", (question: Question) => parentPort?.postMessage(answer(question)));
