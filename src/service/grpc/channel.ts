import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";
import type { Client } from "@grpc/grpc-js";
import { isLoopback } from "../../http/guard.js";
import { targetOf } from "./addresses.js";
import type { ClientSettings } from "./client-options.js";
import type { Grpc } from "./definition.js";

/** Between two tries to reach a server. */
export const longestDelayMs = 2000;

export function openChannel(grpc: Grpc, { address, host, tls }: ClientSettings): Client {
  const credentials = tls
    ? grpc.credentials.createSsl(tls === true ? null : tls.ca, null, null, {
        checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
      })
    : grpc.credentials.createInsecure();
  return new grpc.Client(targetOf(address), credentials, {
    // grpc-js would greet an IP address by it, which TLS forbids. The certificate is still checked against `host`.
    ...(tls && isIP(host) !== 0 && { "grpc.ssl_target_name_override": "unnamed.invalid" }),
    // A proxy would see the token, and has another loopback.
    "grpc.enable_http_proxy": isLoopback(host) ? 0 : 1,
    "grpc.service_config_disable_resolution": 1,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_channelz": 0,
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": longestDelayMs,
    "grpc.dns_min_time_between_resolutions_ms": longestDelayMs,
    // Finds out when a quiet stream's server has vanished.
    "grpc.keepalive_time_ms": 60_000,
  });
}
