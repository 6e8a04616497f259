// What is being looked at. It lives in the address, so that a reload or a link shows the same.

const read = () => new URLSearchParams(location.hash.slice(1));
let place = read();
let onChange = () => {};

export function watchPlace(listener: () => void): void {
  onChange = listener;
  addEventListener("hashchange", () => {
    place = read();
    listener();
  });
}

export const setting = (name: string) => place.get(name) ?? undefined;
export const settingList = (name: string) => (place.has(name) ? place.getAll(name) : undefined);

export function choose(changes: Record<string, string | string[] | undefined>): void {
  for (const [name, value] of Object.entries(changes)) {
    place.delete(name);
    for (const entry of [value ?? []].flat()) place.append(name, entry);
  }
  history.replaceState(null, "", `#${place}`);
  onChange();
}

/** Has the page drawn again, after a change that is not part of the address. */
export const redraw = () => onChange();
