// Tells the runs of language models from those of small policies, without loading the code of either.
import { join } from "node:path";
import { WhorlError } from "../core/errors.js";
import { metadataAt } from "../io/checkpoint.js";
import { isFile } from "../io/disk.js";
import { isS3 } from "../io/locations.js";
import { checkpointAt, runFiles } from "./folder.js";

/** Whether a run's folder or a checkpoint, on disk or in a bucket, is GRPO's. False if there is nothing there. */
export async function isGrpoRun(place: string): Promise<boolean> {
  const checkpoint = await checkpointAt(place);
  const metadata = await metadataAt(checkpoint);
  if (!metadata && checkpoint !== place && !isS3(place) && isFile(join(place, runFiles.record)))
    throw new WhorlError("IO_FAILED", `The run in ${place} has not saved a ${runFiles.checkpoint} yet`);
  return metadata?.format === "whorl-grpo";
}
