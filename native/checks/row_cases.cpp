#include <numbers>

#include "checks/transformer_support.h"

namespace whorl::checks {
namespace {

struct Rows {
  int rows;
  Padding shape;

  size_t size() const { return static_cast<size_t>(rows) * shape.width(); }
};

double errorOf(const Buffer<float>& outputs, const Doubles& expected, Padding shape) {
  const auto found = outputs.download();
  Discrepancy discrepancy;
  discrepancy.compare(found, expected);
  discrepancy.require(paddingIsZero(found, shape));
  return discrepancy.worst();
}

enum class Target { apart, inPlace, accumulating };

struct Norm : Rows {
  Target target;
  float spread = 2;  // of the inputs; where it is small, epsilon counts
};

class NormTrial : public Trial {
 public:
  NormTrial(Backend& backend, const Norm& norm)
      : backend_(backend),
        norm_(norm),
        weights_(backend, paddedRows(random_, 1, {1, norm.shape.size}, 2)),
        inputs_(backend, paddedRows(random_, norm.rows, norm.shape, norm.spread)),
        outputs_(poisoned(backend, norm.size())) {
    if (accumulates()) outputs_.upload(paddedRows(random_, norm.rows, norm.shape));
  }

  void run() override {
    RmsNorm op = operation(written());
    if (accumulates()) op.residual = op.outputs;
    backend_.enqueue(op);
  }

  double check() override {
    const auto inputs = inputs_.download(), weights = weights_.download();
    Doubles expected = accumulates() ? doublesOf(outputs_.download()) : Doubles(inputs.size());
    for (size_t start = 0; start < inputs.size(); start += norm_.shape.groupWidth()) {
      const Doubles group = normalized(sliceOf(inputs, start, norm_.shape.size), weights);
      for (size_t index = 0; index < group.size(); ++index) expected[start + index] += group[index];
    }
    run();
    return errorOf(written(), expected, norm_.shape);
  }

 protected:
  static constexpr float kEpsilon = 1e-4f;

  static Doubles normalized(Doubles group, const std::vector<float>& weights) {
    const double root = std::sqrt(dot(group, group) / static_cast<double>(group.size()) + kEpsilon);
    for (size_t index = 0; index < group.size(); ++index) group[index] *= weights[index] / root;
    return group;
  }

  bool accumulates() const { return norm_.target == Target::accumulating; }

  RmsNorm operation(const Buffer<float>& outputs) const {
    return {norm_.rows, norm_.shape, kEpsilon, weights_.address(), inputs_.address(), outputs.address()};
  }

  Backend& backend_;
  Norm norm_;
  Inputs random_;
  Buffer<float> weights_, inputs_, outputs_;

 private:
  const Buffer<float>& written() const { return norm_.target == Target::inPlace ? inputs_ : outputs_; }
};

class NormGradientTrial : public NormTrial {
 public:
  NormGradientTrial(Backend& backend, const Norm& norm)
      : NormTrial(backend, norm), outputGradients_(backend, paddedRows(random_, norm.rows, norm.shape)) {}

  void run() override {
    backend_.enqueue(RmsNormGradient{operation(outputGradients_), gradient().address(), accumulates()});
  }

  double check() override {
    const auto inputs = inputs_.download(), weights = weights_.download(), gradients = outputGradients_.download();
    const size_t size = norm_.shape.size;
    Doubles expected = accumulates() ? doublesOf(outputs_.download()) : Doubles(inputs.size());
    for (size_t start = 0; start < inputs.size(); start += norm_.shape.groupWidth()) {
      const Doubles byOutputs = sliceOf(gradients, start, size);
      for (size_t index = 0; index < size; ++index) {
        expected[start + index] += derivativeOf([&](double nudge) {
          Doubles group = sliceOf(inputs, start, size);
          group[index] += nudge;
          return dot(normalized(std::move(group), weights), byOutputs);
        });
      }
    }
    run();
    return errorOf(gradient(), expected, norm_.shape);
  }

 private:
  const Buffer<float>& gradient() const { return norm_.target == Target::inPlace ? outputGradients_ : outputs_; }

