#include <array>
#include <numeric>
#include <utility>

#include "checks/reference_model.h"
#include "nn/grid_encoder.h"

namespace whorl::checks {
namespace {

using Stack = std::vector<GridLayerSpec>;

enum class GridTiming { forward, gradient };

struct Encoding {
  std::vector<GridSpec> grids;
  std::vector<Stack> stacks;
  int rows;
  int trailingFeatures = 0;  // any others lie before a grid
  bool bytes = true;
  GridTiming timed = GridTiming::gradient;

  int observationSize() const {
    return (grids.empty() ? 0 : grids.back().start + grids.back().size()) + trailingFeatures;
  }
};

// One grid in float64, as PyTorch has it: [channel][y][x].
struct GridShape {
  int channels, height, width;
  Doubles values = Doubles(static_cast<size_t>(channels) * height * width);

  int cells() const { return height * width; }
  GridShape zeros() const { return {channels, height, width}; }
};

// An encoder in float64, on parameters in PyTorch's order. Each layer leaves on a tape how to go back through it.
class ReferenceEncoder {
 public:
  ReferenceEncoder(const Encoding& encoding, Doubles given)
      : parameters(std::move(given)), gradient(parameters.size()), encoding_(encoding) {}

  // The stacks' outputs. With the gradient by them, it also adds to that by the parameters.
  Doubles run(const float* observation, const float* outputGradients = nullptr) {
    Doubles outputs;
    next_ = 0;
    for (size_t index = 0; index < encoding_.grids.size(); ++index) {
      tape_.clear();
      GridShape grid = scaled(encoding_.grids[index], observation);
      for (const GridLayerSpec& layer : encoding_.stacks[index]) {
        grid = std::visit([&](const auto& spec) { return through(spec, grid); }, layer);
      }
      GridShape byGrid = grid.zeros();
      for (int cell = 0; cell < grid.cells(); ++cell) {
        for (int channel = 0; channel < grid.channels; ++channel) {
          if (outputGradients) byGrid.values[channel * grid.cells() + cell] = outputGradients[outputs.size()];
          outputs.push_back(grid.values[channel * grid.cells() + cell]);
        }
      }
      for (size_t step = tape_.size(); outputGradients && step-- > 0;) byGrid = tape_[step](byGrid);
    }
    return outputs;
  }

  Doubles parameters, gradient;

 private:
  static GridShape scaled(const GridSpec& spec, const float* observation) {
    GridShape grid{spec.channels, spec.height, spec.width};
    for (int index = 0; index < spec.size(); ++index) {
      const int from = spec.channelsLast ? index % grid.cells() * spec.channels + index / grid.cells() : index;
      grid.values[index] = (double{observation[spec.start + from]} - spec.low) / (double{spec.high} - spec.low);
    }
    return grid;
  }

  size_t take(size_t count) { return std::exchange(next_, next_ + count); }

  // Calls visit(output, input, weight) for each product that is not with the padding.
  template <class Visit>
  static void forEachProduct(const ConvSpec& spec, const GridShape& from, const GridShape& to, const Visit& visit) {
    const int taps = spec.kernel * spec.kernel;
    for (int weight = 0; weight < to.channels * from.channels * taps; ++weight) {
      const int channel = weight / taps / from.channels, input = weight / taps % from.channels;
      const int top = weight % taps / spec.kernel - spec.padding, left = weight % spec.kernel - spec.padding;
      for (int y = 0, fromY = top; y < to.height; ++y, fromY += spec.stride) {
        for (int x = 0, fromX = left; x < to.width; ++x, fromX += spec.stride) {
          if (fromY < 0 || fromY >= from.height || fromX < 0 || fromX >= from.width) continue;
          visit((channel * to.height + y) * to.width + x, (input * from.height + fromY) * from.width + fromX, weight);
        }
      }
    }
  }

