// LoRA adapters in the format of Hugging Face's PEFT.
import { join } from "node:path";
import { boolean, finite, integer, oneOf } from "../../core/checks.js";
import { refuse, WhorlError } from "../../core/errors.js";
import { writeAtomically } from "../../io/disk.js";
import { encodeSafetensors, type Tensor } from "../../io/safetensors.js";
import { type Architecture, type LinearId, linearNames, linearPath, linearShape, linearsOf } from "../architecture.js";
import type { LoraAdapter, LoraLayer } from "../lora.js";
import { toFloat32 } from "./dtypes.js";
import {
  adapterConfigFile,
  adapterWeightsFile,
  exists,
  Fields,
  invalid,
  isOff,
  readJson,
  unsupported,
  writeJson,
} from "./folder.js";
import { listTensors, readTensor, requireShape, type StoredTensor } from "./tensor-file.js";
import { textModelName, visionName } from "./weights.js";

/** PEFT names its variants of LoRA in these ways. Any other field is a note. */
const featureName = /^use_|_(config|tokens|indices|pattern)$|lora|module|rank|alpha|scal/;

/** Settings of training alone, and the choice of layers, which the tensors' names repeat. */
const harmlessFields = new Set(
  `lora_dropout runtime_config qalora_group_size eva_config corda_config target_modules exclude_modules layers_pattern
  training_config`.split(/\s+/),
);

/** PEFT puts this before a module's path. */
const wrapper = "base_model.model.";

/** The path of a linear in the model that transformers makes of the folder. */
function modulePath(target: LinearId, { multimodal }: Architecture): string {
  return multimodal ? linearPath(target).replace("model.", "model.language_model.") : linearPath(target);
}

function factorNames(path: string): [a: string, b: string] {
  return [`${wrapper}${path}.lora_A.weight`, `${wrapper}${path}.lora_B.weight`];
}

/**
 * A multimodal model's factors, named as in its text model alone. Targets such as "q_proj" give the vision tower factors
 * too, which change nothing as long as training on text has left their B at zero.
 */
async function textFactors(stored: Map<string, StoredTensor>): Promise<Map<string, StoredTensor>> {
  const factors = new Map<string, StoredTensor>();
  for (const [name, tensor] of stored) {
    const path = name.startsWith(wrapper) ? name.slice(wrapper.length) : undefined;
    if (path === undefined || !visionName.test(path)) factors.set(path ? wrapper + textModelName(path) : name, tensor);
    else if (!name.endsWith(".lora_A.weight") && toFloat32(await readTensor(tensor), tensor.dtype).some(Boolean))
      throw unsupported(
        tensor.file,
        `tensor ${name} changes the vision tower; only LoRA on the text model is supported`,
      );
  }
  return factors;
}

async function readSettings(folder: string): Promise<{ rank: number; alpha: number }> {
  const path = join(folder, adapterConfigFile);
  const config = new Fields(path, await readJson(path));
  config.allowOnly("peft_type", "LORA");
  config.allowOnly("task_type", "CAUSAL_LM");
  config.allowOnly("bias", "none");
  // The other ways to initialise, such as PiSSA, also change the base model's weights.
  config.allowOnly("init_lora_weights", true, false, "gaussian", "eva", "orthogonal");
  for (const key of ["use_dora", "use_qalora", "lora_bias", "fan_in_fan_out"]) config.allowOnly(key, false);
  for (const key of ["rank_pattern", "alpha_pattern"]) config.allowOnly(key, {});
  for (const key of ["modules_to_save", "target_parameters", "layer_replication"]) config.allowOnly(key, []);
  const rank = config.withDefault("r", 8, integer(1));
  const alpha = config.withDefault("lora_alpha", 8, finite);
  // rsLoRA divides alpha by the root of the rank, where plain LoRA divides by the rank.
  const stabilised = config.optional("use_rslora", boolean);
  config.refuseOthers((key, value) => !featureName.test(key) || harmlessFields.has(key) || isOff(value));
  return { rank, alpha: stabilised ? alpha * Math.sqrt(rank) : alpha };
}

function refuseStrayTensors(stored: Map<string, StoredTensor>, known: ReadonlySet<string>, layers: number): void {
  for (const [name, { file }] of stored) {
    if (known.has(name)) continue;
    if (Number(/\.layers\.(\d+)\./.exec(name)?.[1]) >= layers)
      throw invalid(file, `tensor ${name} is for another model: this one has ${layers} layers`);
    throw unsupported(file, `tensor ${name} is not supported; only LoRA on ${linearNames.join(", ")} is`);
  }
}

