#include <bit>

#include "checks/transformer_support.h"

namespace whorl::checks {
namespace {

// The range of the weights' exponents, as f16 stores them: 0 is subnormal there, and 15 is for [1, 2).
struct Exponents {
  int least;
  int most;
};
constexpr Exponents kOrdinary{10, 14}, kTiny{0, 1}, kEveryExponent{0, 30};

struct MatrixShape {
  Precision precision;
  Padding outputs;
  Padding inputs;
  Exponents exponents = kOrdinary;
  Precision given = isQuantized(precision) ? Precision::bf16 : precision;
};

const char* nameOf(Precision precision) {
  constexpr const char* kNames[] = {"bf16", "f16", "f32", "int8", "int4"};
  return kNames[static_cast<int>(precision)];
}

std::string describeMatrix(const MatrixShape& shape) {
  const bool converted = shape.given != shape.precision && shape.given != Precision::bf16;
  return text(describe(shape.inputs), " x ", describe(shape.outputs), " ", nameOf(shape.precision),
              converted ? text(" from ", nameOf(shape.given)) : "", shape.exponents.most == kTiny.most ? ", tiny" : "");
}

// By the Hadamard matrix, which twice multiplies by 32.
template <class Number>
void mix(Number* block) {
  for (int distance = 1; distance < kStripWidth; distance *= 2) {
    for (int index = 0; index < kStripWidth; ++index) {
      if (index & distance) continue;
      const Number low = block[index], high = block[index + distance];
      block[index] = low + high;
      block[index + distance] = low - high;
    }
  }
}

// In float32, since a near tie must fall as it does in a kernel.
void roundToInt8(std::span<float> block, bool mixing) {
  if (mixing) mix(block.data());
  float most = 0;
  for (const float value : block) most = std::max(most, std::abs(value));
  for (float& value : block)
    value = most == 0 ? 0 : std::nearbyint(value * (127 / most)) * (most / 127 / (mixing ? kStripWidth : 1));
  if (mixing) mix(block.data());
}

// A random matrix in a backend, and the numbers that its bits stand for.
class StoredMatrix {
 public:
  StoredMatrix(Backend& backend, Inputs& inputs, const MatrixShape& shape)
      : shape_(shape),
        weights_(static_cast<size_t>(shape.outputs.width()) * shape.inputs.width()),
        data_(backend, Matrix{nullptr, shape.precision, shape.outputs.width(), shape.inputs.width()}.bytes()) {
    // In uneven parts and last first, so that a part which spills into the next one shows.
    for (int end = shape.outputs.unpadded(), first; end > 0; end = first) {
      first = end / 3;
      std::vector<std::byte> rows;
      for (int output = first; output < end; ++output) {
        float* const row = &weights_[static_cast<size_t>(shape.outputs.place(output)) * shape.inputs.width()];
        for (int input = 0; input < shape.inputs.unpadded(); ++input)
          row[shape.inputs.place(input)] = appendWeight(inputs, rows);
      }
      const Buffer staged(backend, rows);
      backend.enqueue(
          StoreRows{view(), shape.outputs, shape.inputs, first, end - first, staged.address(), shape.given});
      backend.finish();
    }
  }

  // Takes the weights to be what the backend has made of them, which EmbedTrial checks.
  void readBack(Backend& backend, bool withPadding) {
    Matrix table = view();
    if (withPadding) table.groupInputs = table.inputs;
    std::vector<int32_t> everyOutput(shape_.outputs.width());
    std::iota(everyOutput.begin(), everyOutput.end(), 0);
    const Buffer tokens(backend, everyOutput);
    const Buffer<float> rows(backend, weights_.size());
    backend.enqueue(Embed{table, shape_.outputs.width(), tokens.address(), rows.address()});
    weights_ = rows.download();
  }

  Matrix view() const {
    return {data_.address(), shape_.precision, shape_.outputs.width(), shape_.inputs.width(), shape_.inputs.size};
  }
  // By padded indices.
  double at(size_t output, size_t input) const { return weights_[output * shape_.inputs.width() + input]; }
  size_t bytes() const { return data_.bytes(); }

