// Work that must outlast Back, a reload and the next page. It stays in this tab.

export const draft = (name) => JSON.parse(sessionStorage.getItem(name));

export function keepDraft(name, value) {
  try {
    sessionStorage.setItem(name, JSON.stringify(value));
  } catch {
    // The browser has room for some megabytes, and an older draft must not pass for this one.
    sessionStorage.removeItem(name);
  }
}

export function dropDrafts(...prefixes) {
  const names = Object.keys(sessionStorage).filter((name) => prefixes.some((prefix) => name.startsWith(prefix)));
  for (const name of names) sessionStorage.removeItem(name);
}
