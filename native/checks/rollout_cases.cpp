#include "checks/support.h"

namespace whorl::checks {
namespace {

constexpr double kScanError = 1e-5;
constexpr float kGamma = 0.97f, kLambda = 0.9f;

struct Grid {
  int rows;
  int columns;
  float endChance = 0.04f;  // of each kind of ending, at each step

  size_t size() const { return static_cast<size_t>(rows) * columns; }
};

// Rewards and episode ends, for `rows` steps of `columns` environments.
class EpisodesTrial : public Trial {
 protected:
  EpisodesTrial(Backend& backend, const Grid& grid)
      : backend_(backend),
        grid_(grid),
        rewards_(backend, inputs_.uniform(grid.size(), -1, 2)),
        terminated_(backend, inputs_.flags(grid.size(), grid.endChance)),
        truncated_(backend, inputs_.flags(grid.size(), grid.endChance)) {}

  Inputs inputs_;
  Backend& backend_;
  Grid grid_;
  Buffer<float> rewards_;
  Buffer<uint8_t> terminated_, truncated_;
};

class GaeTrial : public EpisodesTrial {
 public:
  GaeTrial(Backend& backend, const Grid& grid)
      : EpisodesTrial(backend, grid),
        values_(backend, inputs_.uniform(grid.size(), -3, 3)),
        lastValues_(backend, inputs_.uniform(grid.columns, -3, 3)),
        advantages_(poisoned(backend, grid.size())),
        returns_(poisoned(backend, grid.size())),
        errorFlag_(backend, 1) {
    auto finalValues = inputs_.uniform(grid.size(), -3, 3);
    const auto terminated = terminated_.download(), truncated = truncated_.download();
    for (size_t sample = 0; sample < grid.size(); ++sample) {
      if (terminated[sample] || !truncated[sample]) finalValues[sample] = NAN;
    }
    finalValues_ = Buffer(backend, finalValues);
    bytes = static_cast<double>(grid.size()) * kGaeBytesPerSample;
  }

  void run() override {
    backend_.enqueue(Gae{grid_.rows, grid_.columns, rewards_.address(), values_.address(), terminated_.address(),
                         truncated_.address(), finalValues_.address(), lastValues_.address(), kGamma, kLambda,
                         advantages_.address(), returns_.address(), errorFlag_.address()});
  }

  double check() override {
    run();
    const auto rewards = rewards_.download(), values = values_.download();
    const auto finalValues = finalValues_.download(), lastValues = lastValues_.download();
    const auto terminated = terminated_.download(), truncated = truncated_.download();
    Doubles advantages(grid_.size()), returns(grid_.size());
    Doubles nextValues(lastValues.begin(), lastValues.end()), carried(grid_.columns);
    for (size_t sample = grid_.size(); sample-- > 0;) {
      double &nextValue = nextValues[sample % grid_.columns], &advantage = carried[sample % grid_.columns];
      if (truncated[sample]) nextValue = finalValues[sample], advantage = 0;
      if (terminated[sample]) nextValue = 0, advantage = 0;
      advantage = rewards[sample] + kGamma * nextValue - values[sample] + kGamma * advantage * kLambda;
      nextValue = values[sample];
      advantages[sample] = advantage;
      returns[sample] = advantage + values[sample];
    }
    Discrepancy discrepancy;
    discrepancy.compare(advantages_.download(), advantages);
    discrepancy.compare(returns_.download(), returns);
    discrepancy.require(setsErrorFlag(errorFlag_, rewards_, grid_.size() / 2, NAN));
    return discrepancy.worst();
  }

 private:
  Buffer<float> values_, finalValues_, lastValues_, advantages_, returns_;
  Buffer<int32_t> errorFlag_;
};

class TrackEpisodesTrial : public EpisodesTrial {
 public:
  TrackEpisodesTrial(Backend& backend, const Grid& grid)
      : EpisodesTrial(backend, grid),
        skipped_(backend, inputs_.flags(grid.size(), 0.1f)),
        running_(backend, std::vector<RunningEpisode>(grid.columns, kCarriedIn)),
        discounted_(poisoned(backend, grid.size())),
        elapsed_(poisoned(backend, grid.size())),
        finished_(backend, 1) {}

  void run() override {
    backend_.enqueue(TrackEpisodes{grid_.rows, grid_.columns, rewards_.address(), terminated_.address(),
                                   truncated_.address(), skipped_.address(), kGamma, running_.address(),
                                   discounted_.address(), finished_.address(), elapsed_.address()});
  }