  GridShape through(const ConvSpec& spec, const GridShape& inputs) {
    const size_t weights = take(spec.channels * inputs.channels * spec.kernel * spec.kernel),
                 bias = take(spec.channels);
    GridShape sums{spec.channels, spec.sideAfter(inputs.height), spec.sideAfter(inputs.width)};
    for (size_t index = 0; index < sums.values.size(); ++index)
      sums.values[index] = parameters[bias + index / sums.cells()];
    forEachProduct(spec, inputs, sums, [&](int output, int input, int weight) {
      sums.values[output] += parameters[weights + weight] * inputs.values[input];
    });
    tape_.push_back([=, this](const GridShape& bySums) {
      GridShape byInputs = inputs.zeros();
      for (size_t index = 0; index < bySums.values.size(); ++index)
        gradient[bias + index / bySums.cells()] += bySums.values[index];
      forEachProduct(spec, inputs, bySums, [&](int output, int input, int weight) {
        gradient[weights + weight] += bySums.values[output] * inputs.values[input];
        byInputs.values[input] += bySums.values[output] * parameters[weights + weight];
      });
      return byInputs;
    });
    if (spec.norm) sums = normalized(sums);
    return spec.activation ? activated(*spec.activation, sums) : sums;
  }

  GridShape through(const ResidualSpec& spec, const GridShape& inputs) {
    const auto bySum = std::make_shared<Doubles>();
    tape_.push_back([=](GridShape byInputs) {
      for (size_t index = 0; index < bySum->size(); ++index) byInputs.values[index] += (*bySum)[index];
      return byInputs;
    });
    GridShape branch = inputs;
    for (const ConvSpec& layer : spec.layers) branch = through(layer, branch);
    for (size_t index = 0; index < branch.values.size(); ++index) branch.values[index] += inputs.values[index];
    tape_.push_back([=](const GridShape& given) { return *bySum = given.values, given; });
    return activated(spec.activation, branch);
  }

  GridShape activated(Activation activation, GridShape grid) {
    for (double& value : grid.values) value = activate(activation, value);
    tape_.push_back([=](GridShape given) {
      for (size_t index = 0; index < grid.values.size(); ++index)
        given.values[index] *= activationDerivative(activation, grid.values[index]);
      return given;
    });
    return grid;
  }

  GridShape normalized(GridShape grid) {
    const int channels = grid.channels, cells = grid.cells();
    const size_t weight = take(channels), bias = take(channels);
    Doubles standardized(grid.values.size()), scales(cells);
    for (int cell = 0; cell < cells; ++cell) {
      double mean = 0, variance = 0;
      for (int at = cell; at < channels * cells; at += cells) mean += grid.values[at] / channels;
      for (int at = cell; at < channels * cells; at += cells)
        variance += std::pow(grid.values[at] - mean, 2) / channels;
      scales[cell] = 1 / std::sqrt(variance + 1e-5);
      for (int at = cell; at < channels * cells; at += cells) {
        standardized[at] = (grid.values[at] - mean) * scales[cell];
        grid.values[at] = standardized[at] * parameters[weight + at / cells] + parameters[bias + at / cells];
      }
    }
    tape_.push_back([=, this](GridShape given) {
      for (int cell = 0; cell < cells; ++cell) {
        double mean = 0, slope = 0;
        for (int at = cell; at < channels * cells; at += cells) {
          gradient[bias + at / cells] += given.values[at];
          gradient[weight + at / cells] += given.values[at] * standardized[at];
          given.values[at] *= parameters[weight + at / cells];
          mean += given.values[at] / channels;
          slope += given.values[at] * standardized[at] / channels;
        }
        for (int at = cell; at < channels * cells; at += cells)
          given.values[at] = (given.values[at] - mean - slope * standardized[at]) * scales[cell];
      }
      return given;
    });
    return grid;
  }

