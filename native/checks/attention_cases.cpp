#include "checks/transformer_support.h"

namespace whorl::checks {
namespace {

// Tokens that follow one another. They are numbered in the order of their branches.
struct Branch {
  int parent;  // a token, or -1
  int length;
};

struct Attention {
  std::vector<Branch> branches;
  Padding heads;
  int kvHeads;
  float spread = 4;     // of the queries
  bool cached = false;  // whether the keys lie in pages, in slots shuffled among unused ones
  int askEvery = 1;     // which tokens are rows, counted back from each branch's last
  int checkEvery = 1;
  int window = 0;
  float scale = 0;
  bool bf16 = false;  // the keys and the values
};

// Where the tokens lie.
struct Layout {
  explicit Layout(const Attention& shape) : shape(shape) {
    for (const Branch& branch : shape.branches) tokens += branch.length;
    slots = shape.cached ? roundUp(2 * tokens, kPageSlots) : tokens;
    const Permutation shuffled(1, slots);
    std::vector<Place> everyPlace;
    for (const auto [parent, length] : shape.branches) {
      const auto path = static_cast<int32_t>(paths.size());
      const Place above = parent < 0 ? Place{0, -1} : everyPlace[parent];
      for (int step = 0; step <= above.position; ++step) paths.push_back(paths[above.path + step]);
      for (int step = 1; step <= length; ++step) {
        const auto token = static_cast<int>(everyPlace.size());
        paths.push_back(shape.cached ? shuffled[token] : token);
        everyPlace.push_back({path, above.position + step});
        if ((length - step) % shape.askEvery == 0) places.push_back(everyPlace.back());
      }
    }
  }

  int keysSeen(Place place) const {
    return shape.window > 0 ? std::min(shape.window, place.position + 1) : place.position + 1;
  }

  size_t keyOffset(size_t slot, size_t kvHead) const {
    const size_t together = shape.cached ? kPageSlots : 1, within = slot % together;
    return ((slot - within) * shape.kvHeads + kvHead * together + within) * shape.heads.groupWidth();
  }

  const Attention& shape;
  int tokens = 0;
  int slots;
  std::vector<Place> places;
  std::vector<int32_t> paths;
};

// An Attend's inputs, or the gradients by them.
struct Operands {
  Doubles queries, keys, values;
};

class Reference {
 public:
  Reference(const Attention& shape, const Layout& layout)
      : shape_(shape),
        layout_(layout),
        size_(shape.heads.size),
        scale_(shape.scale != 0 ? shape.scale : 1 / std::sqrt(shape.heads.size)) {}

  // Zero for the rows that are not checked.
  Doubles outputs(const Operands& at) const {
    Doubles outputs(at.queries.size());
    forEachQuery(at, [&](size_t query, const std::vector<size_t>& keys, const Doubles& weights) {
      for (size_t key = 0; key < keys.size(); ++key) addScaled(&outputs[query], weights[key], &at.values[keys[key]]);
    });
    return outputs;
  }

  Operands gradients(const Operands& at, const Doubles& byOutputs) const {
    Operands by{Doubles(at.queries.size()), Doubles(at.keys.size()), Doubles(at.values.size())};
    forEachQuery(at, [&](size_t query, const std::vector<size_t>& keys, const Doubles& weights) {
      Doubles byWeights;
      for (const size_t key : keys) byWeights.push_back(product(&byOutputs[query], &at.values[key]));
      const double mean = dot(weights, byWeights);
      for (size_t key = 0; key < keys.size(); ++key) {
        const double byProduct = weights[key] * (byWeights[key] - mean) * scale_;
        addScaled(&by.queries[query], byProduct, &at.keys[keys[key]]);
        addScaled(&by.keys[keys[key]], byProduct, &at.queries[query]);
        addScaled(&by.values[keys[key]], weights[key], &byOutputs[query]);
      }
    });
    return by;
  }

 private:
  // Calls visit(query, keys, weights) with the offsets of a query and of its keys.
  template <class Visit>
  void forEachQuery(const Operands& at, const Visit& visit) const {
    const size_t heads = shape_.heads.count, width = shape_.heads.groupWidth(), kvHeads = shape_.kvHeads;
    for (size_t row = 0; row < layout_.places.size(); row += shape_.checkEvery) {
      const Place place = layout_.places[row];
      std::vector<size_t> keys(layout_.keysSeen(place));
      const int32_t* const slots = &layout_.paths[place.path + place.position + 1 - keys.size()];
      Doubles weights(keys.size());
      for (size_t head = 0; head < heads; ++head) {
        const size_t query = (row * heads + head) * width;
        for (size_t key = 0; key < keys.size(); ++key) {
          keys[key] = layout_.keyOffset(slots[key], head / (heads / kvHeads));
          weights[key] = product(&at.queries[query], &at.keys[keys[key]]) * scale_;
        }
        const double largest = *std::max_element(weights.begin(), weights.end());
        double total = 0;
        for (double& weight : weights) total += weight = std::exp(weight - largest);
        for (double& weight : weights) weight /= total;
        visit(query, keys, weights);
      }
    }
  }

