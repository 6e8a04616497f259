import { chromium } from "playwright-core";

/** Debian's Chromium, or the one that CHROMIUM names. It can resolve no host, so a page reaches loopback alone. */
export function launchChromium() {
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"],
  });
}