  const Encoding& encoding_;
  size_t next_ = 0;  // parameter
  std::vector<std::function<GridShape(const GridShape&)>> tape_;
};

// Grids within their bounds, and features that their scaling sometimes clips.
std::vector<float> drawObservations(const Encoding& encoding, size_t rows, Inputs& random) {
  const size_t size = encoding.observationSize();
  std::vector<float> observations = random.uniform(rows * size, -8, 8);
  for (size_t row = 0; row < rows; ++row) {
    for (const GridSpec& grid : encoding.grids) {
      float* target = &observations[row * size + grid.start];
      for (const float value : random.uniform(grid.size(), grid.low, grid.high))
        *target++ = encoding.bytes ? std::floor(value) : value;
    }
  }
  return observations;
}

std::vector<float> featuresOf(const Encoding& encoding, const float* observation) {
  std::vector<float> features(observation, observation + encoding.observationSize());
  for (auto grid = encoding.grids.rbegin(); grid != encoding.grids.rend(); ++grid) {
    features.erase(features.begin() + grid->start, features.begin() + grid->start + grid->size());
  }
  return features;
}

// A batch of shuffled rows through a GridEncoder. Its loss is the outputs' dot product with given gradients.
class EncoderTrial : public Trial {
 public:
  EncoderTrial(Backend& backend, const Encoding& encoding)
      : backend_(backend),
        encoding_(encoding),
        size_(encoding.observationSize()),
        observations_(drawObservations(encoding, encoding.rows + kUnusedRows, inputs_)),
        store_(backend, size_, encoding.grids, encoding.rows + kUnusedRows),
        scaling_(backend, encoding.grids, false),
        shift_(backend, inputs_.uniform(featureCount(size_, encoding.grids), -1, 1)),
        scale_(backend, inputs_.uniform(shift_.size(), 0.5f, 2)),
        parameters_(backend),
        encoder_(parameters_, "grids", {encoding.stacks}, size_, encoding.grids, scaling_,
                 {shift_.address(), scale_.address()}),
        width_(padded(encoder_.outputSize())),
        outputs_(poisoned(backend, encoding.rows * width_)) {
    store_.write(0, observations_);
    std::vector<int32_t> order(store_.rows());
    std::iota(order.begin(), order.end(), 0);
    for (int index = 1; index < static_cast<int>(order.size()); ++index)
      std::swap(order[index], order[inputs_.below(index)]);
    order_ = Buffer<int32_t>(backend, order);
    batch_ = {.sequences = encoding.rows,
              .training = encoding.timed == GridTiming::gradient,
              .observations = &store_,
              .order = order_.address()};
    workspace_ = poisoned(backend, encoder_.workspaceSize(batch_));

    parameters_.allocate();
    parameters_.allocateGradient();
    std::vector<float> values(parameters_.size());
    Random random(1);
    encoder_.initialize(values, random);
    values = parameters_.toDense(values);
    const std::vector<float> noise = inputs_.uniform(values.size(), -0.05f, 0.05f);
    for (size_t index = 0; index < values.size(); ++index) values[index] += noise[index];
    parameters_.values().upload(parameters_.fromDense(values));
    encoder_.prepareBackward(backend);

    given_ = inputs_.uniform(outputs_.size(), -1, 1);
    for (size_t index = 0; index < given_.size(); ++index) {
      if (static_cast<int>(index % width_) >= encoder_.outputSize()) given_[index] = 0;
    }
    outputGradients_ = Buffer<float>(backend, given_);
    count();
  }

  void run() override {
    const ModulePass pass{backend_, batch_, nullptr, outputs_.address(), workspace_.address()};
    encoder_.forward(pass);
    if (batch_.training) encoder_.backward(pass, outputGradients_.address(), nullptr, parameters_.gradient().address());
  }

  double check() override {
    run();
    const std::vector<float> outputs = outputs_.download(),
                             values = parameters_.toDense(parameters_.values().download());
    ReferenceEncoder reference(encoding_, {values.begin(), values.end()});
    Discrepancy discrepancy;
    const std::vector<int32_t> order = order_.download();
    const std::vector<float> shift = shift_.download(), scale = scale_.download();
    for (int row = 0; row < encoding_.rows; ++row) {
      const float* const observation = &observations_[order[row] * size_];
      const std::vector<float> found(outputs.begin() + row * width_, outputs.begin() + (row + 1) * width_);
      Doubles expected = reference.run(observation, batch_.training ? &given_[row * width_] : nullptr);
      const std::vector<float> features = featuresOf(encoding_, observation);
      for (size_t index = 0; index < features.size(); ++index)
        expected.push_back(clamp((double{features[index]} - shift[index]) * scale[index], -10.0, 10.0));
      discrepancy.require(static_cast<int>(expected.size()) == encoder_.outputSize());
      discrepancy.require(
          std::all_of(found.begin() + encoder_.outputSize(), found.end(), [](float x) { return x == 0; }));
      expected.resize(width_);
      discrepancy.compare(found, expected, 1);
      discrepancy.require(alone(order[row]) == found);
    }
    if (batch_.training && !values.empty()) checkGradient(reference, discrepancy);
    return discrepancy.worst();
  }