  double check() override {
    run();
    const auto rewards = rewards_.download();
    const auto terminated = terminated_.download(), truncated = truncated_.download(), skipped = skipped_.download();
    const auto running = running_.download();
    Discrepancy discrepancy;
    Doubles discounted(grid_.size(), NAN), elapsed = discounted, finished(5);
    double longest = 0;
    for (int env = 0; env < grid_.columns; ++env) {
      auto [total, length, sum] = kCarriedIn;
      for (size_t sample = env; sample < grid_.size(); sample += grid_.columns) {
        if (skipped[sample]) continue;
        elapsed[sample] = length;
        total += rewards[sample], length += 1;
        longest = std::max(longest, length);
        discounted[sample] = sum = sum * kGamma + rewards[sample];
        if (!terminated[sample] && !truncated[sample]) continue;
        finished = {finished[0] + 1, finished[1] + total, finished[2] + length, finished[3] + terminated[sample],
                    finished[4] + terminated[sample] * length};
        total = length = sum = 0;
      }
      discrepancy.compare(Doubles{running[env].total, running[env].length, running[env].discounted},
                          Doubles{total, length, sum});
    }
    const EpisodeTotals totals = finished_.get();
    discrepancy.compare(
        Doubles{totals.count, totals.total, totals.length, totals.terminations, totals.terminatedLength}, finished);
    discrepancy.require(totals.longest == longest);
    discrepancy.compare(elapsed_.download(), elapsed);
    discrepancy.compare(discounted_.download(), discounted);
    return discrepancy.worst();
  }

 private:
  static constexpr RunningEpisode kCarriedIn{2.5, 3, 1.5};
  Buffer<uint8_t> skipped_;
  Buffer<RunningEpisode> running_;
  Buffer<float> discounted_, elapsed_;
  Buffer<EpisodeTotals> finished_;
};

// Adds the rows in two parts, around a mean that would swamp a plain sum of squares.
class MomentsTrial : public Trial {
 public:
  MomentsTrial(Backend& backend, const Grid& grid)
      : backend_(backend),
        grid_(grid),
        values_(backend, inputs_.uniform(grid.size(), 99999, 100002)),
        skipped_(backend, inputs_.flags(grid.rows, grid.rows > 2 ? 0.1f : 0)),
        moments_(backend, momentsSize(grid.columns)),
        shift_(poisoned(backend, grid.columns)),
        scale_(poisoned(backend, grid.columns)) {}

  void run() override {
    const auto add = [&](int first, int end) {
      backend_.enqueue(AddMoments{end - first, grid_.columns, values_.address() + first * grid_.columns,
                                  skipped_.address() + first, moments_.address(), shift_.address(), scale_.address()});
    };
    add(0, grid_.rows / 3);
    add(grid_.rows / 3, grid_.rows);
  }

  double check() override {
    run();
    const auto values = values_.download();
    const auto skipped = skipped_.download();
    const auto count = static_cast<double>(std::count(skipped.begin(), skipped.end(), 0));
    Doubles means(grid_.columns), variances(grid_.columns), scales;
    for (size_t index = 0; index < values.size(); ++index) {
      if (!skipped[index / grid_.columns]) means[index % grid_.columns] += values[index] / count;
    }
    for (size_t index = 0; index < values.size(); ++index) {
      const double distance = values[index] - means[index % grid_.columns];
      if (!skipped[index / grid_.columns]) variances[index % grid_.columns] += distance * distance / count;
    }
    for (const double variance : variances) scales.push_back(1 / std::sqrt(variance + 1e-8));

    const Doubles moments = moments_.download();
    const auto firstVariance = moments.begin() + 1 + grid_.columns;
    Discrepancy discrepancy;
    discrepancy.require(moments[0] == count);
    for (int column = 0; column < grid_.columns; ++column) discrepancy.compare(moments[1 + column] - means[column], 0);
    discrepancy.compare(Doubles(firstVariance, moments.end()), variances);
    discrepancy.compare(shift_.download(), means);
    discrepancy.compare(scale_.download(), scales);
    return discrepancy.worst();
  }

 private:
  Inputs inputs_;
  Backend& backend_;
  Grid grid_;
  Buffer<float> values_;
  Buffer<uint8_t> skipped_;
  Buffer<double> moments_;
  Buffer<float> shift_, scale_;
};

// A first rollout, whose episodes terminate either at will or all at one step.
class CenterRewardsTrial : public EpisodesTrial {
 public:
  struct Shape {
    Grid grid;
    bool sameLength;
  };

  CenterRewardsTrial(Backend& backend, const Shape& shape)
      : EpisodesTrial(backend, shape.grid),
        sameLength_(shape.sameLength),
        skipped_(backend, inputs_.flags(grid_.size(), 0.1f)),
        stepsLeft_(backend, grid_.size()),
        update_(backend, 1),
        rolloutRewards_(backend, std::vector{kRewards}),
        returns_(backend, std::vector{kRewards}),
        valueShift_(backend, 1),
        episodes_(backend, std::vector{EpisodeTotals{5, 0, 0, 4, 4.0 * kLength - !sameLength_, kLength}}),
        centering_(backend, 1) {
    for (size_t sample = 0; sample < grid_.size(); ++sample) elapsed_.push_back(static_cast<float>(sample % kLength));
  }

  void run() override {
    stepsLeft_.upload(elapsed_);
    backend_.enqueue(CenterRewards{static_cast<int>(grid_.size()), terminated_.address(), skipped_.address(), kGamma,
                                   update_.address(), rolloutRewards_.address(), episodes_.address(),
                                   centering_.address(), returns_.address(), rewards_.address(), stepsLeft_.address(),
                                   valueShift_.address()});
  }

