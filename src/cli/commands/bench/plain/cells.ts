import type { RecurrentLayer } from "../../../../policies/model-spec.js";
import { addScaled, dot, filled } from "./networks.js";

const logistic = (sum: number) => 1 / (1 + Math.exp(-sum));

/** `weights x row + biases`, and back. */
function affine(row: Float32Array, outputs: number) {
  const width = row.length;
  const [weights, biases] = [filled(outputs * width, width ** -0.5), filled(outputs, 0.1)];
  const [byWeights, byBiases] = [filled(outputs * width, 0), filled(outputs, 0)];
  const [sums, bySums] = [filled(outputs, 0), filled(outputs, 0)];
  return {
    weights,
    byWeights,
    sums,
    bySums,
    forward() {
      for (let unit = 0; unit < outputs; unit++)
        sums[unit] = (biases[unit] ?? 0) + dot(weights, unit * width, row, 0, width);
    },
    backward(byRow: Float32Array | null) {
      addScaled(byBiases, 0, 1, bySums, 0, outputs);
      for (let unit = 0; unit < outputs; unit++) {
        addScaled(byWeights, unit * width, bySums[unit] ?? 0, row, 0, width);
        if (byRow) addScaled(byRow, 0, bySums[unit] ?? 0, weights, unit * width, width);
      }
    },
  };
}

/** One step of one sequence, and back from the gradient by the next state. A state is the outputs and an LSTM's cell. */
export function cellStep(kind: RecurrentLayer["kind"], inputs: number, size: number) {
  const isLstm = kind === "lstm";
  const [stateSize, sums] = isLstm ? [2 * size, 4 * size] : [size, 3 * size];
  const [state, byState] = [filled(stateSize), filled(stateSize)];
  const [next, byNext] = [filled(stateSize), filled(stateSize)];
  const [gates, byInputs] = [filled(sums), filled(inputs)];
  const [ofInputs, ofState] = [affine(filled(inputs), sums), affine(state.subarray(0, size), sums)];
  const at = (values: Float32Array, part: number, unit: number) => values[part * size + unit] ?? 0;
  const sum = (gate: number, unit: number) => at(ofInputs.sums, gate, unit) + at(ofState.sums, gate, unit);

  function forward(): Float32Array {
    ofInputs.forward();
    ofState.forward();
    for (let unit = 0; unit < size; unit++) {
      const first = logistic(sum(0, unit));
      const keep = logistic(sum(1, unit));
      const candidate = Math.tanh(at(ofInputs.sums, 2, unit) + (isLstm ? 1 : first) * at(ofState.sums, 2, unit));
      gates[unit] = first;
      gates[size + unit] = keep;
      gates[2 * size + unit] = candidate;
      if (isLstm) {
        gates[3 * size + unit] = logistic(sum(3, unit));
        next[size + unit] = keep * at(state, 1, unit) + first * candidate;
        next[unit] = at(gates, 3, unit) * Math.tanh(at(next, 1, unit));
      } else next[unit] = candidate + keep * (at(state, 0, unit) - candidate);
    }
    return next;
  }

  function backward(toInputs: boolean): void {
    const { bySums } = ofInputs;
    for (let unit = 0; unit < size; unit++) {
      const first = at(gates, 0, unit);
      const keep = at(gates, 1, unit);
      const candidate = at(gates, 2, unit);
      const byOutput = at(byNext, 0, unit);
      if (isLstm) {
        const open = at(gates, 3, unit);
        const shown = Math.tanh(at(next, 1, unit));
        const byCell = at(byNext, 1, unit) + byOutput * open * (1 - shown * shown);
        bySums[unit] = byCell * candidate * first * (1 - first);
        bySums[size + unit] = byCell * at(state, 1, unit) * keep * (1 - keep);
        bySums[2 * size + unit] = byCell * first * (1 - candidate * candidate);
        bySums[3 * size + unit] = byOutput * shown * open * (1 - open);
        byState[unit] = 0;
        byState[size + unit] = byCell * keep;
      } else {
        const bySum = byOutput * (1 - keep) * (1 - candidate * candidate);
        bySums[unit] = bySum * at(ofState.sums, 2, unit) * first * (1 - first);
        bySums[size + unit] = byOutput * (at(state, 0, unit) - candidate) * keep * (1 - keep);
        bySums[2 * size + unit] = bySum;
        byState[unit] = byOutput * keep;
      }
    }
    ofState.bySums.set(bySums);
    for (let unit = 0; !isLstm && unit < size; unit++)
      ofState.bySums[2 * size + unit] = at(bySums, 2, unit) * at(gates, 0, unit);
    ofInputs.backward(toInputs ? byInputs.fill(0) : null);
    ofState.backward(byState);
  }

  const gradient = (toInputs: boolean) => {
    forward();
    backward(toInputs);
  };
  return { state, byState, byNext, ofInputs, ofState, forward, gradient };
}
