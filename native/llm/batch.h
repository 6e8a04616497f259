#pragma once

#include <vector>

#include "ops/attention.h"

namespace whorl::llm {

// Tokens that go through the model together. ops/attention.h describes places and paths.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<Place> places;
  std::vector<int32_t> paths;

  int rows() const { return static_cast<int>(tokens.size()); }
};

// Tokens that follow one another, each computed once however many sequences pass through it.
struct TokenTree {
  std::vector<int32_t> tokens;
  std::vector<int32_t> parents;  // an earlier row, or -1
  // What is scored: each target is a token that follows some row. The rows do not fall.
  std::vector<int32_t> targetRows;
  std::vector<int32_t> targetTokens;
};

}  // namespace whorl::llm