 private:
  float appendWeight(Inputs& inputs, std::vector<std::byte>& bytes) const {
    const auto [least, most] = shape_.exponents;
    const uint32_t sign = inputs.below(2), exponent = least + inputs.below(most - least + 1);
    const uint32_t fraction = inputs.below(1 << 23);
    uint32_t bits = sign << 31 | (exponent + 127 - 15) << 23 | fraction;
    float value = std::bit_cast<float>(bits);
    if (shape_.given == Precision::bf16) {
      bits >>= 16;
      value = std::bit_cast<float>(bits << 16);
    } else if (shape_.given == Precision::f16) {
      bits = sign << 15 | exponent << 10 | fraction >> 13;
      const auto significand = static_cast<float>((exponent > 0 ? 1024 : 0) + (fraction >> 13));
      value = std::ldexp(sign ? -significand : significand, std::max<int>(exponent, 1) - 25);
    }
    for (size_t byte = 0; byte < bytesOf(shape_.given); ++byte)
      bytes.push_back(static_cast<std::byte>(bits >> 8 * byte));
    return shape_.precision == Precision::bf16 ? static_cast<float>(nearestBf16(value)) : value;
  }

  MatrixShape shape_;
  std::vector<float> weights_;
  Buffer<std::byte> data_;
};

// Reads every row back, the padding's too, so it checks StoreRows as well.
class EmbedTrial : public Trial {
 public:
  EmbedTrial(Backend& backend, const MatrixShape& shape) : backend_(backend), table_(backend, inputs_, shape) {
    const int rows = shape.outputs.width();
    const Permutation shuffled(1, rows);
    std::vector<int32_t> tokens(rows + 3);
    for (int row = 0; row < rows + 3; ++row) tokens[row] = shuffled[row % rows];
    tokens_ = Buffer(backend, tokens);
    outputs_ = poisoned(backend, tokens.size() * shape.inputs.width());
  }

  void run() override {
    backend_.enqueue(Embed{table_.view(), static_cast<int>(tokens_.size()), tokens_.address(), outputs_.address()});
  }

  double check() override {
    run();
    Doubles expected;
    for (const int32_t token : tokens_.download()) {
      for (int input = 0; input < table_.view().inputs; ++input) expected.push_back(table_.at(token, input));
    }
    if (isQuantized(table_.view().precision)) return errorOverPlainRounding(outputs_.download(), expected);
    Discrepancy discrepancy;
    discrepancy.compare(outputs_.download(), expected);
    return discrepancy.worst();
  }

 private:
  // The squared error, as a multiple of that of even steps from zero to each block's largest magnitude.
  double errorOverPlainRounding(const std::vector<float>& found, const Doubles& exact) const {
    const bool inInt8 = table_.view().precision == Precision::int8;
    const double steps = inInt8 ? 127 : 7;
    double own = 0, plain = 0;
    for (size_t first = 0; first < exact.size(); first += kStripWidth) {
      Doubles mixed = sliceOf(exact, first, kStripWidth);
      if (inInt8) mix(mixed.data());
      double step = 0;
      for (const double value : mixed) step = std::max(step, std::abs(value) / steps);
      for (size_t index = first; index < first + kStripWidth; ++index) {
        // Only the padding is zero.
        if (exact[index] == 0 && found[index] != 0) return INFINITY;
        if (step == 0) continue;
        own += (inInt8 ? kStripWidth : 1) * std::pow((found[index] - exact[index]) / step, 2);
        plain += std::pow(std::remainder(mixed[index - first] / step, 1), 2);
      }
    }
    return own / plain;
  }

  Backend& backend_;
  Inputs inputs_;
  StoredMatrix table_;
  Buffer<int32_t> tokens_;
  Buffer<float> outputs_;
};

struct Projection {
  MatrixShape matrix;
  std::vector<int> rowCounts;  // rising; each is checked, and the last is the one that is timed
  bool transposed = false;
  bool accumulate = false;
  bool bias = false;
  int gap = 0;  // after each row that is written, and twice that after each that is read
  int checkEvery = 1;
  Precision arithmetic = Precision::f32;
};

class ProjectTrial : public Trial {
 public:
  ProjectTrial(Backend& backend, const Projection& shape)
      : backend_(backend),
        shape_(shape),
        fromShape_(shape.transposed ? shape.matrix.outputs : shape.matrix.inputs),
        toShape_(shape.transposed ? shape.matrix.inputs : shape.matrix.outputs),
        fromStride_(fromShape_.width() + 2 * shape.gap),
        toStride_(toShape_.width() + shape.gap),
        matrix_(backend, inputs_, shape.matrix) {
    if (isQuantized(shape.matrix.precision)) matrix_.readBack(backend, !shape.transposed);
    const size_t rows = shape.rowCounts.back();
    std::vector<float> from(rows * fromStride_, NAN);
    // With a row to spare, which must stay as it is.
    before_.assign((rows + 1) * toStride_, kUntouched);
    for (size_t row = 0; row < rows; ++row) {
      const auto values = paddedRows(inputs_, 1, fromShape_);
      std::copy(values.begin(), values.end(), &from[row * fromStride_]);
      const auto start = shape.accumulate ? paddedRows(inputs_, 1, toShape_) : std::vector(toShape_.width(), NAN);
      std::copy(start.begin(), start.end(), &before_[row * toStride_]);
    }
    from_ = Buffer(backend, from);
    to_ = Buffer(backend, before_);
    bias_ = Buffer(backend, paddedRows(inputs_, shape.bias, toShape_));
    flops = 2.0 * rows * fromShape_.unpadded() * toShape_.unpadded();
    bytes = static_cast<double>(matrix_.bytes() + rows * sizeof(float) * (fromShape_.width() + toShape_.width()));
  }

