// A trained agent in a web page, through whorl/infer. Run with:
//   npx whorl train Pendulum-v1 --steps 300000 --out runs/swing
//   npx whorl export runs/swing --out runs/swing/policy.safetensors
//   npx tsx examples/browser/serve.ts runs/swing/policy.safetensors
import { servePage } from "../serve-page.js";

servePage(new URL("page/", import.meta.url), "Pendulum-v1");
