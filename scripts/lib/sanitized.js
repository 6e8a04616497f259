// One build under ASan and UBSan, whose objects the C++ tests, the fuzzer's addon and the emulated GPU share.
import { execFileSync } from "node:child_process";
import { buildWithCmake } from "./addon.js";

/**
 * @param {"native_tests" | "whorl" | "emulated"} target
 * @returns {string} The folder, with programs in it and addons in its Release/.
 */
export function buildSanitized(target) {
  const settings = {
    WHORL_SANITIZE: "address,undefined",
    WHORL_CUDA: "emulated",
    WHORL_WERROR: true,
    CMAKE_CXX_COMPILER: "g++",
  };
  return buildWithCmake("sanitized", settings, target);
}

/** For LD_PRELOAD. Node was not built with ASan, which must be loaded first and must find the C++ library there. */
export function sanitizerPreload() {
  const pathOf = (/** @type {string} */ name) =>
    execFileSync("g++", [`-print-file-name=${name}`], { encoding: "utf8" });
  return ["libasan.so", "libstdc++.so"].map((name) => pathOf(name).trim()).join(":");
}
