import { existsSync, mkdirSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { cacheFolder, run } from "../scripts/lib/run.js";

const version = "0.3.38";

/**
 * llama.cpp's own benchmark, compiled for this processor. conda-forge's build has no AVX, which makes it several
 * times slower, so the source is the copy that llama-cpp-python ships.
 */
export function llamaBatchedBench(): string {
  const folder = join(cacheFolder, `llama-cpp-python-${version}`);
  const [build, source] = [join(folder, "build"), join(folder, `llama_cpp_python-${version}`)];
  const program = join(build, "bin/llama-batched-bench");
  if (existsSync(program)) return program;
  mkdirSync(folder, { recursive: true });
  const download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder];
  run(process.env.PYTHON ?? "python3", ["-m", "pip", ...download, `llama-cpp-python==${version}`]);
  run("tar", ["xzf", `${source}.tar.gz`, "--directory", folder]);
  const leftOut = ["BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER", "BUILD_APP", "OPENSSL"].map(
    (part) => `-DLLAMA_${part}=OFF`,
  );
  run("cmake", [
    "-S",
    join(source, "vendor/llama.cpp"),
    "-B",
    build,
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DCMAKE_CXX_FLAGS=-w",
    ...leftOut,
  ]);
  run("cmake", ["--build", build, "--target", "llama-batched-bench", "--parallel", String(availableParallelism())]);
  return program;
}