 private:
  static constexpr int kUnusedRows = 2;

  void count() {
    const int passes = batch_.training ? 3 : 1;
    for (size_t index = 0; index < encoding_.grids.size(); ++index) {
      int height = encoding_.grids[index].height, width = encoding_.grids[index].width;
      int ownPasses = std::min(passes, 2);  // the first layer's inputs need no gradient
      const auto add = [&](const ConvSpec& conv) {
        height = conv.sideAfter(height), width = conv.sideAfter(width);
        flops += 2.0 * std::exchange(ownPasses, passes) * encoding_.rows * height * width * conv.channels *
                 conv.inputChannels * conv.kernel * conv.kernel;
      };
      for (const GridLayerSpec& layer : encoding_.stacks[index]) {
        if (const auto* conv = std::get_if<ConvSpec>(&layer)) add(*conv);
        if (const auto* block = std::get_if<ResidualSpec>(&layer))
          std::for_each(block->layers.begin(), block->layers.end(), add);
      }
    }
    oneThread = true;
    bytes = encoding_.rows * ((encoding_.bytes ? 1.0 : 4.0) * size_ + 4.0 * encoder_.outputSize());
  }

  // As acting would find a row's outputs.
  std::vector<float> alone(size_t row) {
    const Batch batch{.sequences = 1, .observations = &store_, .first = row};
    Buffer<float> outputs = poisoned(backend_, width_), workspace = poisoned(backend_, encoder_.workspaceSize(batch));
    encoder_.forward({backend_, batch, nullptr, outputs.address(), workspace.address()});
    return outputs.download();
  }

  void checkGradient(ReferenceEncoder& reference, Discrepancy& discrepancy) {
    const std::vector<float> laidOut = parameters_.gradient().download(), gradient = parameters_.toDense(laidOut);
    discrepancy.compare(gradient, reference.gradient);
    discrepancy.require(parameters_.fromDense(gradient) == laidOut);  // its padding is zero

    outputGradients_.upload(given_);
    run();
    Doubles twice = reference.gradient;
    for (double& value : twice) value *= 2;
    discrepancy.compare(parameters_.toDense(parameters_.gradient().download()), twice);

    // A finite difference along a random direction. Among a benchmark's many ReLUs, one would be crossed.
    constexpr double kNudge = 1e-7, kMostFlops = 3e7;
    if (flops > kMostFlops) return;
    const std::vector<float> direction = inputs_.uniform(gradient.size(), -1, 1);
    const std::vector<int32_t> order = order_.download();
    const Doubles centre = reference.parameters;
    double derivative = 0;
    for (const double distance : {kNudge, -kNudge}) {
      for (size_t index = 0; index < centre.size(); ++index)
        reference.parameters[index] = centre[index] + distance * direction[index];
      for (int row = 0; row < encoding_.rows; ++row) {
        const Doubles outputs = reference.run(&observations_[order[row] * size_]);
        derivative += std::inner_product(outputs.begin(), outputs.end(), &given_[row * width_], 0.0) / (2 * distance);
      }
    }
    const double norm = std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    discrepancy.compare(Doubles{std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0)},
                        Doubles{derivative}, norm);
  }

