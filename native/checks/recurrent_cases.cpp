#include <cstring>
#include <numeric>

#include "checks/support.h"
#include "nn/recurrent.h"

namespace whorl::checks {
namespace {

struct RecurrentShape {
  RecurrentSpec spec;
  int sequences;
  int steps;
  float startChance = 0.1f;  // with zero, there are no flags at all
  bool training = true;
  bool inputGradients = true;
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// PyTorch's equations in float64, on unpadded arrays. The loss is the outputs' dot product with given gradients.
class CellReference {
 public:
  enum Variable { weight, bias, stateWeight, stateBias, inputs, kVariables };

  CellReference(const RecurrentShape& shape, Inputs& random)
      : lstm(shape.spec.cell == Cell::lstm),
        depth(shape.spec.inputs),
        size(shape.spec.outputs),
        stateSize(lstm ? 2 * size : size),
        sequences(shape.sequences),
        rows(sequences * shape.steps),
        firstStates(random.uniform(sequences * stateSize, -1, 1)),
        byOutputs(random.uniform(rows * size, -1, 1)),
        starts(random.flags(shape.startChance > 0 ? rows : 0, shape.startChance)) {
    const auto draw = [&](Variable variable, size_t count, double spread) {
      for (const float value : random.uniform(count, -1, 1))
        variables[variable].push_back(static_cast<float>(value * spread));
    };
    const size_t sums = (lstm ? 4 : 3) * size;
    draw(weight, sums * depth, 3 / std::sqrt(depth));
    draw(bias, sums, 1);
    draw(stateWeight, sums * size, 2 / std::sqrt(size));
    draw(stateBias, sums, 1);
    draw(inputs, rows * depth, 1);
    // A saturated gate, and one that remembers.
    if (size > 2) variables[bias][2] = -90, variables[bias][size + 1] = 6;
  }

  void forward() {
    rows_.resize(rows);
    outputs.clear(), lastStates.clear();
    for (size_t index = 0; index < rows; ++index) {
      Row& row = rows_[index];
      if (index >= sequences)
        row.before = rows_[index - sequences].after;
      else
        row.before.assign(firstStates.data() + index * stateSize, firstStates.data() + (index + 1) * stateSize);
      if (startsAt(index)) row.before.assign(stateSize, 0);
      row.fromInputs = affine(weight, bias, &variables[inputs][index * depth], depth);
      row.fromState = affine(stateWeight, stateBias, row.before.data(), size);
      row.after.resize(stateSize);
      for (size_t unit = 0; unit < size; ++unit) {
        const auto [first, keep, candidate, open] = gates(row, unit);
        if (lstm) row.after[size + unit] = keep * row.before[size + unit] + first * candidate;
        row.after[unit] =
            lstm ? open * std::tanh(row.after[size + unit]) : (1 - keep) * candidate + keep * row.before[unit];
        outputs.push_back(row.after[unit]);
      }
      if (index + sequences >= rows) lastStates.insert(lastStates.end(), row.after.begin(), row.after.end());
    }
  }

  void backward() {
    for (int each = 0; each < kVariables; ++each) gradients[each].assign(variables[each].size(), 0);
    std::vector<Doubles> carried(sequences, Doubles(stateSize));
    for (size_t index = rows; index-- > 0;) {
      const Row& row = rows_[index];
      const Doubles byAfter = std::exchange(carried[index % sequences], Doubles(stateSize));
      Doubles byBefore(stateSize), byFromInputs(row.fromInputs.size()), byFromState = byFromInputs;
      for (size_t unit = 0; unit < size; ++unit) {
        const auto set = [&](size_t gate, double bySum) {
          byFromInputs[gate * size + unit] = byFromState[gate * size + unit] = bySum;
        };
        const auto [first, keep, candidate, open] = gates(row, unit);
        const double byOutput = byOutputs[index * size + unit] + byAfter[unit];
        if (lstm) {
          const double shown = std::tanh(row.after[size + unit]);
          const double byCell = byAfter[size + unit] + byOutput * open * (1 - shown * shown);
          set(0, byCell * candidate * first * (1 - first));
          set(1, byCell * row.before[size + unit] * keep * (1 - keep));
          set(2, byCell * first * (1 - candidate * candidate));
          set(3, byOutput * shown * open * (1 - open));
          byBefore[size + unit] = byCell * keep;
        } else {
          const double bySum = byOutput * (1 - keep) * (1 - candidate * candidate);
          set(0, bySum * row.fromState[2 * size + unit] * first * (1 - first));
          set(1, byOutput * (row.before[unit] - candidate) * keep * (1 - keep));
          set(2, bySum);
          byFromState[2 * size + unit] *= first;
          byBefore[unit] = byOutput * keep;
        }
      }
      const size_t input = index * depth;
      affineGradient(weight, bias, &variables[inputs][input], depth, byFromInputs, &gradients[inputs][input]);
      affineGradient(stateWeight, stateBias, row.before.data(), size, byFromState, byBefore.data());
      if (!startsAt(index)) carried[index % sequences] = byBefore;
    }
  }