  void run() override { project(shape_.rowCounts.back()); }

  double check() override {
    const Doubles products = reference();
    Discrepancy discrepancy;
    for (const size_t rows : shape_.rowCounts) {
      to_.upload(before_);
      project(static_cast<int>(rows));
      const auto found = to_.download();
      const auto untouched = [&](size_t first, size_t end) {
        return std::equal(found.begin() + first, found.begin() + end, before_.begin() + first,
                          [](float now, float then) { return now == then || (std::isnan(now) && std::isnan(then)); });
      };
      const size_t width = toShape_.width();
      for (size_t row = 0; row < rows; row += shape_.checkEvery) {
        const size_t first = row * toStride_;
        discrepancy.compare(sliceOf(found, first, width), sliceOf(products, row * width, width), 1e-9);
        discrepancy.require(paddingIsZero({&found[first], width}, toShape_));
        discrepancy.require(untouched(first + width, first + toStride_));
      }
      discrepancy.require(untouched(rows * toStride_, found.size()));
    }
    discrepancy.require(keepsNonFinite(NAN) && keepsNonFinite(-INFINITY));
    return discrepancy.worst();
  }

 private:
  void project(int rows) {
    backend_.enqueue(Project{matrix_.view(),
                             shape_.transposed,
                             rows,
                             {from_.address(), fromStride_},
                             {to_.address(), toStride_},
                             shape_.accumulate,
                             bias_.address(),
                             shape_.arithmetic});
  }

  // Rounding must not hide that training has diverged.
  bool keepsNonFinite(float spoilt) {
    float sound, output;
    from_.download({&sound, 1});
    from_.upload({&spoilt, 1});
    to_.upload(before_);
    project(1);
    to_.download({&output, 1});
    from_.upload({&sound, 1});
    to_.upload(before_);
    return !std::isfinite(output);
  }

  Doubles reference() const {
    auto from = from_.download(), bias = bias_.download();
    const size_t rows = shape_.rowCounts.back(), width = toShape_.width(), depth = fromShape_.width();
    const bool inInt8 = isQuantized(shape_.matrix.precision) && !shape_.transposed;
    const auto rounded = [&](double value) {
      return shape_.arithmetic == Precision::bf16 && !inInt8 ? nearestBf16(value) : value;
    };
    for (float& value : from) value = static_cast<float>(rounded(value));
    for (size_t row = 0; inInt8 && row < rows; ++row) {
      for (size_t k = 0; k < depth; k += kStripWidth)
        roundToInt8({&from[row * fromStride_ + k], kStripWidth}, shape_.matrix.precision == Precision::int8);
    }
    Doubles products(rows * width), weights(depth);
    for (size_t column = 0; column < width; ++column) {
      for (size_t k = 0; k < depth; ++k)
        weights[k] = rounded(shape_.transposed ? matrix_.at(k, column) : matrix_.at(column, k));
      for (size_t row = 0; row < rows; row += shape_.checkEvery) {
        double sum = shape_.bias ? bias[column] : 0;
        if (shape_.accumulate) sum += before_[row * toStride_ + column];
        products[row * width + column] =
            std::inner_product(weights.begin(), weights.end(), &from[row * fromStride_], sum);
      }
    }
    return products;
  }

