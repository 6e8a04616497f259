/** Rewards for prose answers: their form, their vocabulary and their agreement with a reference. */
export * as rewardLibrary from "./components.js";
