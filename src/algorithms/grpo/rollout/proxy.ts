/** A line to add where no call has reached the endpoint, if a proxy may have taken them. Otherwise nothing. */
export function proxyAdvice(): string {
  const { http_proxy, HTTP_PROXY, no_proxy, NO_PROXY } = process.env;
  const mayBeProxied = (http_proxy || HTTP_PROXY) && !/127\.0\.0\.1|^\*$/.test(no_proxy || NO_PROXY || "");
  return mayBeProxied
    ? "\nNo call reached the endpoint. If the client follows HTTP_PROXY, add 127.0.0.1 to NO_PROXY"
    : "";
}
