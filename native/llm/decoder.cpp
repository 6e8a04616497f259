#include "llm/decoder.h"

#include "core/trigonometry.h"

namespace whorl::llm {

Decoder::Decoder(Backend& backend, const Weights& weights, const Adapter* adapter)
    : backend_(backend), weights_(weights), architecture_(weights.architecture), adapter_(adapter) {
  for (const LayerSpec& spec : architecture_.layers) {
    const auto shared = std::find_if(tables_.begin(), tables_.end(), [&](const PositionTables& tables) {
      return tables.spec->kvHeads == spec.kvHeads && tables.spec->ropeFrequencies == spec.ropeFrequencies &&
             tables.spec->ropeScale == spec.ropeScale;
    });
    tablesOfLayer_.push_back(shared - tables_.begin());
    if (shared == tables_.end()) tables_.push_back({&spec, nullptr, nullptr});
  }
}

void Decoder::allocate(ArenaCursor& cursor, size_t rows, size_t pathSlots, bool backward) {
  const int hiddenWidth = architecture_.hiddenShape().width(), mlpWidth = architecture_.widest(&LayerSpec::mlpShape);
  tokens_ = cursor.take<int32_t>(rows);
  paths_ = cursor.take<int32_t>(pathSlots);
  places_ = cursor.take<Place>(rows);
  for (PositionTables& tables : tables_) {
    tables.cacheRows = cursor.take<int32_t>(rows, tables.spec->kvHeads);
    tables.rope = cursor.take(rows, 2 * tables.spec->ropeFrequencies.size());
  }
  hiddenStates_ = cursor.take(rows, hiddenWidth);
  normed_ = cursor.take(rows, hiddenWidth);
  gated_ = cursor.take(rows, mlpWidth);
  const int queryWidth = architecture_.widest(&LayerSpec::queryShape);
  const bool rounds = weights_.arithmetic == Precision::bf16;
  rounded_ = cursor.take<uint16_t>(rows, rounds ? std::max({hiddenWidth, queryWidth, mlpWidth}) : 0);
  activations_.clear();
  const ArenaCursor start = cursor;
  for (const LayerSpec& spec : architecture_.layers) {
    ArenaCursor own = start;
    activations_.emplace_back(own, spec, hiddenWidth, adapter_ ? adapter_->paddedRank() : 0, rows);
    if (own.used() > cursor.used()) cursor = own;
  }
  if (!backward) return;
  const int keyWidth = architecture_.widest(&LayerSpec::keyShape);
  normedGradient_ = cursor.take(rows, hiddenWidth);
  gatedGradient_ = cursor.take(rows, mlpWidth);
  attendedGradient_ = cursor.take(rows, queryWidth);
  queryGradient_ = cursor.take(rows, queryWidth);
  keyGradient_ = cursor.take(rows, keyWidth);
  valueGradient_ = cursor.take(rows, keyWidth);
  lowRankGradient_ = cursor.take(rows, adapter_ ? adapter_->paddedRank() : 0);
}

void Decoder::begin(const Batch& batch) {
  rows_ = batch.rows();
  upload(backend_, tokens_, batch.tokens);
  upload(backend_, paths_, batch.paths);
  upload(backend_, places_, batch.places);
  for (const PositionTables& tables : tables_) fill(tables, batch);
  backend_.enqueue(Embed{weights_.embedding.view(), rows_, tokens_, hiddenStates_});
  if (architecture_.embeddingScale != 1)
    backend_.enqueue(
        ScaleRows{rows_, architecture_.hiddenShape().width(), architecture_.embeddingScale, hiddenStates_});
}

void Decoder::fill(const PositionTables& tables, const Batch& batch) {
  const LayerSpec& spec = *tables.spec;
  const size_t half = spec.ropeFrequencies.size();
  std::vector<int32_t> cacheRows;
  std::vector<float> rope(2 * half * rows_);
  for (size_t row = 0; row < batch.places.size(); ++row) {
    const auto [path, position] = batch.places[row];
    for (int head = 0; head < spec.kvHeads; ++head)
      cacheRows.push_back(static_cast<int32_t>(cacheRow(batch.paths[path + position], head, spec.kvHeads)));
    for (size_t pair = 0; pair < half; ++pair) {
      // The angle is rounded to float32, as it was when the model was trained.
      const auto [sine, cosine] = sineCosine(static_cast<float>(position) * spec.ropeFrequencies[pair]);
      rope[2 * half * row + pair] = static_cast<float>(cosine) * spec.ropeScale;
      rope[2 * half * row + half + pair] = static_cast<float>(sine) * spec.ropeScale;
    }
  }
  upload(backend_, tables.cacheRows, cacheRows);
  upload(backend_, tables.rope, rope);
}

Attend Decoder::attention(const LayerSpec& spec, const Activations& kept, const KvCacheLayer* cache,
                          float* outputs) const {
  return {.rows = rows_,
          .heads = spec.queryShape(),
          .kvHeads = spec.kvHeads,
          .places = places_,
          .paths = paths_,
          .queries = kept.queries,
          .keys = cache ? cache->keys : kept.keys,
          .values = cache ? cache->values : kept.values,
          .outputs = outputs,
          .cached = cache != nullptr,
          .window = spec.window,
          .scale = spec.attentionScale,
          .kvPrecision = cache ? weights_.arithmetic : Precision::f32};
}

void Decoder::copyHidden(const float* source, float* target) {
  backend_.enqueue(CopyRows{rows_, architecture_.hiddenShape().width(), {source}, {target}});
}

void Decoder::roundAsStored(float* array, int width) {
  if (weights_.arithmetic != Precision::bf16) return;
  backend_.enqueue(CopyRows{rows_, width, {array}, {rounded_, nullptr, Precision::bf16}});
  backend_.enqueue(CopyRows{rows_, width, {rounded_, nullptr, Precision::bf16}, {array}});
}

void Decoder::forward(int layer, bool keeping, const KvCacheLayer* cache) {
  const Activations& kept = activations_[layer];
  const LayerSpec& spec = architecture_.layers[layer];
  const Layer& frozen = weights_.layers[layer];
  const PositionTables& tables = tables_[tablesOfLayer_[layer]];
  const Padding hidden = architecture_.hiddenShape(), queries = spec.queryShape(), keys = spec.keyShape();

  if (keeping) copyHidden(hiddenStates_, kept.input);
  backend_.enqueue(norm(frozen.attentionNorm, hidden, rows_, hiddenStates_, normed_));
  linearForward(frozen.query, normed_, kept, kept.rawQueries);
  linearForward(frozen.key, normed_, kept, kept.rawKeys, Flow::sameInputs);
  linearForward(frozen.value, normed_, kept, kept.values, Flow::sameInputs);
  if (spec.qkNorm) {
    backend_.enqueue(norm(frozen.queryNorm, queries, rows_, kept.rawQueries, kept.queries));
    backend_.enqueue(norm(frozen.keyNorm, keys, rows_, kept.rawKeys, kept.keys));
  }
  if (!spec.ropeFrequencies.empty()) {
    backend_.enqueue(Rope{rows_, queries, tables.rope, false, kept.queries});
    backend_.enqueue(Rope{rows_, keys, tables.rope, false, kept.keys});
  }
  if (cache) {
    const auto append = [&](const float* rows, void* cached) {
      backend_.enqueue(
          CopyRows{rows_ * keys.count, keys.groupWidth(), {rows}, {cached, tables.cacheRows, weights_.arithmetic}});
    };
    append(kept.keys, cache->keys);
    append(kept.values, cache->values);
  } else {
    // So that a pass scores tokens as generation drew them.
    roundAsStored(kept.keys, keys.width());
    roundAsStored(kept.values, keys.width());
  }
  backend_.enqueue(attention(spec, kept, cache, kept.attended));
  addToHiddenStates(frozen.output, kept.attended, kept, frozen.attentionOutputNorm, kept.attentionOutput);
  if (keeping) copyHidden(hiddenStates_, kept.mlpInput);

  backend_.enqueue(norm(frozen.mlpNorm, hidden, rows_, hiddenStates_, normed_));
  linearForward(frozen.gate, normed_, kept, kept.gates);
  linearForward(frozen.up, normed_, kept, kept.ups, Flow::sameInputs);
  backend_.enqueue(Glu{spec.gate, rows_, spec.mlpShape().width(), kept.gates, kept.ups, gated_});
  addToHiddenStates(frozen.down, gated_, kept, frozen.mlpOutputNorm, kept.mlpOutput);
}

void Decoder::recompute(int layer) {
  copyHidden(activations_[layer].input, hiddenStates_);
  forward(layer, true);
  for (const auto& [array, width, exact] : activations_[layer].arrays) {
    if (!exact) roundAsStored(array, width);
  }
}

// The norms' and the gate's outputs are cheap, so they are computed again and not kept.
void Decoder::backward(int layer, float* hiddenGradient, float* adapterGradient) {
  const Activations& kept = activations_[layer];
  const LayerSpec& spec = architecture_.layers[layer];
  const Layer& frozen = weights_.layers[layer];
  const PositionTables& tables = tables_[tablesOfLayer_[layer]];
  const Padding hidden = architecture_.hiddenShape(), queries = spec.queryShape(), keys = spec.keyShape();
  const int intermediate = spec.mlpShape().width();
  const auto back = [&](const Linear& linear, const float* inputs, LinearGradients gradients) {
    linearBackward(linear, inputs, kept, gradients, adapterGradient);
  };

  backend_.enqueue(Glu{spec.gate, rows_, intermediate, kept.gates, kept.ups, gated_});
  back(frozen.down, gated_,
       {throughOutputNorm(frozen.mlpOutputNorm, kept.mlpOutput, hiddenGradient), gatedGradient_, false});
  backend_.enqueue(GluGradient{{spec.gate, rows_, intermediate, kept.gates, kept.ups, gatedGradient_}});
  backend_.enqueue(norm(frozen.mlpNorm, hidden, rows_, kept.mlpInput, normed_));
  back(frozen.gate, normed_, {kept.gates, normedGradient_, false});
  back(frozen.up, normed_, {kept.ups, normedGradient_, true});
  backend_.enqueue(
      RmsNormGradient{norm(frozen.mlpNorm, hidden, rows_, kept.mlpInput, normedGradient_), hiddenGradient, true});

  back(frozen.output, kept.attended,
       {throughOutputNorm(frozen.attentionOutputNorm, kept.attentionOutput, hiddenGradient), attendedGradient_, false});
  backend_.enqueue(
      AttendGradient{attention(spec, kept, nullptr, attendedGradient_), queryGradient_, keyGradient_, valueGradient_});
  if (!spec.ropeFrequencies.empty()) {
    backend_.enqueue(Rope{rows_, queries, tables.rope, true, queryGradient_});
    backend_.enqueue(Rope{rows_, keys, tables.rope, true, keyGradient_});
  }
  if (spec.qkNorm) {
    backend_.enqueue(RmsNormGradient{norm(frozen.queryNorm, queries, rows_, kept.rawQueries, queryGradient_),
                                     queryGradient_, false});
    backend_.enqueue(
        RmsNormGradient{norm(frozen.keyNorm, keys, rows_, kept.rawKeys, keyGradient_), keyGradient_, false});
  }
  backend_.enqueue(norm(frozen.attentionNorm, hidden, rows_, kept.input, normed_));
  back(frozen.query, normed_, {queryGradient_, normedGradient_, false});
  back(frozen.key, normed_, {keyGradient_, normedGradient_, true});
  back(frozen.value, normed_, {valueGradient_, normedGradient_, true});
  backend_.enqueue(
      RmsNormGradient{norm(frozen.attentionNorm, hidden, rows_, kept.input, normedGradient_), hiddenGradient, true});
}

// `unnormed` takes the linear's outputs. It is null in a layer without output norms.
void Decoder::addToHiddenStates(const Linear& linear, const float* inputs, const Activations& kept,
                                const FrozenVector& outputNorm, float* unnormed) {
  if (!unnormed) return linearForward(linear, inputs, kept, hiddenStates_, Flow::accumulate);
  linearForward(linear, inputs, kept, unnormed);
  RmsNorm added = norm(outputNorm, architecture_.hiddenShape(), rows_, unnormed, hiddenStates_);
  added.residual = hiddenStates_;
  backend_.enqueue(added);
}

// The gradient by the outputs of the linear in addToHiddenStates.
const float* Decoder::throughOutputNorm(const FrozenVector& outputNorm, const float* unnormed, float* hiddenGradient) {
  if (!unnormed) return hiddenGradient;
  backend_.enqueue(RmsNormGradient{norm(outputNorm, architecture_.hiddenShape(), rows_, unnormed, hiddenGradient),
                                   normedGradient_, false});
  return normedGradient_;
}

void Decoder::linearForward(const Linear& linear, const float* inputs, const Activations& kept, float* outputs,
                            Flow flow) {
  const Matrix matrix = linear.weight.view();
  backend_.enqueue(Project{.matrix = matrix,
                           .rows = rows_,
                           .from = {inputs, static_cast<size_t>(matrix.inputs)},
                           .to = {outputs, static_cast<size_t>(matrix.outputs)},
                           .accumulate = flow == Flow::accumulate,
                           .bias = linear.bias.data.address(),
                           .arithmetic = weights_.arithmetic,
                           .sameRows = flow == Flow::sameInputs});
  const Adapter::Factors* factors = adapter_ ? adapter_->factorsOf(linear) : nullptr;
  if (!factors) return;
  const auto [a, b] = *factors;
  const float* parameters = adapter_->parameters().values().address();
  const int rank = adapter_->paddedRank();
  float* const lowRank = kept.lowRank[linear.place];
  backend_.enqueue(Gemm{.rows = rows_,
                        .columns = rank,
                        .depth = matrix.inputs,
                        .a = inputs,
                        .b = parameters + a,
                        .c = lowRank,
                        .scale = adapter_->scale()});
  backend_.enqueue(Gemm{.rows = rows_,
                        .columns = matrix.outputs,
                        .depth = rank,
                        .a = lowRank,
                        .b = parameters + b,
                        .c = outputs,
                        .accumulate = true});
}

void Decoder::linearBackward(const Linear& linear, const float* inputs, const Activations& kept,
                             LinearGradients gradients, float* adapterGradient) {
  const Matrix matrix = linear.weight.view();
  backend_.enqueue(Project{.matrix = matrix,
                           .transposed = true,
                           .rows = rows_,
                           .from = {gradients.outputs, static_cast<size_t>(matrix.outputs)},
                           .to = {gradients.inputs, static_cast<size_t>(matrix.inputs)},
                           .accumulate = gradients.accumulate,
                           .arithmetic = weights_.arithmetic});
  const Adapter::Factors* factors = adapter_->factorsOf(linear);
  if (!factors) return;
  const auto [a, b] = *factors;
  const float* parameters = adapter_->parameters().values().address();
  const int rank = adapter_->paddedRank();
  const auto addOuterProduct = [&](const float* left, int height, const float* right, int width, float* sums) {
    backend_.enqueue(Gemm{.rows = height,
                          .columns = width,
                          .depth = rows_,
                          .a = left,
                          .aTransposed = true,
                          .b = right,
                          .c = sums,
                          .accumulate = true});
  };
  addOuterProduct(kept.lowRank[linear.place], rank, gradients.outputs, matrix.outputs, adapterGradient + b);
  backend_.enqueue(Gemm{.rows = rows_,
                        .columns = rank,
                        .depth = matrix.outputs,
                        .a = gradients.outputs,
                        .b = parameters + b,
                        .bTransposed = true,
                        .c = lowRankGradient_,
                        .scale = adapter_->scale()});
  addOuterProduct(inputs, matrix.inputs, lowRankGradient_, rank, adapterGradient + a);
  backend_.enqueue(Gemm{.rows = rows_,
                        .columns = matrix.inputs,
                        .depth = rank,
                        .a = lowRankGradient_,
                        .b = parameters + a,
                        .bTransposed = true,
                        .c = gradients.inputs,
                        .accumulate = true});
}

}  // namespace whorl::llm