  Backend& backend_;
  Inputs inputs_;
  const Encoding encoding_;
  const int size_;
  std::vector<float> observations_, given_;
  ObservationStore store_;
  GridScaling scaling_;
  Buffer<float> shift_, scale_;
  ParameterSet parameters_;
  GridEncoder encoder_;
  const size_t width_;
  Buffer<float> outputs_, outputGradients_, workspace_;
  Buffer<int32_t> order_;
  Batch batch_{};
};

// A grid of the store's rows, as [row][y][x][channel].
std::vector<float> gathered(Backend& backend, const ObservationStore& store, size_t grid, ChannelScaling scaling = {}) {
  GridRows grids = store.grid(grid);
  grids.scaling = scaling;
  const size_t size = grids.shape.size();
  Buffer<float> outputs = poisoned(backend, store.rows() * size);
  backend.enqueue(GatherGrid{static_cast<int>(store.rows()), grids, outputs.address(), size, grids.shape.channels});
  return outputs.download();
}

// Calls visit(row, channel, value) in that same order.
template <class Visit>
void forEachValue(const Encoding& encoding, const std::vector<float>& observations, size_t index, const Visit& visit) {
  const GridSpec& grid = encoding.grids[index];
  const int cells = grid.height * grid.width;
  for (int row = 0; row < encoding.rows; ++row) {
    const float* const values = &observations[static_cast<size_t>(row) * encoding.observationSize() + grid.start];
    for (int at = 0; at < grid.size(); ++at) {
      const int channel = at % grid.channels;
      visit(row, channel, values[grid.channelsLast ? at : channel * cells + at / grid.channels]);
    }
  }
}

class StoreTrial : public Trial {
 public:
  StoreTrial(Backend& backend, const Encoding& encoding)
      : backend_(backend),
        encoding_(encoding),
        observations_(drawObservations(encoding, encoding.rows, inputs_)),
        store_(backend, encoding.observationSize(), encoding.grids, encoding.rows) {
    oneThread = true;
    bytes = 5.0 * observations_.size();
  }

  void run() override { store_.write(0, observations_); }

  double check() override {
    Discrepancy discrepancy;
    run();
    discrepancy.require(holds(store_, observations_, false));
    // The last grid is given one odd value, after all the other rows, and only that grid widens.
    const size_t size = encoding_.observationSize(), last = encoding_.rows - 1;
    const GridSpec& grid = encoding_.grids.back();
    int place = grid.size() - 1;
    for (const float odd : {256.f, -1.f, 0.5f, 254.99998f, -1e-30f, 1e-30f, -0.f, 8388608.f, -8388608.f, 3e38f}) {
      std::vector<float> observations = observations_;
      observations[last * size + grid.start + std::exchange(place, inputs_.below(grid.size()))] = odd;
      ObservationStore store(backend_, static_cast<int>(size), encoding_.grids, encoding_.rows);
      store.write(0, {observations.data(), last * size});
      store.write(last, {&observations[last * size], size});
      discrepancy.require(holds(store, observations, odd != 0));
    }
    return discrepancy.worst();
  }

 private:
  bool holds(const ObservationStore& store, const std::vector<float>& observations, bool widened) const {
    std::vector<float> features;
    for (size_t first = 0; first < observations.size(); first += encoding_.observationSize()) {
      for (const float value : featuresOf(encoding_, &observations[first])) features.push_back(value);
    }
    bool same = store.features().download() == features;
    for (size_t grid = 0; grid < encoding_.grids.size(); ++grid) {
      std::vector<float> expected;
      forEachValue(encoding_, observations, grid, [&](int, int, float value) { expected.push_back(value); });
      const bool inBytes = store.grid(grid).source.bytes;
      same &= gathered(backend_, store, grid) == expected && inBytes != (widened && grid + 1 == encoding_.grids.size());
    }
    return same;
  }

  Backend& backend_;
  Inputs inputs_;
  const Encoding encoding_;
  std::vector<float> observations_;
  ObservationStore store_;
};

class RangesTrial : public Trial {
 public:
  RangesTrial(Backend& backend, const Encoding& encoding)
      : backend_(backend),
        encoding_(encoding),
        observations_(drawObservations(encoding, encoding.rows, inputs_)),
        store_(backend, encoding.observationSize(), encoding.grids, encoding.rows),
        scaling_(backend, encoding.grids, true) {
    // Each channel has a range of its own, and the second has none. Only the last row, which is skipped, lies outside.
    std::vector<uint8_t> skipped(encoding.rows);
    skipped.back() = 1;
    skipped_ = Buffer<uint8_t>(backend, skipped);
    for (size_t grid = 0; grid < encoding.grids.size(); ++grid) {
      const GridSpec& spec = encoding.grids[grid];
      for (int row = 0; row < encoding.rows; ++row) {
        float* const values = &observations_[static_cast<size_t>(row) * encoding.observationSize() + spec.start];
        for (int at = 0; at < spec.size(); ++at) {
          const int channel = spec.channelsLast ? at % spec.channels : at / (spec.height * spec.width);
          const float period = 3.f + channel + row % 9;
          const float own = channel == 1 ? 7 : values[at] - std::floor(values[at] / period) * period + channel;
          values[at] = skipped[row] ? 255 * (at % 2) : own;
        }
      }
    }
    store_.write(0, observations_);
    bytes = (encoding.bytes ? 1.0 : 4.0) * (encoding.rows - 1) * encoding.observationSize();
  }