  static constexpr float kUntouched = 77;
  Backend& backend_;
  Projection shape_;
  Padding fromShape_, toShape_;
  size_t fromStride_, toStride_;
  Inputs inputs_;
  StoredMatrix matrix_;
  std::vector<float> before_;
  Buffer<float> from_, to_, bias_;
};

struct NarrowProduct {
  int rows;
  int columns;
  int depth;
  bool aTransposed;
  bool bTransposed;
  bool accumulate;
};

class GemmTrial : public Trial {
 public:
  GemmTrial(Backend& backend, const NarrowProduct& shape)
      : backend_(backend), shape_(shape), scale_(shape.accumulate ? 1 : -1.7f) {
    Inputs inputs;
    const size_t size = static_cast<size_t>(shape.rows) * shape.columns;
    a_ = Buffer(backend, inputs.uniform(static_cast<size_t>(shape.rows) * shape.depth, -1, 1));
    b_ = Buffer(backend, inputs.uniform(static_cast<size_t>(shape.depth) * shape.columns, -1, 1));
    c_ = shape.accumulate ? Buffer(backend, inputs.uniform(size, -1, 1)) : poisoned(backend, size);
  }

  void run() override {
    backend_.enqueue(Gemm{shape_.rows, shape_.columns, shape_.depth, a_.address(), shape_.aTransposed, b_.address(),
                          shape_.bTransposed, c_.address(), shape_.accumulate, scale_});
  }

  double check() override {
    const auto [rows, columns, depth, aTransposed, bTransposed, accumulate] = shape_;
    const Doubles a = doublesOf(a_.download()), b = doublesOf(b_.download());
    Doubles expected = accumulate ? doublesOf(c_.download()) : Doubles(c_.size());
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        double sum = 0;
        for (int k = 0; k < depth; ++k)
          sum += a[aTransposed ? k * rows + row : row * depth + k] *
                 b[bTransposed ? column * depth + k : k * columns + column];
        expected[row * columns + column] += scale_ * sum;
      }
    }
    run();
    Discrepancy discrepancy;
    discrepancy.compare(c_.download(), expected);
    return discrepancy.worst();
  }

 private:
  Backend& backend_;
  NarrowProduct shape_;
  float scale_;
  Buffer<float> a_, b_, c_;
};

void addProject(std::vector<Case>& cases, const Projection& shape, Use use = Use::selfTest) {
  const std::string name =
      text("project ", shape.rowCounts.size() > 1 ? "up to " : "", shape.rowCounts.back(), " x ",
           describeMatrix(shape.matrix), shape.transposed ? ", transposed" : "", shape.bias ? ", bias" : "",
           shape.accumulate ? ", accumulating" : "", shape.arithmetic == Precision::bf16 ? ", in bf16" : "");
  cases.push_back(makeCase<ProjectTrial>(name, use, 1e-5, shape));
}

// Every height of a tile, depths on both sides of the CPU's stretch of 768, and enough rows to leave its cache.
void addRoundedCases(std::vector<Case>& cases, Precision precision) {
  const std::vector<int> few{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 17, 32, 33}, some{1, 13};
  for (const bool transposed : {false, true}) {
    const auto add = [&](Padding from, Padding to, const std::vector<int>& rowCounts, bool adding, int checkEvery = 1) {
      const MatrixShape matrix{precision, transposed ? from : to, transposed ? to : from};
      addProject(cases, {matrix, rowCounts, transposed, adding, adding, kPanelWidth, checkEvery, Precision::bf16});
    };
    add({2, 40}, {3, 10}, few, false);
    add({9, 80}, {1, 33}, some, true);
    add({1, 1}, {1, 1}, some, false);
    if (!transposed) add({1, 1400}, {1, 33}, {385}, false, 24);
  }
}

// The products of one of SmolLM2-135M's matrices.
void addBenchmarks(std::vector<Case>& cases, Precision precision, Precision arithmetic,
                   const std::vector<int>& rowCounts) {
  Projection shape{.matrix = {precision, {1, 1536}, {1, 576}}, .rowCounts = {}, .arithmetic = arithmetic};
  for (const int rows : rowCounts) {
    shape.rowCounts = {rows};
    shape.checkEvery = divideUp(rows, 7);
    addProject(cases, shape, Use::benchmark);
  }
  shape.transposed = true;
  addProject(cases, shape, Use::benchmark);
}

