import { BaseSequencer, type TestSpecification } from "vitest/node";

// Files that are small for the time they take, longest first. Vitest orders the rest by their last time, or their size.
const longest = ["interop/redis-chaos", "interop/reward-models"];

function rankOf({ moduleId }: TestSpecification): number {
  const rank = longest.findIndex((name) => moduleId.endsWith(`/test/${name}.test.ts`));
  return rank < 0 ? longest.length : rank;
}

/** Keeps a run from ending with one long file on one core. */
export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    return (await super.sort(files)).sort((first, second) => rankOf(first) - rankOf(second));
  }
}
