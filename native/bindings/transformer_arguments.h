#pragma once

#include "bindings/argument.h"
#include "llm/generation.h"
#include "llm/tree_pass.h"

// Checked copies of what JavaScript gives a transformer, which work on another thread can own.
namespace whorl::bindings {

// An absent field is as in Llama.
inline llm::LayerSpec readLayerSpec(const Argument& given) {
  const int headSize = given.field("headSize").integer(2, limits::kHeadSize);
  const int heads = given.field("heads").integer(1, limits::kTransformerWidth / headSize);
  const int kvHeads = given.field("kvHeads").integer(1, heads);
  if (headSize % 2 != 0) throw invalidArgument("headSize", "even", headSize);
  if (heads % kvHeads != 0) throw invalidArgument("heads", text("a multiple of kvHeads (", kvHeads, ")"), heads);
  const auto frequencies = given.field("ropeFrequencies").optionalArray<const float>(headSize / 2);
  requireFinite(frequencies, "ropeFrequencies");
  std::vector<float> ropeFrequencies(frequencies.begin(), frequencies.end());
  llm::LayerSpec spec{.heads = heads,
                      .kvHeads = kvHeads,
                      .headSize = headSize,
                      .intermediate = given.field("intermediate").integer(1, limits::kTransformerWidth),
                      .ropeFrequencies = std::move(ropeFrequencies),
                      .qkNorm = given.field("qkNorm").boolean()};
  if (const Argument scale = given.field("ropeScale"); !scale.absent()) spec.ropeScale = scale.real(0, 1e6);
  if (const Argument window = given.field("window"); !window.absent()) spec.window = window.integer(1, INT32_MAX);
  if (const Argument scale = given.field("attentionScale"); !scale.absent())
    spec.attentionScale = scale.real(1e-6, 1e6);
  if (const Argument gate = given.field("gate"); !gate.absent()) spec.gate = static_cast<Gate>(gate.oneOf(kGateNames));
  if (const Argument norms = given.field("outputNorms"); !norms.absent()) spec.outputNorms = norms.boolean();
  return spec;
}

inline llm::Architecture readArchitecture(Napi::Value value) {
  const Argument given(value, "architecture");
  llm::Architecture architecture{.vocab = given.field("vocab").integer(1, limits::kVocabulary),
                                 .hidden = given.field("hidden").integer(1, limits::kTransformerWidth),
                                 .normEpsilon = given.field("normEpsilon").real(0, 1),
                                 .layers = {}};
  if (const Argument scale = given.field("embeddingScale"); !scale.absent())
    architecture.embeddingScale = scale.real(0, 1e6);
  if (const Argument offset = given.field("normOffset"); !offset.absent()) architecture.normOffset = offset.real(0, 1);
  for (const Argument& layer : given.field("layers").items(1, limits::kTransformerLayers))
    architecture.layers.push_back(readLayerSpec(layer));
  return architecture;
}

template <class T>
T* findNamed(const std::map<std::string, T*>& named, const Argument& name, const char* kind) {
  const auto found = named.find(name.string());
  if (found == named.end()) throw name.refuse(text("the name of one of the model's ", kind));
  return found->second;
}

inline llm::TokenTree readTree(Napi::Value value, int vocab) {
  const Argument given(value, "tree");
  llm::TokenTree tree;
  tree.tokens = given.field("tokens").integers(limits::kTokens, 0, vocab - 1);
  const int rows = static_cast<int>(tree.tokens.size());
  tree.parents = given.field("parents").integers(rows, -1, rows);
  tree.targetRows = given.field("targetRows").integers(limits::kTokens, 0, rows - 1);
  tree.targetTokens = given.field("targetTokens").integers(limits::kTokens, 0, vocab - 1);
  bool sound = rows > 0 && tree.parents.size() == tree.tokens.size() &&
               tree.targetRows.size() == tree.targetTokens.size() &&
               std::is_sorted(tree.targetRows.begin(), tree.targetRows.end());
  for (int row = 0; sound && row < rows; ++row) sound = tree.parents[row] < row;
  if (!sound) throw given.refuse("tokens that each come after their parent, and targets in the order of their rows");
  return tree;
}

// Span i has spanRows[i] tokens, which take the last slots of its path. The paths lie end to end.
inline llm::Batch readBatch(Napi::Value value, int vocab, const llm::GenerationLimits& most) {
  const Argument given(value, "batch");
  llm::Batch batch{given.field("tokens").integers(most.rows, 0, vocab - 1),
                   {},
                   given.field("paths").integers(most.pathSlots, 0, most.slots - 1)};
  const auto spanRows = given.field("spanRows").integers(most.rows, 1, most.rows);
  const auto pathLengths = given.field("pathLengths").integers(most.rows, 1, most.pathSlots);
  size_t path = 0;
  bool sound = spanRows.size() == pathLengths.size();
  for (size_t span = 0; sound && span < spanRows.size(); path += pathLengths[span++]) {
    sound = spanRows[span] <= pathLengths[span] && path + pathLengths[span] <= batch.paths.size() &&
            batch.places.size() + spanRows[span] <= batch.tokens.size();
    for (int position = pathLengths[span] - spanRows[span]; sound && position < pathLengths[span]; ++position) {
      batch.places.push_back({static_cast<int32_t>(path), position});
    }
  }
  if (!sound || batch.places.size() != batch.tokens.size())
    throw given.refuse("spans that cover its tokens and fit its paths");
  return batch;
}

// A draw depends on its seed and its position alone.
inline llm::Draws readDraws(Napi::Value value, const llm::Batch& batch, const llm::GenerationLimits& most) {
  const Argument given(value, "draws");
  llm::Draws draws{.rows = given.field("rows").integers(most.draws, 0, batch.rows() - 1), .keys = {}, .settings = {}};
  for (const Argument& each : given.field("settings").items(draws.rows.size(), draws.rows.size())) {
    draws.settings.push_back({.temperature = each.field("temperature").number(0, limits::kTemperature),
                              .topK = each.field("topK").integer(0, INT32_MAX),
                              .topP = each.field("topP").number(0, 1)});
  }
  if (const Argument excluded = given.field("excluded"); !excluded.absent()) {
    size_t room = limits::kTokens;
    for (const Argument& tokens : excluded.items(draws.rows.size(), draws.rows.size()))
      room -= draws.excluded.emplace_back(tokens.integers(room, 0, limits::kVocabulary - 1)).size();
  }
  const auto seeds = given.field("seeds").array<const int32_t>(draws.rows.size());
  for (size_t draw = 0; draw < seeds.size(); ++draw) {
    draws.keys.push_back(childKey(rootKey(static_cast<uint32_t>(seeds[draw]), Purpose::tokens),
                                  batch.places[draws.rows[draw]].position));
  }
  return draws;
}

}  // namespace whorl::bindings
