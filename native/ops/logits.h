#pragma once

#include <cstdint>

#include "ops/gemm.h"

// Scoring and drawing tokens from a language model's logits.
namespace whorl {

// Scores one token for each row, by the softmax of the whole vocabulary. It may overwrite the logits. A row
// that holds NaN or +Infinity, or nothing finite, gets a NaN entropy.
struct ScoreLogits {
  int rows;
  int vocab;
  Strided<float> logits;
  double temperature;
  int32_t* tokens;
  float* logprobs;
  float* entropies;
  bool backward = false;  // whether the logits become the log probability's derivatives by them
};

// Tokens that a row may not draw. They are taken out after the limits, so the others keep their proportions.
struct Exclusions {
  const int32_t* starts = nullptr;  // row r's tokens are those from starts[r] to starts[r + 1]; null if no row has any
  const int32_t* tokens = nullptr;
  // Gets each row's chance of drawing none of them, had it been free to. At zero, its token means nothing.
  float* remaining = nullptr;
};

// Draws the tokens that it scores. The limits change what is drawn, and never the scores. A draw is
// Random(key).uniform(0, 1), along the vocabulary or, under a limit, likeliest first with ties to the lower token.
// Even a row that is not finite gets a token in range.
struct SampleLogits {
  ScoreLogits score;
  bool greedy;
  int topK;  // zero for none; it applies before topP
  double topP;
  const uint64_t* keys;  // per row
  Exclusions excluded = {};
};

}  // namespace whorl
