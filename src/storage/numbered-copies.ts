import { readdir, rm } from "node:fs/promises";
import { basename, extname } from "node:path";
import { WhorlError } from "../errors.js";
import { readMetadata } from "./checkpoint.js";
import { isS3 } from "./s3/url.js";

/** The copies that `autosave` keeps of a checkpoint: of run.safetensors, run.step-2048.safetensors and so on. */
export class NumberedCopies {
  readonly prefix: string;
  readonly #extension: string;
  readonly #keep: number;
  /** Whose headers have been read. Those to be deleted are read again. */
  readonly #known = new Set<string>();

  constructor(path: string, keep: number) {
    this.#extension = extname(path);
    this.prefix = `${path.slice(0, path.length - this.#extension.length)}.step-`;
    this.#keep = keep;
  }

  placeAt(steps: number): string {
    return `${this.prefix}${steps}${this.#extension}`;
  }

  /** Those of `places` that are named as copies from up to `steps`, newest first. Later ones are of another history. */
  upTo(steps: number, places: readonly string[]): string[] {
    const stepsOf = (place: string) => Number.parseInt(place.slice(this.prefix.length), 10);
    const named = places.filter((place) => place === this.placeAt(stepsOf(place)) && stepsOf(place) <= steps);
    return [...new Set(named)].sort((a, b) => stepsOf(b) - stepsOf(a));
  }

  /** Deletes the copies that enough newer ones have followed. Only those that are really there count. */
  async prune(steps: number): Promise<void> {
    let kept = 0;
    for (const place of this.upTo(steps, await this.#list())) {
      const isSurplus = kept >= this.#keep;
      if ((isSurplus || !this.#known.has(place)) && !(await isOurs(place))) continue;
      this.#known.add(place);
      kept++;
      if (!isSurplus) continue;
      await (isS3(place) ? (await import("./s3/objects.js")).deleteObject(place) : rm(place, { force: true }));
      this.#known.delete(place);
    }
  }

  async #list(): Promise<string[]> {
    if (isS3(this.prefix)) return (await import("./s3/objects.js")).listObjects(this.prefix);
    const folder = this.prefix.slice(0, -basename(this.prefix).length);
    return (await readdir(folder || ".")).map((name) => folder + name);
  }
}

/** A copy's header holds its name, so that no other file passes for one, nor does a copy that was renamed. */
async function isOurs(place: string): Promise<boolean> {
  try {
    return (await readMetadata(place)).autosave === basename(place);
  } catch (error) {
    if (error instanceof WhorlError && (error.code.startsWith("CHECKPOINT_") || !isS3(place))) return false;
    throw error;
  }
}