  // By central differences.
  double derivativeAlong(int variable, const std::vector<float>& direction) {
    constexpr double kNudge = 1e-6;
    const Doubles centre = variables[variable];
    double derivative = 0;
    for (const double distance : {kNudge, -kNudge}) {
      for (size_t index = 0; index < centre.size(); ++index)
        variables[variable][index] = centre[index] + distance * direction[index];
      forward();
      derivative += std::inner_product(outputs.begin(), outputs.end(), byOutputs.begin(), 0.0) / (2 * distance);
    }
    variables[variable] = centre;
    return derivative;
  }

  const bool lstm;
  const size_t depth, size, stateSize, sequences, rows;
  const std::vector<float> firstStates, byOutputs;
  const std::vector<uint8_t> starts;
  Doubles variables[kVariables], gradients[kVariables], outputs, lastStates;

 private:
  struct Row {
    Doubles before, fromInputs, fromState, after;
  };

  // The first is a GRU's reset gate or an LSTM's input gate, and only an LSTM has the last.
  struct Gates {
    double first, keep, candidate, open;
  };

  bool startsAt(size_t row) const { return !starts.empty() && starts[row]; }

  Gates gates(const Row& row, size_t unit) const {
    const auto sum = [&](size_t gate, double stateShare = 1) {
      return row.fromInputs[gate * size + unit] + stateShare * row.fromState[gate * size + unit];
    };
    const double first = logistic(sum(0));
    return {first, logistic(sum(1)), std::tanh(sum(2, lstm ? 1 : first)), lstm ? logistic(sum(3)) : 0};
  }

  Doubles affine(Variable matrix, Variable offsets, const double* from, size_t count) const {
    Doubles sums = variables[offsets];
    const double* weights = variables[matrix].data();
    for (double& sum : sums) {
      for (size_t index = 0; index < count; ++index) sum += *weights++ * from[index];
    }
    return sums;
  }

  void affineGradient(Variable matrix, Variable offsets, const double* from, size_t count, const Doubles& bySums,
                      double* byFrom) {
    const double* weights = variables[matrix].data();
    double *byWeights = gradients[matrix].data(), *byOffsets = gradients[offsets].data();
    for (const double bySum : bySums) {
      *byOffsets++ += bySum;
      for (size_t index = 0; index < count; ++index) {
        *byWeights++ += bySum * from[index];
        byFrom[index] += bySum * *weights++;
      }
    }
  }

  std::vector<Row> rows_;
};

class RecurrentTrial : public Trial {
 public:
  RecurrentTrial(Backend& backend, const RecurrentShape& shape)
      : backend_(backend),
        shape_(shape),
        reference_(shape, random_),
        parameters_(backend),
        module_(parameters_, "cell", shape.spec, kOtherState),
        inputs_(backend, padRows(reference_.variables[CellReference::inputs], reference_.depth)),
        outputGradients_(backend, padRows(reference_.byOutputs, reference_.size)),
        outputs_(poisoned(backend, outputGradients_.size())),
        inputGradients_(poisoned(backend, shape.inputGradients ? inputs_.size() : 0)),
        state_(backend, amongOtherState(reference_.firstStates)),
        nextState_(backend, amongOtherState(Doubles(reference_.firstStates.size(), NAN))),
        starts_(backend, reference_.starts),
        batch_{.steps = shape.steps,
               .sequences = shape.sequences,
               .training = shape.training,
               .stateSize = module_.stateSize() + 2 * kOtherState,
               .state = state_.address(),
               .nextState = nextState_.address(),
               .starts = starts_.address()},
        workspace_(poisoned(backend, module_.workspaceSize(batch_))) {
    std::vector<float> values;
    for (int each = 0; each < CellReference::inputs; ++each)
      values.insert(values.end(), reference_.variables[each].begin(), reference_.variables[each].end());
    parameters_.values() = Buffer(backend, parameters_.fromDense(values));
    parameters_.allocateGradient();
    const double skipped =
        shape.inputGradients ? 0 : 1.0 * shape.spec.inputs / (shape.spec.inputs + shape.spec.outputs);
    oneThread = true;
    flops = 2 * module_.multiplyAdds() * batch_.rows() * (shape.training ? 3 - skipped : 1);
  }

  void run() override {
    const ModulePass pass{backend_, batch_, inputs_.address(), outputs_.address(), workspace_.address()};
    module_.forward(pass);
    if (!shape_.training) return;
    module_.prepareBackward(backend_);
    module_.backward(pass, outputGradients_.address(), inputGradients_.address(), parameters_.gradient().address());
  }

  double check() override {
    run();
    run();  // which must double the parameters' gradient, and not the inputs'
    reference_.forward();
    Discrepancy discrepancy;
    discrepancy.compare(unpadRows(outputs_.download(), shape_.spec.outputs, discrepancy), reference_.outputs, 1);
    discrepancy.compare(nextState_.download(), amongOtherState(reference_.lastStates), 1);
    if (shape_.training) checkGradients(discrepancy);
    discrepancy.require(hasSameBitsInPieces(1, 1) && hasSameBitsInPieces(shape_.steps, shape_.sequences));
    return discrepancy.worst();
  }

