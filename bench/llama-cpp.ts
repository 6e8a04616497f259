import { existsSync, mkdirSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { pythonEnvironment } from "../scripts/lib/python.js";
import { cacheFolder, run } from "../scripts/lib/run.js";
import { Tokenizer } from "../src/llm/files/tokenizer.js";
import { writeGguf } from "../src/llm/gguf/save.js";

const version = "0.3.38";

/**
 * One of llama.cpp's programs, compiled for this processor. conda-forge's build has no AVX, which makes it several
 * times slower, so the source is the copy that llama-cpp-python ships.
 */
export function llamaProgram(name: string): string {
  const folder = join(cacheFolder, `llama-cpp-python-${version}`);
  const [build, source] = [join(folder, "build"), join(folder, `llama_cpp_python-${version}`)];
  const program = join(build, "bin", name);
  if (existsSync(program)) return program;
  if (!existsSync(source)) downloadSource(folder, source);
  configure(source, build);
  run("cmake", ["--build", build, "--target", name, "--parallel", String(availableParallelism())]);
  return program;
}

function downloadSource(folder: string, source: string): void {
  mkdirSync(folder, { recursive: true });
  const download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder];
  run(process.env.PYTHON ?? "python3", ["-m", "pip", ...download, `llama-cpp-python==${version}`]);
  run("tar", ["xzf", `${source}.tar.gz`, "--directory", folder]);
}

function configure(source: string, build: string): void {
  const leftOut = ["BUILD_TESTS", "BUILD_EXAMPLES", "USE_PREBUILT_UI", "BUILD_APP", "OPENSSL"].map(
    (part) => `-DLLAMA_${part}=OFF`,
  );
  run("cmake", [
    "-S",
    join(source, "vendor/llama.cpp"),
    "-B",
    build,
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DLLAMA_BUILD_SERVER=ON",
    "-DCMAKE_CXX_FLAGS=-w",
    ...leftOut,
  ]);
}

export const languagePython = () => join(pythonEnvironment("bench/peers/language-requirements.txt"), "python");

const dtypes = { f32: "float32", f16: "float16", bf16: "bfloat16" } as const;

/** A model's folder as a GGUF file of this type, such as "bf16" or "q4_0". llama.cpp itself does any quantising. */
export async function ggufOf(folder: string, name: string, type: string): Promise<string> {
  const file = join(cacheFolder, "gguf", `${name}-${type}.gguf`);
  if (existsSync(file)) return file;
  const dtype = dtypes[type as keyof typeof dtypes];
  if (dtype)
    await writeGguf(file, { source: name, folder, tokenizer: await Tokenizer.load(folder) }, undefined, { dtype });
  else run(llamaProgram("llama-quantize"), [await ggufOf(folder, name, "bf16"), file, type], { stdio: "pipe" });
  return file;
}