  void run() override { scaling_.add(store_, encoding_.rows, skipped_.address()); }

  double check() override {
    Discrepancy discrepancy;
    compare(0, discrepancy);
    scaling_.add(store_, 1, nullptr);
    compare(1, discrepancy);
    const std::vector<float> earlier = scaling_.ranges().download();
    run();
    scaling_.add(store_, 1, nullptr);
    compare(encoding_.rows - 1, discrepancy);
    scaling_.ranges().upload(earlier);
    scaling_.refresh();
    compare(1, discrepancy);
    return discrepancy.worst();
  }

 private:
  // With what so many rows should have left.
  void compare(int rows, Discrepancy& discrepancy) {
    std::vector<float> all;
    for (size_t grid = 0; grid < encoding_.grids.size(); ++grid) {
      std::vector<std::array<float, 2>> ranges(encoding_.grids[grid].channels, {1, 0});
      forEachValue(encoding_, observations_, grid, [&](int row, int channel, float value) {
        auto& [low, high] = ranges[channel];
        if (row < rows && low > high) low = high = value;
        if (row < rows) low = std::min(low, value), high = std::max(high, value);
      });
      Doubles scaled;
      forEachValue(encoding_, observations_, grid, [&](int, int channel, double value) {
        const auto [low, high] = ranges[channel];
        scaled.push_back(low < high ? clamp((value - low) / (double{high} - low), -10.0, 10.0) : 0);
      });
      discrepancy.compare(gathered(backend_, store_, grid, scaling_.of(grid)), scaled, 1);
      for (const auto& range : ranges) all.insert(all.end(), range.begin(), range.end());
    }
    discrepancy.require(scaling_.ranges().download() == all);
  }

