import { refuseUnknown } from "../checks.js";
import { addon } from "../native/addon.js";

export interface SelectTokensOptions {
  /** Higher is better. */
  scores: Float32Array;
  /** How many to pick. Fewer come back when fewer are eligible, and none twice. */
  count: number;
  /** Zero where a token may not be picked. Default: all may. */
  mask?: Uint8Array;
  /**
   * Spreads the picks out. Each group's best `count * upsampling` tokens are pooled; the best of the
   * pool is picked first, and then always the one whose position is furthest from its nearest pick.
   */
  diverse?: {
    /** Where each token stands in its whole sequence. Default: its index. */
    positions?: Int32Array;
    /** The node that each token belongs to; the lower wins ties. Default: one group. */
    groups?: Int32Array;
    /** Default 2. */
    upsampling?: number;
  };
}

const optionNames = ["scores", "count", "mask", "diverse"] satisfies (keyof SelectTokensOptions)[];

/** The indices of the best tokens, in the order they were picked. Ties go to the earlier token. */
export function selectTokens(options: SelectTokensOptions): Int32Array {
  refuseUnknown(options, optionNames);
  const { scores, count, mask, diverse } = options;
  if (diverse === undefined) return addon().selectTop(scores, count, mask);
  refuseUnknown(diverse, ["positions", "groups", "upsampling"], "diverse");
  const { positions, groups, upsampling = 2 } = diverse;
  return addon().selectDiverse(scores, count, mask, positions, groups, upsampling);
}
