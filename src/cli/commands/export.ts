import { existsSync } from "node:fs";
import { join } from "node:path";
import { Option } from "commander";
import { refuse } from "../../core/errors.js";
import { formatCount, shellWord } from "../../core/format.js";
import { isFile } from "../../io/disk.js";
import { isS3 } from "../../io/locations.js";
import { readLocation } from "../../io/storage.js";
import type { Exported } from "../../policies/export.js";
import type { Port } from "../../policies/onnx-graph.js";
import type { ModelExportRequest } from "../../runs/export-model.js";
import { flagOf, WhorlCommand } from "../flags/common.js";
import { downloadBar, printResult, warn, warnIfWaiting } from "../output.js";
import { runThenClose } from "../signals.js";

interface ExportFlags extends ModelExportRequest {
  actionMask?: boolean;
  json?: boolean;
}

export function exportCommand(): WhorlCommand {
  return new WhorlCommand("export")
    .description("Write a policy as ONNX or for whorl/infer, or a language model as GGUF or a Hugging Face folder")
    .argument(
      "<checkpoint>",
      "a run's folder or a checkpoint, on disk or at an s3:// URL; or a model, an adapter or a hub id",
    )
    .option(
      "--out <file>",
      "a policy: .onnx or .safetensors; a language model: .gguf or a folder (default: .onnx or .gguf)",
    )
    .option(
      "--action-mask",
      "give the ONNX model an input for the choices that are allowed (default: if it was trained with masks)",
    )
    .option("--no-action-mask", "leave that input out")
    .addOption(
      new Option(
        "--dtype <name>",
        "of a language model's weights (default: float16; float32 for a folder or an adapter)",
      ).choices(["float16", "q8_0", "bfloat16", "float32"]),
    )
    .addOption(new Option("--adapter-only", "write only the adapter, as GGUF").conflicts("baseOnly"))
    .option("--base-only", "write the model without the adapter, as GGUF")
    .option("--model <name>", "the folder or hub id of the model that was tuned (default: the run's)")
    .examples(
      "whorl export runs/CartPole-v1-1",
      "whorl export runs/CartPole-v1-1/best.safetensors --out site/policy.safetensors",
      "whorl export runs/agent --dtype q8_0 --out agent.gguf",
    )
    .action(exportSource);
}

const modelFlags = ["dtype", "adapterOnly", "baseOnly", "model"] as const;

async function exportSource(source: string, flags: ExportFlags): Promise<void> {
  const { isGrpoRun } = await import("../../runs/kind.js");
  const modelFlag = modelFlags.find((name) => flags[name] !== undefined);
  // A hub id looks like a mistyped folder, so it is taken for one only beside a flag that says so.
  const isModel = existsSync(source)
    ? ["config.json", "adapter_config.json"].some((name) => isFile(join(source, name)))
    : !isS3(source) && (modelFlag !== undefined || /\.gguf$/i.test(flags.out ?? ""));
  if (isModel || (await isGrpoRun(source))) return exportLanguageModel(source, flags);
  if (modelFlag) throw refuse(flagOf(modelFlag), `left out, since ${source} is not a language model`, flags[modelFlag]);
  return exportCheckpoint(source, flags);
}

async function exportLanguageModel(source: string, { actionMask, json, ...request }: ExportFlags): Promise<void> {
  if (actionMask !== undefined) throw refuse("--action-mask", "left out for a language model", actionMask);
  const { exportModel } = await import("../../runs/export-model.js");
  await runThenClose(undefined, async (signal) => {
    const exported = await exportModel(source, request, { signal, onProgress: downloadBar() });
    const { checkpoint, out, format, contents, dtype, bytes, warnings } = exported;
    if (checkpoint) await warnIfWaiting(checkpoint);
    for (const warning of warnings) warn(warning);
    const what = { merged: "the tuned model", base: "the base model", adapter: "the adapter" }[contents];
    const files = `${contents === "adapter" ? "<the file of --base-only> --lora " : ""}${shellWord(out)}`;
    printResult(json, exported, [
      `Wrote ${what} to ${out} (${dtype ? `${dtype}, ` : ""}${formatCount(bytes)} bytes)`,
      format === "gguf" ? `Serve it: llama-server --jinja --model ${files}` : `Serve it: whorl serve model ${files}`,
    ]);
  });
}

function usage(exported: Exported): string[] {
  if (exported.format === "safetensors") return ['Give its bytes to loadPolicy, from "whorl/infer"'];
  const lines = (role: string, ports: Port[]) =>
    ports.map(({ name, type, shape }) => `${role} ${name}: ${type} [${shape.join(", ")}]`);
  return [...lines("Input", exported.inputs), ...lines("Output", exported.outputs)];
}

async function exportCheckpoint(path: string, flags: ExportFlags): Promise<void> {
  const { exportPolicy } = await import("../../algorithms/ppo/export.js");
  const { checkpointAt } = await import("../../runs/folder.js");
  const checkpoint = await checkpointAt(path);
  const out = flags.out ?? `${checkpoint.replace(/\.safetensors$/i, "")}.onnx`;
  const exported = await exportPolicy(checkpoint, out, { actionMask: flags.actionMask });
  await warnIfWaiting(checkpoint);
  const bytes = await readLocation(out, async ({ size }) => size);
  printResult(flags.json, { checkpoint, out, bytes, ...exported }, [
    `Wrote ${out} (${formatCount(bytes)} bytes)`,
    ...usage(exported),
  ]);
}
