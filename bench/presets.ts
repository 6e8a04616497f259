// Trains every preset from the command line, on seeds that it was not tuned on.
import { table } from "../src/cli/output.js";
import { presets } from "../src/index.js";
import { formatNumber } from "../src/tracking/format.js";
import { runTrain } from "./cli.js";
import { median } from "./contenders.js";

// Tuning used seeds from 100 up.
const seeds = [0, 1, 2, 3, 4];

const rows = Object.keys(presets).map((id) => {
  const runs = seeds.map((seed) => runTrain([id, "--seed", String(seed)]));
  const returns = runs.map((run) => run.meanReturn);
  const slowest = Math.max(...runs.map((run) => run.seconds));
  return [id, formatNumber(median(returns)), returns.map(formatNumber).join(", "), `${slowest.toFixed(2)} s`];
});
console.log(table([["Preset", "Median", "Each seed", "Slowest process"], ...rows]).join("\n"));
