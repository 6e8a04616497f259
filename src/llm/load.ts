// From a Hugging Face folder to an Engine: choose the device, and stream the weights into the addon.
import { throwIfAborted } from "../core/abort.js";
import { cublasProblem, cudaStatus } from "../core/addon/cuda.js";
import { addonFor, chooseDevice, type Device, type DeviceChoice } from "../core/addon/device.js";
import { availableCores, memoryLimit } from "../core/addon/machine.js";
import type { NativeTransformer } from "../core/addon/transformer-types.js";
import { WhorlError } from "../core/errors.js";
import { type Architecture, embeddingName, lmHeadName, tensorSpecs } from "./architecture.js";
import { Engine } from "./engine.js";
import { readModelConfig } from "./files/config.js";
import { dtypeBytes, toFloat32 } from "./files/dtypes.js";
import { fingerprintOf } from "./files/fingerprint.js";
import { readAdapter } from "./files/peft.js";
import { readRows, readTensor, type StoredTensor } from "./files/tensor-file.js";
import { Tokenizer } from "./files/tokenizer.js";
import { listWeights } from "./files/weights.js";
import { flattenAdapter } from "./lora.js";
import {
  allowsBfloat16,
  bytesPerWeight,
  gainsFromBfloat16,
  type PrecisionRequest,
  type Storage,
  storageOf,
} from "./precision.js";

/** Small enough that packing one does not hold the event loop. */
const blockBytes = 4 << 20;

/** Any model is big enough to gain from a GPU. */
function placeModel(request: Device, weightBytes: number, quantized: boolean): DeviceChoice & { memoryBytes: number } {
  const onCpu = (reason: string) => ({ device: "cpu" as const, reason, memoryBytes: memoryLimit() });
  const choice = chooseDevice(request, undefined);
  if (choice.device === "cpu") return onCpu(choice.reason);
  const memoryBytes = cudaStatus().gpu?.memoryBytes ?? 0;
  const problem = quantized ? "quantised weights run only on the CPU" : cublasProblem();
  if (request === "cuda") {
    if (problem !== undefined) throw new WhorlError("DEVICE_UNAVAILABLE", `device is "cuda", but ${problem}`);
  } else if (problem !== undefined || weightBytes > 0.8 * memoryBytes) {
    return onCpu(problem ?? "the weights would leave the GPU too little memory");
  }
  return { ...choice, memoryBytes };
}

async function loadWeights(
  native: NativeTransformer,
  tensors: ReadonlyMap<string, StoredTensor>,
  storages: ReadonlyMap<string, Storage>,
  architecture: Architecture,
  signal: AbortSignal | undefined,
): Promise<void> {
  const buffer = new Uint8Array(blockBytes);
  for (const { name, kind } of tensorSpecs(architecture)) {
    const tensor = tensors.get(name) as StoredTensor;
    try {
      if (kind === "matrix") {
        for await (const { rows } of readRows(tensor, buffer)) {
          throwIfAborted(signal);
          native.appendRows(name, tensor.dtype, rows, storages.get(name) as Storage);
        }
      } else {
        native.storeVector(name, toFloat32(await readTensor(tensor), tensor.dtype));
      }
    } catch (error) {
      if (!(error instanceof WhorlError) || error.code !== "NON_FINITE") throw error;
      throw new WhorlError("INVALID_MODEL", `${name} in ${tensor.file} holds a weight that is not finite`);
    }
  }
}

function budgetOf(memoryBytes: number, weightBytes: number, { memoryBudgetMb, quantize, threads }: LoadSettings) {
  if (memoryBudgetMb !== undefined) {
    const given = 1e6 * memoryBudgetMb;
    return { budget: { usualBytes: given, mostBytes: given }, budgetIsGiven: true, spareBytes: given };
  }
  const mostBytes = (memoryBytes - weightBytes) / 2;
  // Whoever quantises is short of memory.
  const usualBytes = Math.min(Math.max(512e6, quantize ? 0 : weightBytes), mostBytes);
  // Jobs that share out the cores share out this too.
  const share = (memoryBytes / 4) * Math.min(1, threads / availableCores());
  const spareBytes = Math.min(share, quantize ? 4e9 : Infinity) - weightBytes;
  return { budget: { usualBytes, mostBytes }, budgetIsGiven: false, spareBytes };
}

interface LoadSettings extends PrecisionRequest {
  device: Device;
  threads: number;
  adapter: string | undefined;
  memoryBudgetMb: number | undefined;
  signal: AbortSignal | undefined;
}

/** `source` is the model as the user named it. */
export async function loadEngine(
  source: string,
  folder: string,
  settings: LoadSettings,
): Promise<{ engine: Engine; choice: DeviceChoice }> {
  const { device, threads, adapter, precision, quantize, signal } = settings;
  const { architecture: declared, stopTokenIds } = await readModelConfig(folder);
  const tensors = await listWeights(folder, declared);
  const architecture = { ...declared, tiedEmbeddings: !tensors.has(lmHeadName) };
  const lora = adapter === undefined ? undefined : flattenAdapter(await readAdapter(adapter, architecture));
  const tokenizer = await Tokenizer.load(folder);
  const headName = architecture.tiedEmbeddings ? embeddingName : lmHeadName;
  const storages = new Map<string, Storage>();
  let weightBytes = 0;
  for (const [name, { shape, dtype, bytes }] of tensors) {
    if (shape.length === 2) storages.set(name, storageOf(dtype, name === headName, settings));
    weightBytes += (bytes / dtypeBytes[dtype]) * bytesPerWeight[storages.get(name) ?? dtype];
  }
  const { memoryBytes, ...choice } = placeModel(device, weightBytes, quantize !== undefined);
  if (weightBytes > memoryBytes) {
    const advice = quantize === "int4" ? "" : '. With quantize: "int4" they take about 0.6 bytes each';
    throw new WhorlError(
      "OUT_OF_MEMORY",
      `The weights of ${source} take ${Math.ceil(weightBytes / 1e6)} MB, which is more than this process can have${advice}`,
    );
  }

  const native = new (addonFor(choice.device).Transformer)(architecture, threads);
  try {
    await loadWeights(native, tensors, storages, architecture, signal);
    const stops = new Set([...stopTokenIds, tokenizer.eosTokenId ?? -1]);
    const engine = new Engine(native, {
      source,
      folder,
      architecture,
      tokenizer,
      stopTokenIds: [...stops].filter((id) => id >= 0 && id < architecture.vocab),
      fingerprint: await fingerprintOf(tensors, declared),
      device: choice.device,
      quantize: quantize ?? null,
      precisionIsGiven: precision !== "auto",
      allowsBfloat16: allowsBfloat16([...storages.values()]),
      ...budgetOf(memoryBytes, weightBytes, settings),
    });
    const bfloat16Pays = () =>
      engine.facts.allowsBfloat16 && gainsFromBfloat16(choice.device, architecture.hidden) && native.prefersBf16();
    if (precision === "bfloat16" || (precision === "auto" && bfloat16Pays())) engine.setPrecision("bfloat16");
    if (lora) engine.setAdapter(lora.shape, lora.parameters);
    return { engine, choice };
  } catch (error) {
    native.dispose();
    throw error;
  }
}
