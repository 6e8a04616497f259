export type { OpenEnvFace } from "./envs/openenv-face.js";
export {
  type RemoteEnvOptions,
  type RemoteResult,
  type RemoteTextEnvOptions,
  remoteEnv,
  remoteTextEnv,
} from "./openenv/client.js";
export { type EnvServer, type ServeOptions, serveEnv } from "./openenv/server.js";
