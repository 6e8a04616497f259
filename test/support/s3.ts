// SeaweedFS on loopback, as a real S3 server that can be stopped, frozen and started again.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import {
  CreateBucketCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  PutObjectCommand,
  S3Client,
} from "@aws-sdk/client-s3";
import { condaPackage } from "../../scripts/lib/conda.js";
import { reservePort } from "./ports.js";

// 4.18, the other on conda-forge, takes no writes for 15 seconds after each start.
const seaweed = "seaweedfs=4.09";
const bucket = "whorl-test";
export const credentials = { accessKeyId: "DUMMYKEYID", secretAccessKey: "dummy-secret-key" };
export const readOnlyCredentials = { accessKeyId: "DUMMYREADER", secretAccessKey: "dummy-reader-key" };

/** Points AWS's SDK at `endpoint` and at nothing else, whatever this machine's own settings are. */
export function s3Environment(endpoint: string, folder: string): Record<string, string> {
  return {
    AWS_ENDPOINT_URL: endpoint,
    AWS_ENDPOINT_URL_S3: "",
    AWS_IGNORE_CONFIGURED_ENDPOINT_URLS: "false",
    AWS_EC2_METADATA_DISABLED: "true",
    AWS_CONTAINER_CREDENTIALS_FULL_URI: "",
    AWS_CONTAINER_CREDENTIALS_RELATIVE_URI: "",
    AWS_WEB_IDENTITY_TOKEN_FILE: "",
    AWS_CONFIG_FILE: join(folder, "absent-config"),
    AWS_SHARED_CREDENTIALS_FILE: join(folder, "absent-credentials"),
    AWS_PROFILE: "",
    AWS_REGION: "us-east-1",
    AWS_ACCESS_KEY_ID: credentials.accessKeyId,
    AWS_SECRET_ACCESS_KEY: credentials.secretAccessKey,
    AWS_SESSION_TOKEN: "",
    WHORL_OUTBOX: join(folder, "outbox"),
  };
}

function writeIdentities(path: string): void {
  const identity = (name: string, keys: typeof credentials, actions: string[]) => ({
    name,
    credentials: [{ accessKey: keys.accessKeyId, secretKey: keys.secretAccessKey }],
    actions,
  });
  const writer = identity("writer", credentials, ["Admin", "Read", "Write", "List"]);
  writeFileSync(
    path,
    JSON.stringify({ identities: [writer, identity("reader", readOnlyCredentials, ["Read", "List"])] }),
  );
}

/** The caller must `close` it, as in `afterAll`. Give `env` to a child process, or to `vi.stubEnv`. */
export async function startS3() {
  const folder = mkdtempSync(join(tmpdir(), "whorl-s3-"));
  const portFlags = ["s3", "master", "volume", "filer"].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const ports = await Promise.all(portFlags.map(reservePort));
  writeIdentities(join(folder, "identities.json"));
  const flags = {
    ...Object.fromEntries(portFlags.map((flag, index) => [flag, ports[index]])),
    dir: folder,
    ip: "127.0.0.1",
    "ip.bind": "127.0.0.1",
    "master.telemetry": false,
    "master.peers": "none",
    "master.volumeSizeLimitMB": 256,
    "volume.max": 32,
    "volume.minFreeSpace": 0,
    "filer.localSocket": join(folder, "filer.sock"),
    s3: true,
    "s3.config": join(folder, "identities.json"),
    "s3.localSocket": join(folder, "s3.sock"),
    "s3.port.iceberg": 0,
  };
  const endpoint = `http://127.0.0.1:${ports[0]}`;
  const client = new S3Client({ endpoint, credentials, region: "us-east-1", forcePathStyle: true, maxAttempts: 1 });
  let child: ChildProcess | undefined;
  const killAtExit = () => child?.kill("SIGKILL");
  process.on("exit", killAtExit);

  async function storeAndFetch(): Promise<void> {
    const [probe, limit] = [{ Bucket: bucket, Key: "probe" }, { abortSignal: AbortSignal.timeout(10_000) }];
    await client.send(new CreateBucketCommand({ Bucket: bucket }), limit).catch((error) => {
      if (!error.name.startsWith("BucketAlready")) throw error;
    });
    await client.send(new PutObjectCommand({ ...probe, Body: Buffer.alloc(4096) }), limit);
    await (await client.send(new GetObjectCommand(probe), limit)).Body?.transformToByteArray();
    await client.send(new DeleteObjectCommand(probe), limit);
  }

  /** On the same ports and with the same data. Resolves once objects can be written and read. */
  async function start(): Promise<void> {
    if (child) return;
    const args = ["-logtostderr", "server", ...Object.entries(flags).map(([flag, value]) => `-${flag}=${value}`)];
    // None of this process's AWS settings, which the server would take for another identity. It holds writes up for
    // 15 seconds after its start if it wants a second volume.
    const env = { HOME: folder, WEED_MASTER_VOLUME_GROWTH_COPY_1: "1" };
    const started = spawn(join(condaPackage(seaweed), "weed"), args, { cwd: folder, env });
    child = started;
    let log = "";
    for (const stream of [started.stdout, started.stderr]) {
      stream.on("data", (text) => {
        log = (log + text).slice(-4000);
      });
    }
    for (const deadline = Date.now() + 120_000; ; await sleep(100)) {
      try {
        return await storeAndFetch();
      } catch (cause) {
        if (started.exitCode === null && Date.now() < deadline) continue;
        await stop();
        throw new Error(`SeaweedFS did not start:\n${log}`, { cause });
      }
    }
  }

  /** As a crash would. */
  async function stop(): Promise<void> {
    const stopping = child;
    child = undefined;
    if (stopping?.kill("SIGKILL")) await once(stopping, "exit");
  }

  await start();
  return {
    endpoint,
    bucket,
    /** The bucket's, with no slash at its end. */
    url: `s3://${bucket}`,
    env: s3Environment(endpoint, folder),
    client,
    start,
    stop,
    restart: () => stop().then(start),
    /** It goes on accepting connections, and answers none. */
    freeze: () => void child?.kill("SIGSTOP"),
    thaw: () => void child?.kill("SIGCONT"),
    async close(): Promise<void> {
      await stop();
      client.destroy();
      process.off("exit", killAtExit);
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export type S3Server = Awaited<ReturnType<typeof startS3>>;
