export type { OpenEnvFace, OpenEnvResult } from "./envs/openenv-face.js";
export { type RemoteResult, remoteEnv, remoteTextEnv } from "./openenv/client.js";
export { type EnvServer, serveEnv } from "./openenv/server.js";
