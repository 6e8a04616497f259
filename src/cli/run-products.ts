// A run's products are made in its local folder. If the run is in a bucket, they are then sent there.
import { existsSync, statSync } from "node:fs";
import { readFile, rm } from "node:fs/promises";
import { join, relative, sep } from "node:path";
import { writeAtomically } from "../storage/atomic-write.js";
import { isStored, readWhole } from "../storage/files.js";
import { isOutage, isS3, joinPlace, listPlace } from "../storage/places.js";
import { Courier, describeWaiting } from "../storage/s3/courier.js";
import { warn } from "./output.js";
import { localFolderOf, runFiles } from "./run-folder.js";

/** What a command adds to its result, for a run in a bucket. */
interface Ending {
  fields: { logs?: string; waiting?: { url: string; path: string }[] };
  lines: string[];
}

export class RunProducts {
  readonly local: string;
  readonly #folder: string;
  #hasSent = false;
  #courier: Promise<Courier> | undefined;

  constructor(folder: string) {
    this.#folder = folder;
    this.local = localFolderOf(folder);
  }

  /** Brings a file of an earlier run to the local folder. In an outage, the one already there will do. */
  async fetch(name: string): Promise<void> {
    if (!isS3(this.#folder)) return;
    const [place, path] = [joinPlace(this.#folder, name), join(this.local, name)];
    try {
      await ((await isStored(place)) ? writeAtomically(path, await readWhole(place)) : rm(path, { force: true }));
    } catch (error) {
      if (!isOutage(error) || !existsSync(path)) throw error;
    }
  }

  /** Starts to upload those of these files and folders that exist. */
  async send(...names: string[]): Promise<void> {
    if (!isS3(this.#folder)) return;
    const courier = await this.#open();
    this.#hasSent = true;
    for (const path of names.map((name) => join(this.local, name)).filter(existsSync)) {
      for (const file of statSync(path).isDirectory() ? await listPlace(path) : [path])
        await courier.send(joinPlace(this.#folder, ...relative(this.local, file).split(sep)), await readFile(file));
    }
  }

  /** Waits for the uploads, and says which files are not in the bucket. */
  async finish(): Promise<Ending> {
    if (!isS3(this.#folder)) return { fields: {}, lines: [] };
    const courier = await this.#open();
    // If the checkpoint is waiting, the listeners have given the outage its time already, and told of it.
    const isKnown = courier.outbox.newest(joinPlace(this.#folder, runFiles.checkpoint)) !== undefined;
    await courier.finish(!isKnown);
    const parcels = courier.outbox.list(joinPlace(this.#folder, ""));
    if (parcels.length > 0 && (this.#hasSent || !isKnown)) warn(describeWaiting(parcels));
    const advice =
      parcels.length > 0 ? ["Not all of this is in S3 yet. Once it is back, add --resume to upload the rest"] : [];
    return {
      fields: { logs: this.local, waiting: parcels.map(({ url, path }) => ({ url, path })) },
      lines: [`Logs: ${this.local}`, ...advice],
    };
  }

  #open(): Promise<Courier> {
    // The listeners tell of an outage, and `finish` of what it has left.
    this.#courier ??= Courier.open(() => {});
    return this.#courier;
  }
}