  double product(const double* left, const double* right) const {
    return std::inner_product(left, left + size_, right, 0.0);
  }

  void addScaled(double* sums, double factor, const double* terms) const {
    for (int index = 0; index < size_; ++index) sums[index] += factor * terms[index];
  }

  const Attention& shape_;
  const Layout& layout_;
  const int size_;
  const double scale_;
};

class AttendTrial : public Trial {
 public:
  AttendTrial(Backend& backend, const Attention& shape)
      : backend_(backend),
        shape_(shape),
        layout_(shape_),
        reference_(shape_, layout_),
        places_(backend, layout_.places),
        paths_(backend, layout_.paths),
        queries_(backend, paddedRows(random_, layout_.places.size(), shape.heads, shape.spread)),
        keys_(backend, slotRows()),
        values_(backend, slotRows()),
        outputs_(poisoned(backend, queries_.size())) {
    for (const Place& place : layout_.places) flops += 4.0 * layout_.keysSeen(place) * shape.heads.unpadded();
    if (!shape.bf16) return;
    narrowKeys_ = narrow(keys_);
    narrowValues_ = narrow(values_);
  }

  void run() override { backend_.enqueue(operation()); }

  double check() override {
    run();
    const auto found = outputs_.download();
    const Doubles expected = reference_.outputs(operands());
    const size_t width = shape_.heads.width();
    Discrepancy discrepancy;
    for (size_t first = 0; first < found.size(); first += shape_.checkEvery * width)
      discrepancy.compare(sliceOf(found, first, width), sliceOf(expected, first, width), 1);
    discrepancy.require(paddingIsZero(found, shape_.heads));
    discrepancy.require(rowsAloneGive(found));
    if (shape_.bf16) {
      backend_.enqueue(inFloat32());
      discrepancy.require(outputs_.download() == found);
    }
    return discrepancy.worst();
  }

 protected:
  Attend operation() const {
    Attend op = inFloat32();
    if (!shape_.bf16) return op;
    op.keys = narrowKeys_.address();
    op.values = narrowValues_.address();
    op.kvPrecision = Precision::bf16;
    return op;
  }

  Attend inFloat32() const {
    return {static_cast<int>(places_.size()),
            shape_.heads,
            shape_.kvHeads,
            places_.address(),
            paths_.address(),
            queries_.address(),
            keys_.address(),
            values_.address(),
            outputs_.address(),
            shape_.cached,
            shape_.window,
            shape_.scale};
  }

  Operands operands() const {
    return {doublesOf(queries_.download()), doublesOf(keys_.download()), doublesOf(values_.download())};
  }

  Backend& backend_;
  const Attention shape_;
  const Layout layout_;
  const Reference reference_;
  Inputs random_;
  Buffer<Place> places_;
  Buffer<int32_t> paths_;
  Buffer<float> queries_, keys_, values_, outputs_;

  Buffer<uint16_t> narrowKeys_, narrowValues_;

 private:
  // Whether some of the rows have the very same outputs with no others in their batch.
  bool rowsAloneGive(const std::vector<float>& together) {
    const size_t width = shape_.heads.width(), rows = places_.size();
    Buffer<float> alone = poisoned(backend_, width);
    for (size_t back = 0; back < rows; back += 1 + back / 2) {
      const size_t row = rows - 1 - back;
      Attend op = operation();
      op.rows = 1;
      op.places += row;
      op.queries += row * width;
      op.outputs = alone.address();
      backend_.enqueue(op);
      if (doublesOf(alone.download()) != sliceOf(together, row * width, width)) return false;
    }
    return true;
  }

  // Cuts the rows down to numbers that bf16 holds, and returns those.
  Buffer<uint16_t> narrow(Buffer<float>& rows) {
    auto values = rows.download();
    std::vector<uint16_t> halves;
    for (float& value : values) {
      halves.push_back(static_cast<uint16_t>(sameBits<uint32_t>(value) >> 16));
      value = sameBits<float>(uint32_t{halves.back()} << 16);
    }
    rows.upload(values);
    return {backend_, halves};
  }

