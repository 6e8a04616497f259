#include "llm/activations.h"

namespace whorl::llm {

Activations::Activations(ArenaCursor& cursor, const LayerSpec& spec, int hiddenWidth, int rank, size_t rows) {
  const auto take = [&](int width, bool exact = false) {
    arrays.push_back({cursor.take(rows, width), width, exact});
    return arrays.back().data;
  };
  const int queryWidth = spec.queryShape().width(), keyWidth = spec.keyShape().width();
  input = take(hiddenWidth, true);
  mlpInput = take(hiddenWidth, true);
  queries = take(queryWidth);
  keys = take(keyWidth);
  rawQueries = spec.qkNorm ? take(queryWidth) : queries;
  rawKeys = spec.qkNorm ? take(keyWidth) : keys;
  values = take(keyWidth);
  attended = take(queryWidth);
  gates = take(spec.mlpShape().width());
  ups = take(spec.mlpShape().width());
  if (spec.outputNorms) {
    attentionOutput = take(hiddenWidth);
    mlpOutput = take(hiddenWidth);
  }
  for (float*& array : lowRank) array = take(rank, true);
}

ActivationStore::ActivationStore(Backend& backend, const Weights& weights, const Adapter* adapter, Keep keep)
    : backend_(backend), fields_(weights.layers.size()) {
  const Architecture& architecture = weights.architecture;
  const int hiddenWidth = architecture.hiddenShape().width();
  const auto add = [&](int width, Precision precision) {
    return Field{std::exchange(rowBytes_, rowBytes_ + width * bytesOf(precision)), width, precision};
  };
  for (size_t layer = 0; layer < fields_.size() && keep != Keep::nothing; ++layer) {
    ArenaCursor nowhere;
    const Activations shapes(nowhere, architecture.layers[layer], hiddenWidth, adapter ? adapter->paddedRank() : 0, 0);
    for (const Activations::Array& array : shapes.arrays) {
      fields_[layer].push_back(add(array.width, array.exact ? Precision::f32 : weights.arithmetic));
      if (keep == Keep::layerInputs) break;
    }
  }
  output_ = add(keep == Keep::everything ? hiddenWidth : 0, Precision::f32);
}

void ActivationStore::save(int layer, const Activations& activations, Rows rows) const {
  const Activations::Array* array = activations.arrays.data();
  for (const Field& field : fields_[layer])
    backend_.enqueue(CopyRows{rows.count, field.width, {array++->data}, arrayOf(field, rows)});
}

void ActivationStore::load(int layer, const Activations& activations, Rows rows) const {
  const Activations::Array* array = activations.arrays.data();
  for (const Field& field : fields_[layer]) load(field, array++->data, rows);
}

void ActivationStore::saveOutput(const float* hiddenStates, Rows rows) const {
  backend_.enqueue(CopyRows{rows.count, output_.width, {hiddenStates}, arrayOf(output_, rows)});
}

void ActivationStore::loadOutput(float* hiddenStates, Rows rows) const { load(output_, hiddenStates, rows); }

void ActivationStore::load(const Field& field, float* target, Rows rows) const {
  const auto [data, places, precision, stride] = arrayOf(field, rows);
  backend_.enqueue(CopyRows{rows.count, field.width, {data, places, precision, stride}, {target}});
}

Recording::Recording(Backend& backend, const Weights& weights, const Adapter* adapter, int capacity)
    : capacity_(capacity),
      store_(backend, weights, adapter, Keep::everything),
      memory_(backend, capacity * store_.bytesPerRow(), Fill::none) {
  store_.place(memory_.address());
}

int32_t Recording::add(int32_t parent, int32_t token) {
  const auto rows = static_cast<int32_t>(children_.size());
  if (rows == capacity_ && !children_.contains(keyOf(parent, token))) return -1;
  return children_.try_emplace(keyOf(parent, token), rows).first->second;
}

std::optional<std::vector<int32_t>> Recording::find(const TokenTree& tree) const {
  std::vector<int32_t> rows;
  for (const int32_t parent : tree.parents) {
    const auto found = children_.find(keyOf(parent < 0 ? -1 : rows[parent], tree.tokens[rows.size()]));
    if (found == children_.end()) return std::nullopt;
    rows.push_back(found->second);
  }
  return rows;
}

}  // namespace whorl::llm
