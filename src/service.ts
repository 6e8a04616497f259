export { type EmbeddedJobsOptions, openEmbeddedJobs } from "./service/embedded/jobs.js";
export { JobsClient } from "./service/grpc/client.js";
export type { JobsClientOptions } from "./service/grpc/client-options.js";
export { type JobsServer, serveJobs } from "./service/grpc/server.js";
export type { ServeJobsOptions } from "./service/grpc/server-options.js";
export { openRedisJobs, type RedisJobsOptions } from "./service/redis/jobs.js";
export { sweep } from "./service/sweep/sweep.js";
export type { SweepOptions, SweepResult } from "./service/sweep/types.js";
export type {
  GrpoJobSpec,
  Job,
  JobCheckpoint,
  JobError,
  JobResult,
  JobSpec,
  JobState,
  Jobs,
  ListOptions,
  PpoJobSpec,
  ProgressEvent,
  TradingJobSpec,
  WatchOptions,
} from "./service/types.js";