  // A slot that is on no path holds NaN.
  std::vector<float> slotRows() {
    const Padding shape{shape_.kvHeads, shape_.heads.size};
    const auto values = paddedRows(random_, layout_.slots, shape);
    std::vector<float> rows(values.size(), NAN);
    for (const int32_t slot : layout_.paths) {
      for (int head = 0; head < shape.count; ++head) {
        const size_t first = layout_.keyOffset(slot, head);
        std::copy_n(&values[first], shape.groupWidth(), &rows[first]);
      }
    }
    return rows;
  }
};

class AttendGradientTrial : public AttendTrial {
 public:
  AttendGradientTrial(Backend& backend, const Attention& shape)
      : AttendTrial(backend, shape),
        byQueries_(poisoned(backend, queries_.size())),
        byKeys_(poisoned(backend, keys_.size())),
        byValues_(poisoned(backend, values_.size())) {
    outputs_.upload(paddedRows(random_, layout_.places.size(), shape.heads));
    flops *= 2.5;  // five products for the forward pass's two, since the scores are not kept
  }

  void run() override {
    backend_.enqueue(AttendGradient{operation(), byQueries_.address(), byKeys_.address(), byValues_.address()});
  }

  double check() override {
    // Whatever a first run leaves in the backend's scratch memory must not reach the second.
    run();
    // Every row adds to its ancestors' gradients, so the rows that are not checked are given nothing to add.
    const auto gradients = outputs_.download();
    auto checked = gradients;
    const size_t width = shape_.heads.width();
    for (size_t row = 0; row < places_.size(); ++row) {
      if (row % shape_.checkEvery != 0) std::fill_n(&checked[row * width], width, 0.f);
    }
    outputs_.upload(checked);
    for (Buffer<float>* gradient : {&byQueries_, &byKeys_, &byValues_})
      gradient->upload(std::vector<float>(gradient->size(), NAN));
    run();
    outputs_.upload(gradients);

    const Operands at = operands();
    const Doubles byOutputs = doublesOf(checked);
    const Operands expected = reference_.gradients(at, byOutputs);
    Discrepancy discrepancy;
    const auto compare = [&](const Buffer<float>& gradient, Doubles Operands::* operand) {
      const auto found = gradient.download();
      discrepancy.compare(found, expected.*operand, 0.1);
      discrepancy.require(paddingIsZero(found, shape_.heads));
      if (flops > kMostFlopsForDifferences) return;
      const Doubles direction = doublesOf(random_.uniform(found.size(), -1, 1));
      discrepancy.compare(dot(expected.*operand, direction), derivativeOf([&](double nudge) {
                            Operands moved = at;
                            for (size_t index = 0; index < direction.size(); ++index)
                              (moved.*operand)[index] += nudge * direction[index];
                            return dot(reference_.outputs(moved), byOutputs);
                          }));
    };
    compare(byQueries_, &Operands::queries);
    compare(byKeys_, &Operands::keys);
    compare(byValues_, &Operands::values);
    return discrepancy.worst();
  }

