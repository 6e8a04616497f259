import { spawnSync } from "node:child_process";

/** The machine's own, since it may have no network to install another. */
export const python = process.env.PYTHON ?? "python3";

/** Says which of these is not installed, if any. */
export function missingModule(...modules: string[]): string | undefined {
  const probe = (name: string) => `import importlib.util, sys; sys.exit(not importlib.util.find_spec("${name}"))`;
  const missing = modules.find((name) => spawnSync(python, ["-c", probe(name)]).status !== 0);
  return missing && `${python} has no ${missing}`;
}

/** A cuBLAS for CUDA 13 that the system's loader may not know of: PyTorch's, or the toolkit's. */
export function findCublas(): string | undefined {
  const script = `import glob, sys
folders = [path + "/nvidia/*/lib" for path in sys.path] + ["/usr/local/cuda/lib64"]
print(*[file for folder in folders for file in glob.glob(folder + "/libcublas.so.13")][:1])`;
  return spawnSync(python, ["-c", script], { encoding: "utf8" }).stdout?.trim() || undefined;
}
