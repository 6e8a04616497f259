// Tells the runs of language models from those of small policies, without loading the code of either.
import { join } from "node:path";
import { WhorlError } from "../core/errors.js";
import { metadataAt } from "../io/checkpoint.js";
import { isFile } from "../io/disk.js";
import { checkpointAt, runFiles } from "./folder.js";

/** As `checkpointAt`, with plain words for a run that is too young to have one. */
export async function savedCheckpointAt(place: string): Promise<string> {
  const checkpoint = await checkpointAt(place);
  if (isFile(checkpoint) || !isFile(join(place, runFiles.record))) return checkpoint;
  throw new WhorlError("IO_FAILED", `The run in ${place} has not saved a ${runFiles.checkpoint} yet`);
}

/** Whether a run's folder or a checkpoint, on disk or in a bucket, is GRPO's. False if there is nothing there. */
export async function isGrpoRun(place: string): Promise<boolean> {
  return (await metadataAt(await savedCheckpointAt(place)))?.format === "whorl-grpo";
}