void addProjectCases(std::vector<Case>& cases) {
  // Every height of a tile, and both sides of where the CPU widens the weights first and where it splits the rows.
  const std::vector<int> few{0, 1, 2, 3, 4, 5, 6, 7, 12, 13, 32, 33}, some{1, 7, 33}, many{192, 193, 385};
  for (const bool transposed : {false, true}) {
    const auto matrix = [&](Precision precision, Padding from, Padding to, Exponents exponents = kOrdinary) {
      return MatrixShape{precision, transposed ? from : to, transposed ? to : from, exponents};
    };
    for (const Precision precision : {Precision::bf16, Precision::f16, Precision::f32}) {
      // The CPU takes the depth in stretches of 192.
      addProject(cases, {matrix(precision, {1, 200}, {3, 10}), few, transposed, false, false, kPanelWidth});
      addProject(cases, {matrix(precision, {5, 80}, {1, 33}), some, transposed, true, true});
    }
    addProject(cases, {matrix(Precision::f16, {1, 70}, {1, 40}, kTiny), some, transposed});
    addProject(cases, {matrix(Precision::bf16, {3, 64}, {1, 192}), some, transposed, false, true});
    addProject(cases, {matrix(Precision::f32, {1, 1}, {1, 1}), some, transposed, true, false, kPanelWidth});
    addProject(cases, {matrix(Precision::bf16, {1, 40}, {1, 200}), many, transposed, true, false, kPanelWidth});
  }
  addRoundedCases(cases, Precision::bf16);
  addBenchmarks(cases, Precision::bf16, Precision::f32, {1, 8, 32, 512});
  addBenchmarks(cases, Precision::bf16, Precision::bf16, {1, 8, 32, 512});
}

}  // namespace

void addQuantizedCases(std::vector<Case>& cases) {
  for (const Precision precision : {Precision::int8, Precision::int4}) {
    for (const MatrixShape& shape : {MatrixShape{precision, {3, 10}, {2, 33}, kOrdinary, Precision::f32},
                                     MatrixShape{precision, {1, 130}, {1, 190}},
                                     MatrixShape{precision, {1, 70}, {1, 64}, kOrdinary, Precision::f16}}) {
      cases.push_back(makeCase<EmbedTrial>("embed " + describeMatrix(shape), Use::selfTest,
                                           precision == Precision::int8 ? 0.9 : 0.6, shape));
    }
    addRoundedCases(cases, precision);
    addProject(cases, {{precision, {5, 80}, {1, 33}}, {1, 33}, true});
    addBenchmarks(cases, precision, Precision::bf16, {1, 8, 32, 512});
  }
}

void addGemmCases(std::vector<Case>& cases) {
  for (const Precision precision : {Precision::bf16, Precision::f16, Precision::f32}) {
    for (const MatrixShape& shape : {MatrixShape{precision, {3, 10}, {2, 33}, kEveryExponent},
                                     MatrixShape{precision, {1, 130}, {1, 190}, kEveryExponent}}) {
      cases.push_back(makeCase<EmbedTrial>("embed " + describeMatrix(shape), Use::selfTest, 0, shape));
    }
  }
  for (const Precision given : {Precision::f16, Precision::f32}) {
    const MatrixShape shape{Precision::bf16, {3, 10}, {2, 33}, kEveryExponent, given};
    cases.push_back(makeCase<EmbedTrial>("embed " + describeMatrix(shape), Use::selfTest, 0, shape));
  }
  addProjectCases(cases);
  // The CPU takes 12 rows together, shares out rows and not columns from 48, and walks a transposed A in 64s.
  for (const NarrowProduct& shape : std::initializer_list<NarrowProduct>{{1, 16, 1, false, false, false},
                                                                         {1, 176, 16, false, false, true},
                                                                         {2, 80, 33, false, true, false},
                                                                         {12, 16, 96, false, true, false},
                                                                         {13, 16, 96, false, false, false},
                                                                         {47, 368, 32, false, false, false},
                                                                         {48, 96, 16, false, true, true},
                                                                         {101, 32, 160, false, false, true},
                                                                         {3, 32, 1, true, false, true},
                                                                         {16, 48, 64, true, true, true},
                                                                         {16, 496, 65, true, false, true},
                                                                         {250, 16, 129, true, false, true}}) {
    const std::string name = text("multiply ", shape.rows, " x ", shape.depth, " x ", shape.columns,
                                  shape.aTransposed ? ", A transposed" : "", shape.bTransposed ? ", B transposed" : "",
                                  shape.accumulate ? ", accumulating" : "");
    cases.push_back(makeCase<GemmTrial>(name, Use::selfTest, 1e-5, shape));
  }
}

}  // namespace whorl::checks