 private:
  // Columns on either side of the module's, which it must leave alone.
  static constexpr int kOtherState = 3;
  static constexpr double kMostFlopsToDifference = 1e7;

  template <class T>
  std::vector<float> amongOtherState(const std::vector<T>& states) const {
    std::vector<float> all;
    for (auto row = states.begin(); row != states.end(); row += reference_.stateSize) {
      all.insert(all.end(), kOtherState, NAN);
      all.insert(all.end(), row, row + reference_.stateSize);
      all.insert(all.end(), kOtherState, 0.5f);
    }
    return all;
  }

  void checkGradients(Discrepancy& discrepancy) {
    reference_.backward();
    const auto laidOut = parameters_.gradient().download();
    auto found = parameters_.toDense(laidOut);
    discrepancy.require(parameters_.fromDense(found) == laidOut);  // the padding is zero
    for (float& doubled : found) doubled /= 2;
    for (const float value : unpadRows(inputGradients_.download(), shape_.spec.inputs, discrepancy))
      found.push_back(value);

    auto next = found.begin();
    for (int variable = 0; next != found.end(); ++variable) {
      const Doubles gradient(next, next + reference_.gradients[variable].size());
      next += gradient.size();
      discrepancy.compare(gradient, reference_.gradients[variable], 1);
      if (flops > kMostFlopsToDifference) continue;
      const auto direction = random_.uniform(gradient.size(), -1, 1);
      discrepancy.compare(Doubles{std::inner_product(direction.begin(), direction.end(), gradient.begin(), 0.0)},
                          Doubles{reference_.derivativeAlong(variable, direction)},
                          std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 1.0)));
    }
  }

  // As when acting: with no backward pass to follow, and the state advanced in place. A piece is one row, or all.
  bool hasSameBitsInPieces(int steps, int sequences) {
    Buffer<float> outputs = poisoned(backend_, outputs_.size()), state(backend_, state_.download());
    Batch piece{.steps = steps, .sequences = sequences, .stateSize = batch_.stateSize};
    const Buffer<float> workspace = poisoned(backend_, module_.workspaceSize(piece));
    for (size_t row = 0; row < reference_.rows; row += piece.rows()) {
      piece.state = piece.nextState = state.address() + row % reference_.sequences * piece.stateSize;
      piece.starts = batch_.starts ? batch_.starts + row : nullptr;
      module_.forward({backend_, piece, inputs_.address() + row * padded(shape_.spec.inputs),
                       outputs.address() + row * padded(shape_.spec.outputs), workspace.address()});
    }
    return outputs.download() == outputs_.download() &&
           std::memcmp(state.download().data(), nextState_.download().data(), state.bytes()) == 0;
  }

  Inputs random_;
  Backend& backend_;
  RecurrentShape shape_;
  CellReference reference_;
  ParameterSet parameters_;
  Recurrent module_;
  Buffer<float> inputs_, outputGradients_, outputs_, inputGradients_, state_, nextState_;
  Buffer<uint8_t> starts_;
  Batch batch_;
  Buffer<float> workspace_;
};

}  // namespace

void addRecurrentCases(std::vector<Case>& cases) {
  for (const Cell cell : {Cell::gru, Cell::lstm}) {
    const auto add = [&](Use use, const RecurrentShape& shape) {
      const std::string name =
          text(cell == Cell::lstm ? "lstm " : "gru ", shape.training ? "gradient " : "", shape.spec.inputs, "-",
               shape.spec.outputs, shape.training ? text(", ", shape.steps, " x ") : ", batch ", shape.sequences);
      cases.push_back(makeCase<RecurrentTrial>(name, use, 2e-5, shape));
    };
    for (const RecurrentShape& shape : std::initializer_list<RecurrentShape>{{{cell, 1, 1}, 1, 1, 0},
                                                                             {{cell, 3, 5}, 1, 150, 0},
                                                                             {{cell, 19, 37}, 3, 29},
                                                                             {{cell, 7, 16}, 13, 12, 0.4f},
                                                                             {{cell, 4, 64}, 8, 20, 0.05f, true, false},
                                                                             {{cell, 70, 150}, 1, 5},
                                                                             {{cell, 33, 81}, 16, 5},
                                                                             {{cell, 2, 18}, 77, 3},
                                                                             {{cell, 530, 20}, 2, 4},
                                                                             {{cell, 5, 70}, 131, 1, 0.3f, false}})
      add(Use::selfTest, shape);
    for (const int rows : {1, 64}) add(Use::benchmark, {{cell, 4, 64}, rows, 1, 0.01f, false});
    add(Use::benchmark, {{cell, 4, 64}, 8, 128, 0.01f, true, false});
    add(Use::benchmark, {{cell, 128, 256}, 8, 16, 0.01f});
  }
}

}  // namespace whorl::checks
