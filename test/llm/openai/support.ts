export const messages = [{ role: "user", content: "Hi" }];
export const weather = {
  name: "weather",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};
export const tools = [{ type: "function", function: weather }];

export function post(url: string, path: string, body: unknown, options: RequestInit = {}) {
  const raw = typeof body === "string" || body instanceof Uint8Array;
  return fetch(`${url}/${path}`, { method: "POST", body: raw ? body : JSON.stringify(body), ...options });
}

/** The reply's body, with its status beside its fields. */
export async function ask(url: string, path: string, body: unknown, options: RequestInit = {}) {
  const response = await post(url, path, body, options);
  return { ...(await response.json()), http: response.status };
}

export const chat = (url: string, fields: object = {}, options: RequestInit = {}) =>
  ask(url, "chat/completions", { messages, ...fields }, options);

export const eventsIn = (text: string) =>
  Array.from(text.matchAll(/^data: (.*)\n\n/gm), ([, data]) => (data === "[DONE]" ? data : JSON.parse(data)));
