#pragma once

#include "core/portable.h"

namespace whorl {

struct Moments {
  double count;
  double mean;
  double spread;  // the sum of squared distances from the mean

  // Chan, Golub and LeVeque's merge of two groups.
  WHORL_PORTABLE void add(const Moments& other) {
    if (other.count == 0) return;
    const double gap = other.mean - mean, share = other.count / (count + other.count);
    spread += other.spread + gap * gap * count * share;
    mean += gap * share;
    count += other.count;
  }
};

// From sums of the values' distances from one of them, which lose nothing to a large mean.
WHORL_PORTABLE Moments momentsAround(double origin, double count, double sum, double squares) {
  if (count == 0) return {};
  const double spread = squares - sum * sum / count;
  return {count, origin + sum / count, spread < 0 ? 0 : spread};
}

class MomentsSum {
 public:
  WHORL_PORTABLE void add(double value) {
    if (count_ == 0) origin_ = value;
    const double distance = value - origin_;
    count_ += 1;
    sum_ += distance;
    squares_ += distance * distance;
  }

  WHORL_PORTABLE Moments moments() const { return momentsAround(origin_, count_, sum_, squares_); }

 private:
  int count_ = 0;
  double origin_ = 0, sum_ = 0, squares_ = 0;
};

}  // namespace whorl
