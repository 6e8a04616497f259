/** As in native/core/limits.h, for the checks that must come before JavaScript allocates. */
export const limits = {
  threads: 256,
  hiddenLayers: 8,
  layerWidth: 4096,
  convLayers: 32,
  convChannels: 1024,
  convKernel: 16,
  spaceSize: 2 ** 20,
  policyOutputs: 2 ** 16,
  envs: 2 ** 20,
  rolloutSamples: 2 ** 28,
  epochs: 10_000,
  evaluationEpisodes: 1_000_000,
  coefficient: 1_000_000,
} as const;
