// The addon's calls that keep no state.
import { builtinIds } from "../../src/envs/builtin.js";
import { call, drawing, type Script } from "./script.js";

export const kernels: Script = (random) => {
  const { size, threads, maybe, floats, positives, ints, flags } = drawing(random);
  const [rows, width] = [size(), size() * size()];
  const [count, steps] = [rows * width, () => floats(rows * width)];
  const episodes = [flags(count), maybe(flags(count)), steps(), floats(width)];
  const selection = () => [steps(), size(), maybe(flags(count, 0.7))];
  return [
    call("computeGae", rows, width, steps(), steps(), ...episodes, 0.99, 0.9, steps(), steps(), threads()),
    call("tokenEntropy", steps(), width, maybe(ints(rows, width)), 0.7, floats(rows), floats(rows), threads()),
    call("selectTop", ...selection()),
    call("selectDiverse", ...selection(), maybe(ints(count, 50)), maybe(ints(count, 3)), size()),
    call("stepPhysics", random.pick(builtinIds), positives(4), 1),
  ];
};

export const market: Script = (random) => {
  const { size, floats, positives, ints, flags } = drawing(random);
  const [steps, width, window, copies] = [size(), size(), size(), size()];
  const prices = () => ({ open: positives(steps + 1), close: positives(steps + 1), fee: 0.01, slippage: 0.001 });
  const accounts = new Float64Array(3 * copies);
  const given = () => [
    prices(),
    { rows: floats((steps + window) * width), width, window },
    { seed: 1, episodeSteps: random.pick([0, size()]), dealt: size() },
    accounts,
  ];
  const observations = () => floats(copies * (width * window + 1));
  const step = () =>
    call("stepMarket", ...given(), ints(copies, 3), {
      observations: observations(),
      finalObservations: observations(),
      rewards: positives(copies),
      terminated: flags(copies),
      truncated: flags(copies),
    });
  const positions = ints(steps, 3).map((choice) => choice - 1);
  return [
    call("startMarket", ...given(), observations()),
    step(),
    step(),
    call("replayMarket", prices(), positions, positives(steps)),
  ];
};
