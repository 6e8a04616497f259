export * as whorl from "whorl";
export * as env from "whorl/env";
export * as infer from "whorl/infer";
export * as llm from "whorl/llm";
export * as openenv from "whorl/openenv";
export * as service from "whorl/service";
export * as trading from "whorl/trading";