  double check() override {
    const auto given = rewards_.download();
    const auto terminated = terminated_.download(), skipped = skipped_.download();
    const double gamma = kGamma, offset = kRewards.mean / (1 - gamma * (1 - 4 / kRewards.count));
    Doubles after(kLength);  // the discounted steps that follow each one of an episode
    for (int step = kLength - 1; step-- > 0;) after[step] = gamma * (1 + after[step + 1]);
    Doubles rewards(grid_.size()), stepsLeft(grid_.size(), -1);
    for (size_t sample = 0; sample < grid_.size(); ++sample) {
      if (skipped[sample]) continue;
      // Potential-based shaping, with one potential for all states.
      const double shaping = (terminated[sample] ? 0 : gamma * offset) - offset;
      rewards[sample] = given[sample] + (sameLength_ ? -kRewards.mean : shaping);
      if (sameLength_) stepsLeft[sample] = after[sample % kLength] / after[0];
    }
    run();
    const RewardCentering centering = centering_.get();
    Discrepancy discrepancy;
    discrepancy.compare(rewards_.download(), rewards);
    discrepancy.compare(stepsLeft_.download(), stepsLeft);
    discrepancy.compare(valueShift_.get(), sameLength_ ? 0 : -offset);
    discrepancy.compare(Doubles{centering.valueOffset, centering.valueSpan},
                        sameLength_ ? Doubles{kRewards.mean, kRewards.mean * after[0]} : Doubles{offset, 0});
    return discrepancy.worst();
  }

 private:
  static constexpr int kLength = 7;
  static constexpr ScalarMoments kRewards{40, 0.5, 0.75};
  bool sameLength_;
  std::vector<float> elapsed_;
  Buffer<uint8_t> skipped_;
  Buffer<float> stepsLeft_;
  Buffer<int64_t> update_;
  Buffer<ScalarMoments> rolloutRewards_, returns_;
  Buffer<double> valueShift_;
  Buffer<EpisodeTotals> episodes_;
  Buffer<RewardCentering> centering_;
};

class ScaleRewardsTrial : public EpisodesTrial {
 public:
  ScaleRewardsTrial(Backend& backend, const Grid& grid)
      : EpisodesTrial(backend, grid),
        scale_(backend, std::vector<float>{kScale}),
        bias_(backend, std::vector<float>{1}),
        shift_(backend, Doubles{0.5}) {}

  void run() override {
    backend_.enqueue(ScaleRewards{static_cast<int>(grid_.size()), scale_.address(), rewards_.address(),
                                  kNormalizedLimit, shift_.address(), bias_.address()});
  }

  double check() override {
    Doubles expected;
    for (const double reward : rewards_.download()) expected.push_back(std::clamp(reward * kScale, -10.0, 10.0));
    run();
    Discrepancy discrepancy;
    discrepancy.compare(rewards_.download(), expected);
    discrepancy.compare(bias_.get(), 1 + 0.5 * kScale);
    return discrepancy.worst();
  }

 private:
  static constexpr float kScale = 13;
  Buffer<float> scale_, bias_;
  Buffer<double> shift_;
};

}  // namespace

void addRolloutCases(std::vector<Case>& cases) {
  for (const Grid& grid : {Grid{1, 1}, Grid{1000, 1}, Grid{33, 17}, Grid{130, 531}, Grid{9001, 3}}) {
    const std::string shape = text(grid.rows, " x ", grid.columns);
    cases.push_back(makeCase<GaeTrial>("gae " + shape, Use::selfTest, kScanError, grid));
    cases.push_back(makeCase<TrackEpisodesTrial>("track episodes " + shape, Use::selfTest, kScanError, grid));
    cases.push_back(makeCase<MomentsTrial>("moments " + shape, Use::selfTest, kScanError, grid));
    cases.push_back(makeCase<ScaleRewardsTrial>("scale rewards " + shape, Use::selfTest, kScanError, grid));
  }
  for (const bool sameLength : {false, true}) {
    cases.push_back(makeCase<CenterRewardsTrial>(text("center rewards, ", sameLength ? "one length" : "any length"),
                                                 Use::selfTest, kScanError,
                                                 CenterRewardsTrial::Shape{{33, 17}, sameLength}));
  }
  // Unbroken episodes carry an advantage across every seam of a scan.
  for (const Grid& grid : {Grid{40001, 1, 0}, Grid{33001, 2, 0}, Grid{2100, 37, 0}}) {
    cases.push_back(makeCase<GaeTrial>(text("gae ", grid.rows, " x ", grid.columns), Use::selfTest, kScanError, grid));
  }
  cases.push_back(makeCase<GaeTrial>("gae 1024 x 4096", Use::benchmark, kScanError, Grid{1024, 4096}));
  cases.push_back(makeCase<GaeTrial>("gae 4194304 x 1", Use::benchmark, kScanError, Grid{4194304, 1}));
}

}  // namespace whorl::checks
