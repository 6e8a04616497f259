// Compiles the job service's .proto into the descriptors that its server gives out by reflection.
// Run it after changing the .proto. An argument names another file to write.
import { join } from "node:path";
import { pythonEnvironment } from "./lib/python.js";
import { run } from "./lib/run.js";

const [out = "proto/whorl/jobs/v1/jobs.binpb"] = process.argv.slice(2);
run(join(pythonEnvironment("test/interop/grpc-requirements.txt"), "python"), [
  ...["-m", "grpc_tools.protoc", "--proto_path=proto", "--include_imports"],
  ...[`--descriptor_set_out=${out}`, "whorl/jobs/v1/jobs.proto"],
]);
