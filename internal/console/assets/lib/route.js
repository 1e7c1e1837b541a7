// All that a page shows follows from the address after its #, so every view can be linked to, and Back works.

import { queryOf } from './api.js';

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // A group's id need not be UTF-8.
  }
}

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const query = Object.fromEntries(new URLSearchParams(search));
  const escaped = path.split('/');
  return {
    path,
    query,
    escaped,
    parts: escaped.map(decode),
    // with is the address of this page with some parameters changed.
    with: (changes) => address(path, { ...query, ...changes }),
  };
}

function address(path, query = {}) {
  const search = queryOf(query);
  return `#/${path}${search && '?'}${search}`;
}

export const topicAddress = (name, rest = '', query) => address(`topics/${encodeURIComponent(name)}${rest}`, query);

export const groupAddress = (escaped, rest = '') => address(`groups/${escaped}${rest}`);

// go loads the page again if it is there already.
export function go(to) {
  if (to === location.hash) dispatchEvent(new Event('hashchange'));
  else location.hash = to;
}
