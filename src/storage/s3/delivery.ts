// Moves files from the outbox to the bucket, so that an older one never replaces a newer.
import { existsSync } from "node:fs";
import { isOutage, Raced } from "./failures.js";
import { headObject, type ObjectFacts, requireBucket } from "./objects.js";
import type { Outbox, Parcel } from "./outbox.js";
import { uploadFile } from "./upload.js";

const [savedKey, scoreKey] = ["whorl-saved", "whorl-score"];
const mostRaces = 5;

/** `justSaved` spares a file from the comparison of times, which another machine's clock could sway. */
function isOutdone({ id, saved, score = 0, mustBeat }: Parcel, there: ObjectFacts, justSaved?: string): boolean {
  const savedThere = Number(there.metadata[savedKey] ?? there.modified);
  if (mustBeat && there.metadata[scoreKey] !== undefined) return Number(there.metadata[scoreKey]) >= score;
  return id !== justSaved && savedThere >= saved;
}

async function upload(parcel: Parcel, justSaved: string | undefined): Promise<void> {
  const { url, path, saved, score } = parcel;
  const there = await headObject(url);
  if (!there) await requireBucket(url);
  else if (isOutdone(parcel, there, justSaved)) return;
  const metadata = { [savedKey]: String(saved), ...(score !== undefined && { [scoreKey]: String(score) }) };
  // The condition also stops a request that timed out, and that a hung server takes up later.
  await uploadFile(path, url, { metadata, replacing: there ? there.etag : null });
}

async function deliverNewest(outbox: Outbox, url: string, justSaved: string | undefined): Promise<void> {
  for (let races = 0; ; races++) {
    const parcel = outbox.newest(url);
    if (!parcel) return;
    try {
      await outbox.holding(parcel, () => upload(parcel, justSaved));
      outbox.removeOlder(parcel);
      return outbox.remove(parcel);
    } catch (error) {
      // Another process may have uploaded it, or saved a newer one.
      const isOvertaken = error instanceof Raced || (!isOutage(error) && !existsSync(parcel.path));
      if (!isOvertaken || races === mostRaces) throw error;
    }
  }
}

const underWay = new Map<string, Promise<void>>();

/** Uploads the newest file that is waiting for a URL, and drops the others. `justSaved` is the id of a new parcel. */
export async function deliver(outbox: Outbox, url: string, justSaved?: string): Promise<void> {
  const delivery = Promise.allSettled([underWay.get(url)]).then(() => deliverNewest(outbox, url, justSaved));
  underWay.set(url, delivery);
  try {
    await delivery;
  } finally {
    if (underWay.get(url) === delivery) underWay.delete(url);
  }
}

/** Uploads to each URL in turn, until an outage. Returns the failures, by URL. */
export async function deliverEach(
  outbox: Outbox,
  parcels: readonly Parcel[],
  justSaved = new Map<string, string>(),
): Promise<Map<string, unknown>> {
  const failures = new Map<string, unknown>();
  for (const url of new Set(parcels.map((parcel) => parcel.url))) {
    await deliver(outbox, url, justSaved.get(url)).catch((error) => failures.set(url, error));
    if (isOutage(failures.get(url))) break;
  }
  return failures;
}
