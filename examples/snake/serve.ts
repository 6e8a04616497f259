// Snake, learned from the raw board in a few minutes, and then played in a web page. Run with:
//   npx whorl train examples/snake/page/snake.js --out runs/snake
//   npx whorl export runs/snake --out runs/snake/policy.safetensors
//   npx tsx examples/snake/serve.ts runs/snake/policy.safetensors
import { servePage } from "../serve-page.js";

servePage(new URL("page/", import.meta.url), "Snake");