  Buffer<float> outputGradients_;
};

struct Rotation : Rows {
  bool inverse;
};

class RopeTrial : public Trial {
 public:
  RopeTrial(Backend& backend, const Rotation& rotation) : backend_(backend), rotation_(rotation) {
    Inputs inputs;
    const size_t half = rotation.shape.size / 2;
    angles_ = inputs.uniform(rotation.rows * half, -4, 4);
    std::vector<float> cosSin(2 * angles_.size());
    for (size_t index = 0; index < angles_.size(); ++index) {
      const size_t cosine = index / half * 2 * half + index % half;
      cosSin[cosine] = std::cos(angles_[index]);
      cosSin[cosine + half] = std::sin(angles_[index]);
    }
    cosSin_ = Buffer(backend, cosSin);
    values_ = Buffer(backend, paddedRows(inputs, rotation.rows, rotation.shape));
  }

  void run() override {
    backend_.enqueue(Rope{rotation_.rows, rotation_.shape, cosSin_.address(), rotation_.inverse, values_.address()});
  }

  double check() override {
    const Padding heads = rotation_.shape;
    const size_t half = heads.size / 2;
    Doubles expected = doublesOf(values_.download());
    for (size_t start = 0; start < expected.size(); start += heads.groupWidth()) {
      for (size_t pair = 0; pair < half; ++pair) {
        double &x = expected[start + pair], &y = expected[start + pair + half];
        const double turn = angles_[start / heads.width() * half + pair];
        const double radius = std::hypot(x, y), angle = std::atan2(y, x) + (rotation_.inverse ? -turn : turn);
        x = radius * std::cos(angle);
        y = radius * std::sin(angle);
      }
    }
    run();
    return errorOf(values_, expected, heads);
  }

 private:
  Backend& backend_;
  Rotation rotation_;
  std::vector<float> angles_;
  Buffer<float> cosSin_, values_;
};

struct Gating : Rows {
  float spread;  // of the gates; beyond 88, their exponential overflows
  Gate gate = Gate::silu;
};

class GluTrial : public Trial {
 public:
  GluTrial(Backend& backend, const Gating& gating)
      : backend_(backend),
        gating_(gating),
        gates_(backend, paddedRows(random_, gating.rows, gating.shape, gating.spread)),
        ups_(backend, paddedRows(random_, gating.rows, gating.shape)),
        outputs_(poisoned(backend, gating.size())) {}

  void run() override { backend_.enqueue(operation()); }

  double check() override {
    const auto gates = gates_.download(), ups = ups_.download();
    Doubles expected(gates.size());
    for (size_t index = 0; index < gates.size(); ++index) expected[index] = gated(gates[index], ups[index]);
    run();
    // The backward pass reads them again.
    if (gates_.download() != gates || ups_.download() != ups) return INFINITY;
    return errorOf(outputs_, expected, gating_.shape);
  }

 protected:
  double gated(double gate, double up) const {
    if (gating_.gate == Gate::silu) return gate / (1 + std::exp(-gate)) * up;
    return gate / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * gate * gate * gate))) * up;
  }

  Glu operation() const {
    return {gating_.gate, gating_.rows, gating_.shape.width(), gates_.address(), ups_.address(), outputs_.address()};
  }

  Backend& backend_;
  Gating gating_;
  Inputs random_;
  Buffer<float> gates_, ups_, outputs_;
};

class GluGradientTrial : public GluTrial {
 public:
  GluGradientTrial(Backend& backend, const Gating& gating) : GluTrial(backend, gating) {
    outputs_.upload(paddedRows(random_, gating.rows, gating.shape));
  }

  void run() override { backend_.enqueue(GluGradient{operation()}); }

  double check() override {
    const auto gates = gates_.download(), ups = ups_.download(), gradients = outputs_.download();
    Doubles byGates(gates.size()), byUps(gates.size());
    for (size_t index = 0; index < gates.size(); ++index) {
      byGates[index] =
          gradients[index] * derivativeOf([&](double nudge) { return gated(gates[index] + nudge, ups[index]); });
      byUps[index] =
          gradients[index] * derivativeOf([&](double nudge) { return gated(gates[index], ups[index] + nudge); });
    }
    run();
    return std::max(errorOf(gates_, byGates, gating_.shape), errorOf(ups_, byUps, gating_.shape));
  }
};

class ScaleTrial : public Trial {
 public:
  ScaleTrial(Backend& backend, const Rows& rows) : backend_(backend), rows_(rows) {
    Inputs inputs;
    values_ = Buffer(backend, paddedRows(inputs, rows.rows, rows.shape));
  }

