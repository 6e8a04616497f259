export { openEmbeddedJobs } from "./service/embedded/jobs.js";
export { JobsClient } from "./service/grpc/client.js";
export { type JobsServer, serveJobs } from "./service/grpc/server.js";
export { openRedisJobs } from "./service/redis/jobs.js";
export { sweep } from "./service/sweep/sweep.js";
export type { SweepResult } from "./service/sweep/types.js";
export type {
  GrpoJobSpec,
  Job,
  JobCheckpoint,
  JobError,
  JobResult,
  JobSpec,
  JobState,
  Jobs,
  PpoJobSpec,
  ProgressEvent,
  TradingJobSpec,
} from "./service/types.js";