/** The adapter's layers come in the model's order. */
export async function readAdapter(folder: string, architecture: Architecture): Promise<LoraAdapter> {
  const { rank, alpha } = await readSettings(folder);
  const path = join(folder, adapterWeightsFile);
  if (!(await exists(path)) && (await exists(join(folder, "adapter_model.bin"))))
    throw unsupported(
      folder,
      "adapter_model.bin cannot be read. Load it in peft and call save_pretrained to convert it",
    );
  const listed = await listTensors(path);
  const stored = architecture.multimodal ? await textFactors(listed) : listed;
  const linears = linearsOf(architecture);
  refuseStrayTensors(stored, new Set(linears.map(linearPath).flatMap(factorNames)), architecture.layers.length);
  if (stored.size === 0) throw invalid(path, "it holds no tensors");

  const readFactor = async (name: string, shape: number[]) => {
    const tensor = stored.get(name);
    if (!tensor) throw invalid(path, `tensor ${name} is missing`);
    requireShape(name, tensor, shape, `rank ${rank} on this model`);
    const values = toFloat32(await readTensor(tensor), tensor.dtype);
    if (!values.every(Number.isFinite)) throw invalid(path, `tensor ${name} holds a value that is not finite`);
    return values;
  };
  const layers: LoraLayer[] = [];
  for (const target of linears) {
    const [a, b] = factorNames(linearPath(target));
    if (!stored.has(a) && !stored.has(b)) continue;
    const { outputs, inputs } = linearShape(architecture, target);
    layers.push({ ...target, a: await readFactor(a, [rank, inputs]), b: await readFactor(b, [outputs, rank]) });
  }
  return { rank, alpha, layers };
}

/** Refuses an adapter that does not fit the architecture, before any of it reaches a file. */
export function checkAdapter({ rank, alpha, layers }: LoraAdapter, architecture: Architecture): void {
  integer(1)(rank, "adapter.rank");
  finite(alpha, "adapter.alpha");
  const seen = new Set<string>();
  for (const { a, b, ...target } of layers) {
    integer(0, architecture.layers.length - 1)(target.layer, "an adapter's layer");
    oneOf(linearNames)(target.linear, "an adapter's linear");
    const path = linearPath(target);
    if (seen.has(path)) throw new WhorlError("INVALID_ARGUMENT", `The adapter has ${path} twice`);
    seen.add(path);
    const { outputs, inputs } = linearShape(architecture, target);
    if (a.length !== rank * inputs) throw refuse(`a of ${path}`, `${rank} x ${inputs} values`, a);
    if (b.length !== outputs * rank) throw refuse(`b of ${path}`, `${outputs} x ${rank} values`, b);
    if (!a.every(Number.isFinite) || !b.every(Number.isFinite))
      throw new WhorlError("NON_FINITE", `The adapter of ${path} holds a value that is not finite`);
  }
}

/** A bare name makes PEFT adapt that linear in every layer, a vision tower's too, so other adapters list whole paths. */
function targetModules(layers: readonly LoraLayer[], architecture: Architecture): string[] {
  const linears = new Set(layers.map(({ linear }) => linear));
  const everyLayer = layers.length === linears.size * architecture.layers.length;
  return everyLayer && !architecture.multimodal
    ? [...linears]
    : layers.map((target) => modulePath(target, architecture));
}

export async function writeAdapter(
  folder: string,
  adapter: LoraAdapter,
  architecture: Architecture,
  baseModel: string,
): Promise<void> {
  checkAdapter(adapter, architecture);
  const { rank, alpha, layers } = adapter;
  if (layers.length === 0) throw refuse("adapter.layers", "at least one layer", layers);
  const tensors = new Map<string, Tensor>();
  for (const { a, b, ...target } of layers) {
    const [aName, bName] = factorNames(modulePath(target, architecture));
    const { outputs, inputs } = linearShape(architecture, target);
    tensors.set(aName, { shape: [rank, inputs], data: a });
    tensors.set(bName, { shape: [outputs, rank], data: b });
  }
  // Only fields that every version of PEFT knows.
  const config = {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    base_model_name_or_path: baseModel,
    r: rank,
    lora_alpha: alpha,
    lora_dropout: 0,
    bias: "none",
    target_modules: targetModules(layers, architecture),
    inference_mode: true,
  };
  await writeAtomically(join(folder, adapterWeightsFile), encodeSafetensors({ format: "pt" }, tensors));
  await writeJson(join(folder, adapterConfigFile), config);
}