  void run() override { backend_.enqueue(ScaleRows{rows_.rows, rows_.shape.width(), kFactor, values_.address()}); }

  double check() override {
    Doubles expected = doublesOf(values_.download());
    for (double& value : expected) value *= kFactor;
    run();
    return errorOf(values_, expected, rows_.shape);
  }

 private:
  static constexpr float kFactor = 1.7f;

  Backend& backend_;
  Rows rows_;
  Buffer<float> values_;
};

struct Copy : Rows {
  bool gathers;
  bool scatters;
  bool throughBf16 = false;  // by way of rows with gaps between them
};

class CopyTrial : public Trial {
 public:
  CopyTrial(Backend& backend, const Copy& copy) : backend_(backend), copy_(copy) {
    Inputs inputs;
    const int room = copy.rows + 5;
    const Permutation shuffled(1, room);
    std::vector<int32_t> sourceRows, targetRows;
    for (int row = 0; row < copy.rows; ++row) {
      if (copy.gathers) sourceRows.push_back(inputs.below(room));
      if (copy.scatters) targetRows.push_back(shuffled[row]);
    }
    source_ = Buffer(backend, paddedRows(inputs, room, copy.shape));
    target_ = poisoned(backend, source_.size());
    sourceRows_ = Buffer(backend, sourceRows);
    targetRows_ = Buffer(backend, targetRows);
    between_ = Buffer<uint16_t>(backend, copy.throughBf16 ? room * (copy.shape.width() + kStripWidth) : 0);
  }

  void run() override {
    const int width = copy_.shape.width();
    const RowArray<const void> source{source_.address(), sourceRows_.address()};
    const RowArray<void> target{target_.address(), targetRows_.address()};
    if (!copy_.throughBf16) return backend_.enqueue(CopyRows{copy_.rows, width, source, target});
    const size_t stride = sizeof(uint16_t) * (width + kStripWidth);
    backend_.enqueue(CopyRows{copy_.rows, width, source, {between_.address(), target.rows, Precision::bf16, stride}});
    backend_.enqueue(CopyRows{copy_.rows, width, {between_.address(), target.rows, Precision::bf16, stride}, target});
  }

  double check() override {
    auto source = source_.download();
    for (float& value : source) value = copy_.throughBf16 ? static_cast<float>(nearestBf16(value)) : value;
    const auto sourceRows = sourceRows_.download(), targetRows = targetRows_.download();
    const size_t width = copy_.shape.width();
    auto expected = target_.download();
    for (int row = 0; row < copy_.rows; ++row) {
      std::copy_n(&source[(copy_.gathers ? sourceRows[row] : row) * width], width,
                  &expected[(copy_.scatters ? targetRows[row] : row) * width]);
    }
    run();
    Discrepancy discrepancy;
    discrepancy.compare(target_.download(), expected);
    return discrepancy.worst();
  }

 private:
  Backend& backend_;
  Copy copy_;
  Buffer<float> source_, target_;
  Buffer<int32_t> sourceRows_, targetRows_;
  Buffer<uint16_t> between_;
};

class SumTrial : public Trial {
 public:
  SumTrial(Backend& backend, const Rows& rows)
      : backend_(backend), rows_(rows), target_(poisoned(backend, rows.size())) {
    Inputs inputs;
    std::vector<int32_t> firsts{1};
    // Some rows have no terms.
    for (int row = 0; row < rows.rows; ++row) firsts.push_back(firsts.back() + (row + 3) % 4);
    firsts_ = Buffer(backend, firsts);
    source_ = Buffer(backend, paddedRows(inputs, firsts.back(), rows.shape));
    weights_ = Buffer(backend, inputs.uniform(firsts.back(), -2, 2));
  }

  void run() override {
    backend_.enqueue(SumRows{rows_.rows, rows_.shape.width(), source_.address(), weights_.address(), firsts_.address(),
                             target_.address()});
  }

  double check() override {
    const Doubles source = doublesOf(source_.download()), weights = doublesOf(weights_.download());
    const auto firsts = firsts_.download();
    const size_t width = rows_.shape.width();
    Doubles expected(target_.size());
    for (size_t index = 0; index < expected.size(); ++index) {
      for (int term = firsts[index / width]; term < firsts[index / width + 1]; ++term)
        expected[index] += weights[term] * source[term * width + index % width];
    }
    run();
    return errorOf(target_, expected, rows_.shape);
  }