 private:
  // The smaller cases also hold the reference's gradients to the finite differences of its outputs.
  static constexpr double kMostFlopsForDifferences = 3e6;
  Buffer<float> byQueries_, byKeys_, byValues_;
};

std::vector<Branch> promptWithBranches(int prompt, int branches, int length) {
  std::vector<Branch> tree(1 + branches, {prompt - 1, length});
  tree[0] = {-1, prompt};
  return tree;
}

std::string describeAttention(const Attention& shape) {
  int tokens = 0;
  for (const Branch& branch : shape.branches) tokens += branch.length;
  return text(tokens, " x ", describe(shape.heads), ", ", shape.kvHeads, " kv, ", shape.branches.size(), " paths",
              shape.cached ? ", cached" : "", shape.askEvery > 1 ? text(", 1 row in ", shape.askEvery) : "",
              shape.window > 0 ? text(", window ", shape.window) : "", shape.scale != 0 ? ", scaled" : "",
              shape.bf16 ? ", bf16" : "");
}

}  // namespace

void addAttentionCases(std::vector<Case>& cases) {
  const auto addForward = [&](const Attention& shape, Use use, double tolerance = 1e-5) {
    cases.push_back(makeCase<AttendTrial>("attention values " + describeAttention(shape), use, tolerance, shape));
  };
  const auto addBoth = [&](const Attention& shape, Use use, double tolerance = 1e-5) {
    addForward(shape, use, tolerance);
    cases.push_back(
        makeCase<AttendGradientTrial>("attention gradient " + describeAttention(shape), use, tolerance, shape));
  };
  // Three roots, forks in the middle of a branch and at its end, and a fork of a fork.
  const std::vector<Branch> forest{{-1, 17}, {4, 3}, {16, 16}, {18, 2}, {-1, 1}, {-1, 5}, {39, 1}, {4, 1}};

  // The CPU takes 96 queries in a block and keys in stretches of 64. Its gradient takes 48 queries, and a shard for
  // every 128 rows up to 4.
  for (const Attention& shape :
       {Attention{{{-1, 1}}, {1, 2}, 1}, Attention{forest, {6, 10}, 2}, Attention{forest, {2, 80}, 2},
        Attention{{{-1, 48}, {47, 16}, {47, 17}, {-1, 49}}, {1, 64}, 1}, Attention{{{-1, 130}}, {3, 10}, 1},
        Attention{{{-1, 5}, {2, 2}}, {98, 10}, 2}, Attention{{{-1, 3}, {0, 2}}, {65, 32}, 1},
        Attention{{{-1, 9}, {3, 4}}, {2, 128}, 1}, Attention{promptWithBranches(5, 25, 10), {1, 10}, 1},
        Attention{promptWithBranches(6, 25, 10), {2, 10}, 2}, Attention{promptWithBranches(9, 72, 9), {3, 6}, 1}}) {
    addBoth(shape, Use::selfTest);
  }
  // Scores whose exponentials overflow, and whose rounding counts for more.
  addBoth({forest, {3, 32}, 1, 200}, Use::selfTest, 2e-4);
  for (const int askEvery : {1, 3, 100}) {
    addForward({.branches = forest, .heads = {6, 64}, .kvHeads = 2, .cached = true, .askEvery = askEvery},
               Use::selfTest);
  }
  addForward({promptWithBranches(250, 5, 7), {4, 80}, 2, 4, true, 1000}, Use::selfTest);
  for (const int window : {1, 5, 64, 70}) {
    addBoth({.branches = {{-1, 150}, {99, 40}, {2, 4}}, .heads = {2, 10}, .kvHeads = 1, .window = window},
            Use::selfTest);
  }
  addBoth({.branches = forest, .heads = {4, 32}, .kvHeads = 2, .scale = 0.0625f}, Use::selfTest);
  for (const int askEvery : {1, 100}) {
    addForward({.branches = promptWithBranches(100, 3, 35),
                .heads = {3, 80},
                .kvHeads = 1,
                .cached = true,
                .askEvery = askEvery,
                .window = 67,
                .bf16 = true},
               Use::selfTest);
  }

  // Its softmax goes in tiles of 1,024 positions, and it decodes up to 16 branches together.
  addBoth({.branches = {{-1, 1040}, {1019, 9}}, .heads = {1, 10}, .kvHeads = 1, .checkEvery = 3}, Use::selfTest);
  addBoth({.branches = {{-1, 1070}}, .heads = {1, 10}, .kvHeads = 1, .window = 21}, Use::selfTest);
  const std::vector<Branch> longForks{{-1, 2100}, {2040, 30}, {2040, 3}, {1000, 1100}, {1000, 7}, {999, 25}, {20, 1}};
  for (const int window : {0, 40, 1050}) {
    addForward({.branches = longForks,
                .heads = {2, 80},
                .kvHeads = 1,
                .spread = 12,
                .cached = true,
                .askEvery = 5000,
                .window = window,
                .bf16 = window != 40},
               Use::selfTest);
  }
  for (const int heads : {1, 5, 7}) {
    addForward({.branches = promptWithBranches(37, 20, 9),
                .heads = {heads, 32},
                .kvHeads = 1,
                .cached = true,
                .askEvery = 100,
                .bf16 = heads != 5},
               Use::selfTest);
  }

  for (const int prompt : {64, 256}) {
    addBoth({.branches = promptWithBranches(prompt, 8, 32), .heads = {9, 64}, .kvHeads = 3, .checkEvery = 17},
            Use::benchmark);
  }
  addBoth({.branches = {{-1, 8192}}, .heads = {9, 64}, .kvHeads = 3, .checkEvery = 509}, Use::benchmark);
  // Decoding: of 32 sequences with nothing in common, and of 8 with one prompt.
  for (const auto& branches : {std::vector<Branch>(32, {-1, 80}), promptWithBranches(256, 8, 16)}) {
    for (const bool bf16 : {false, true}) {
      addForward({.branches = branches, .heads = {9, 64}, .kvHeads = 3, .cached = true, .askEvery = 1000, .bf16 = bf16},
                 Use::benchmark);
    }
  }
}

}  // namespace whorl::checks