  Backend& backend_;
  Inputs inputs_;
  const Encoding encoding_;
  std::vector<float> observations_;
  ObservationStore store_;
  GridScaling scaling_;
  Buffer<uint8_t> skipped_;
};

constexpr Activation kRelu = Activation::relu, kTanh = Activation::tanh;

ConvSpec same(int inputs, int channels, std::optional<Activation> activation = kRelu, bool norm = false) {
  return {inputs, channels, 3, 1, 1, activation, norm};
}

ResidualSpec block(int channels, Activation activation, bool norm = false) {
  return {{same(channels, channels, activation, norm), same(channels, channels, {}, norm)}, activation};
}

GridSpec planes(int channels, int height, int width, int start = 0) {
  return {start, channels, height, width, false, 0, 255};
}

GridSpec pixels(int channels, int height, int width, int start = 0) {
  return {start, channels, height, width, true, 2, 200};
}

void addSelfTests(std::vector<Case>& cases) {
  const auto add = [&](const std::string& name, Encoding encoding) {
    cases.push_back(makeCase<EncoderTrial>("conv " + name, Use::selfTest, 2e-5, encoding));
  };
  add("of planes", {{planes(4, 10, 10)}, {{ConvSpec{4, 16, 3, 1, 0, kRelu}}}, 7});
  add("of pixels, with a stride that leaves some out",
      {{pixels(3, 13, 18)}, {{ConvSpec{3, 5, 4, 3, 0, kTanh}, ConvSpec{5, 33, 2, 2, 0, kRelu}}}, 5});
  add("with strides and wide padding",
      {{planes(2, 7, 19)},
       {{ConvSpec{2, 17, 5, 2, 4, kRelu}, ConvSpec{17, 7, 3, 2, 2, {}}, ConvSpec{7, 3, 1, 3, 2, kTanh}}},
       4,
       0,
       false});
  add("of padded pixels", {{pixels(5, 4, 7)}, {{same(5, 20, kTanh), same(20, 16)}}, 9, 0, false});
  add("of many channels", {{pixels(19, 2, 3)}, {{same(19, 115), same(115, 18)}}, 3});
  add("down to one cell", {{planes(3, 3, 3)}, {{same(3, 8), ConvSpec{8, 21, 3, 1, 0, kTanh}}}, 200});
  add("of a large grid", {{planes(1, 40, 45)}, {{same(1, 2, kTanh), same(2, 3, kTanh)}}, 2});
  add("with normalisation", {{planes(3, 5, 4)}, {{same(3, 9, kRelu, true), same(9, 32, kTanh, true)}}, 11});
  add("with residual blocks", {{planes(3, 4, 5)}, {{same(3, 16), block(16, kRelu), block(16, kTanh)}}, 3});
  add("with normalised blocks, from the first layer",
      {{planes(6, 3, 4)},
       {{block(6, kTanh, true), ResidualSpec{{same(6, 6, kTanh)}, kRelu}, same(6, 11),
         ResidualSpec{{same(11, 4), same(4, 18), same(18, 11, kTanh)}, kTanh}}},
       4});
  const std::vector<GridSpec> several = {planes(3, 5, 6, 2), pixels(7, 3, 3, 92), planes(2, 1, 3, 160)};
  add("of several grids among features", {several, {{same(3, 5)}, {}, {same(2, 16), same(16, 19)}}, 6, 18});
  add("with no layers", {several, {{}, {}, {}}, 3, 1, false});
  for (const int features : {1, 16, 37}) add(text("with no grids and ", features, " features"), {{}, {}, 5, features});

  cases.push_back(makeCase<StoreTrial>("store several grids", Use::selfTest, 0, Encoding{several, {}, 150, 3}));
  cases.push_back(makeCase<StoreTrial>("store one grid", Use::selfTest, 0, Encoding{{pixels(3, 9, 7)}, {}, 4}));
  for (const bool bytes : {true, false}) {
    cases.push_back(makeCase<RangesTrial>(text("ranges of ", bytes ? "bytes" : "floats"), Use::selfTest, 1e-6,
                                          Encoding{several, {}, 20, 1, bytes}));
  }
  cases.push_back(makeCase<RangesTrial>("ranges of many rows", Use::selfTest, 1e-6,
                                        Encoding{{pixels(20, 9, 8)}, {}, 100, 0, false}));
}

void addBenchmarks(std::vector<Case>& cases) {
  const auto add = [&](const char* name, GridSpec grid, Stack stack, int actingRows, int trainingRows) {
    const auto addPass = [&](const char* pass, int rows, GridTiming timed) {
      cases.push_back(makeCase<EncoderTrial>(text("conv ", pass, " ", name, ", batch ", rows), Use::benchmark, 2e-5,
                                             Encoding{{grid}, {stack}, rows, 0, true, timed}));
    };
    addPass("forward", 1, GridTiming::forward);
    addPass("forward", actingRows, GridTiming::forward);
    addPass("gradient", trainingRows, GridTiming::gradient);
  };
  const GridSpec board = planes(4, 10, 10), frames = planes(4, 84, 84);
  add("4x10x10-16", board, {ConvSpec{4, 16, 3, 1, 0, kRelu}}, 64, 128);
  add("4x10x10-16-16 padded", board, {same(4, 16), same(16, 16)}, 32, 32);
  add("4x10x10-32-32-32 residual", board, {same(4, 32), block(32, kRelu)}, 16, 16);
  add("4x10x10-64-64 padded", board, {same(4, 64), same(64, 64)}, 16, 16);
  add("4x84x84-32-64-64", frames,
      {ConvSpec{4, 32, 8, 4, 0, kRelu}, ConvSpec{32, 64, 4, 2, 0, kRelu}, ConvSpec{64, 64, 3, 1, 0, kRelu}}, 8, 8);
  cases.push_back(makeCase<EncoderTrial>("gather 64 x 4x10x10", Use::benchmark, 1e-6,
                                         Encoding{{board}, {{}}, 64, 0, true, GridTiming::forward}));
  cases.push_back(makeCase<StoreTrial>("store 8 x 4x84x84", Use::benchmark, 0, Encoding{{frames}, {}, 8}));
  cases.push_back(makeCase<RangesTrial>("ranges 8192 x 4x10x10", Use::benchmark, 1e-6, Encoding{{board}, {}, 8192}));
}

}  // namespace

void addGridCases(std::vector<Case>& cases) {
  addSelfTests(cases);
  addBenchmarks(cases);
}

}  // namespace whorl::checks