 private:
  Backend& backend_;
  Rows rows_;
  Buffer<float> target_, source_, weights_;
  Buffer<int32_t> firsts_;
};

class MeasureTrial : public Trial {
 public:
  MeasureTrial(Backend& backend, int count)
      : backend_(backend), gradient_(backend, Inputs().uniform(count, -3, 3)), progress_(backend, 1) {}

  void run() override {
    backend_.enqueue(GradientNorm{static_cast<int>(gradient_.size()), gradient_.address(), progress_.address()});
  }

  double check() override {
    const auto sound = gradient_.download();
    Discrepancy discrepancy;
    for (const float spoilt : {NAN, -INFINITY}) {
      gradient_.upload({&spoilt, 1}, std::isnan(spoilt) ? sound.size() - 1 : 0);
      run();
      discrepancy.require(progress_.get().halt != Halt::no && !std::isfinite(progress_.get().norm));
      // One bad gradient must not halt the next step.
      gradient_.upload(sound);
      run();
      discrepancy.require(progress_.get().halt == Halt::no && gradient_.download() == sound);
      discrepancy.compare(progress_.get().norm, std::sqrt(dot(doublesOf(sound), doublesOf(sound))));
    }
    return discrepancy.worst();
  }

 private:
  Backend& backend_;
  Buffer<float> gradient_;
  Buffer<Progress> progress_;
};

template <class Kind, class Shape>
void add(std::vector<Case>& cases, const char* family, const Shape& shape, const std::string& detail = "",
         double tolerance = 1e-5) {
  const std::string name = text(family, " ", shape.rows, " x ", describe(shape.shape), detail);
  cases.push_back(makeCase<Kind>(name, Use::selfTest, tolerance, shape));
}

}  // namespace

void addRowCases(std::vector<Case>& cases) {
  // `shared` is just enough work for the CPU to share out among its threads.
  constexpr Rows single{1, {1, 2}}, whole{3, {2, 64}}, ragged{5, {3, 80}}, wide{2, {1, 290}}, shared{331, {3, 10}};
  for (const Norm& norm : {Norm{single, Target::apart}, Norm{whole, Target::inPlace}, Norm{wide, Target::apart, 0.02f},
                           Norm{ragged, Target::accumulating}, Norm{shared, Target::inPlace}}) {
    const char* const details[] = {"", ", in place", ", accumulating"};
    add<NormTrial>(cases, "rms norm", norm, details[static_cast<int>(norm.target)]);
    add<NormGradientTrial>(cases, "rms gradient", norm, details[static_cast<int>(norm.target)]);
  }
  for (const Rotation& rotation :
       {Rotation{single, false}, Rotation{whole, true}, Rotation{ragged, false}, Rotation{shared, true}}) {
    add<RopeTrial>(cases, "rotate", rotation, rotation.inverse ? ", inverse" : "");
  }
  for (const Gating& gating : {Gating{single, 1}, Gating{wide, 200}, Gating{{167, {1, 90}}, 6},
                               Gating{wide, 200, Gate::gelu}, Gating{ragged, 4, Gate::gelu}}) {
    const std::string gate = text(", ", kGateNames[static_cast<int>(gating.gate)]);
    add<GluTrial>(cases, "gate values", gating, gate);
    add<GluGradientTrial>(cases, "gate gradient", gating, gate);
  }
  for (const Rows& rows : {single, shared}) add<ScaleTrial>(cases, "scale rows", rows);
  for (const Copy& copy : {Copy{single, false, false}, Copy{ragged, true, false}, Copy{wide, false, true},
                           Copy{shared, true, true}, Copy{ragged, true, true, true}}) {
    add<CopyTrial>(cases, "copy rows", copy,
                   text(copy.gathers ? ", gathered" : "", copy.scatters ? ", scattered" : "",
                        copy.throughBf16 ? ", through bf16" : ""),
                   0);
  }
  for (const Rows& rows : {single, wide, shared}) add<SumTrial>(cases, "sum rows", rows);
  // The CPU sums in slices of 4096.
  for (const int count : {16, 4096, 4112, 20000})
    cases.push_back(makeCase<MeasureTrial>(text("measure gradient ", count), Use::selfTest, 1e-5, count));
}

}  // namespace whorl::checks
